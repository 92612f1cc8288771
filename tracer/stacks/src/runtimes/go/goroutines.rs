//! Lists the goroutines of a running program that are waiting, and unwinds their stacks.
//!
//! The program is not stopped. A goroutine is counted only if its state is the same before and after
//! its stack is read.

use std::{cell::OnceCell, sync::Arc};

use object::elf::EM_X86_64;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{layout::GoLayout, table::GoTable};
use crate::{
    elf::file::Elf,
    runtimes::{
        files::KnownFiles,
        groups::{DEPTH_LIMIT, Place, TaskGroups},
        interface::TaskLister,
        memory::{Fields, ProcessMemory},
    },
};
use rtrace_kernel::{mappings::MappedCode, processes, status::TaskStatus};
use rtrace_model::{Module, Pid, SuspendedTask, TaskRuntime, Truncation};

/// Values of a goroutine's status. The collector adds `SCANNED` while it scans the stack.
const IN_SYSCALL: i32 = 3;
const WAITING: i32 = 4;
const LEAKED: i32 = 10;
const SCANNED: i32 = 0x1000;
const GOROUTINES_LIMIT: u64 = 1 << 24;
/// How many pointers to goroutines, and how many bytes of a stack, are read at once.
const BATCH: u64 = 4096;
const STACK_WINDOW: u64 = 8 << 10;
const ATTEMPTS: usize = 3;
const STEPS_LIMIT: usize = 1 << 17;
/// How many programs' function tables are kept.
const PROGRAMS: usize = 4;
/// The functions of the runtime that start a goroutine on the program's behalf.
const STARTS_FOR_PROGRAM: [&[u8]; 2] = [b"runtime.main", b"runtime.corostart"];

#[derive(Default)]
pub struct GoroutineLister(KnownFiles<Result<GoProgram, &'static str>>);

struct GoProgram {
    elf: Elf,
    table: GoTable,
    layout: GoLayout,
    wrapper: Option<u8>,
}

impl GoProgram {
    fn of(elf: Elf) -> Result<Option<Self>, &'static str> {
        let Some(table) = GoTable::of(&elf)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            layout: GoLayout::of(&elf, &table)?,
            wrapper: table.wrapper_id(),
            elf,
            table,
        }))
    }
}

impl TaskLister for GoroutineLister {
    fn runtime(&self) -> TaskRuntime {
        TaskRuntime::Go
    }

    fn list(
        &mut self,
        memory: &ProcessMemory<'_>,
        mappings: &[MappedCode],
        groups: &mut TaskGroups<'_>,
    ) -> Result<bool, String> {
        self.0.shrink_to(PROGRAMS);
        let mut listed = FxHashSet::default();
        for mapped in mappings {
            let learn = |elf| GoProgram::of(elf).transpose();
            let Some(program) = self.0.of(memory.thread.pid, mapped, learn) else {
                continue;
            };
            let program = program.as_ref().map_err(|why| *why)?;
            let bias = program.elf.segments.bias(&mapped.range, mapped.offset);
            if let Some(bias) = bias.filter(|&bias| listed.insert(bias)) {
                let build_id = program.elf.build_id.clone();
                let mut walk = GoroutineWalk {
                    program,
                    memory,
                    bias,
                    module: Arc::new(Module::new(mapped.path.clone(), build_id)),
                    steps: FxHashMap::default(),
                    sleepers: OnceCell::new(),
                    groups,
                };
                walk.all().ok_or("their list could not be read")?;
            }
        }
        Ok(!listed.is_empty())
    }
}

/// The fields of a goroutine that say whether and where it waits.
#[derive(Clone, Copy, PartialEq)]
struct GoroutineState {
    status: i32,
    id: u64,
    /// The id of the goroutine that created this one, or 0.
    parent: u64,
    thread: u64,
    pc: u64,
    sp: u64,
    stack_top: u64,
    start: u64,
}

/// What one address on a stack means.
#[derive(Clone, Copy)]
struct Step {
    /// `None` for a frame that Go's tracebacks leave out.
    place: Option<Place>,
    size: u64,
    is_outermost: bool,
    is_runtimes: bool,
    /// The caller was interrupted, so its address is not a return address.
    interrupts: bool,
}

#[derive(Default)]
struct GoroutineStack {
    places: Vec<Place>,
    cut: Option<Truncation>,
    has_program_code: bool,
}

struct GoroutineWalk<'a, 'v> {
    program: &'a GoProgram,
    memory: &'a ProcessMemory<'a>,
    bias: u64,
    module: Arc<Module>,
    steps: FxHashMap<(u64, bool), Result<Step, Truncation>>,
    sleepers: OnceCell<FxHashSet<u64>>,
    groups: &'a mut TaskGroups<'v>,
}

impl GoroutineWalk<'_, '_> {
    fn all(&mut self) -> Option<()> {
        let address = self.program.layout.all.wrapping_add(self.bias);
        let count = self.memory.word(address, 8)?;
        (count <= GOROUTINES_LIMIT).then_some(())?;
        for first in (0..count).step_by(BATCH as usize) {
            // The slice only grows, but it moves when it does, and the old copy is freed.
            let start = self.memory.word(address, 0)?;
            let len = 8 * (count - first).min(BATCH) as usize;
            let batch = self.memory.exactly(start, 8 * first, len)?;
            // An append makes the slice longer before it stores the element.
            for goroutine in batch.words().filter(|&it| it != 0) {
                if self.groups.wants(goroutine) {
                    self.count(goroutine)?;
                }
            }
        }
        Some(())
    }

    /// Goroutines are never freed, so failing to read one means that the list is not what it seems.
    fn count(&mut self, goroutine: u64) -> Option<()> {
        let mut state = self.state(goroutine)?;
        for _ in 0..ATTEMPTS {
            if !self.is_waiting(&state) {
                break;
            }
            let stack = self.unwind(&state);
            let before = std::mem::replace(&mut state, self.state(goroutine)?);
            if before == state {
                if stack.has_program_code || !self.is_runtimes_own(&state) {
                    let task = SuspendedTask {
                        runtime: TaskRuntime::Go,
                        id: Some(state.id),
                        address: None,
                        creator: Some(state.parent).filter(|&it| it != 0),
                    };
                    self.groups
                        .add(goroutine, (stack.places, stack.cut), || Some(task));
                }
                break;
            }
        }
        Some(())
    }

    fn state(&self, goroutine: u64) -> Option<GoroutineState> {
        let at = &self.program.layout;
        let len = at.start_pc.max(at.id).max(at.parent.unwrap_or(0)) as usize + 8;
        let fields = self.memory.exactly(goroutine, 0, len)?;
        let status = fields.int(at.status)? & !SCANNED;
        let (pc, sp) = match status {
            IN_SYSCALL => (at.syscall_pc, at.syscall_sp),
            _ => (at.saved_pc, at.saved_sp),
        };
        Some(GoroutineState {
            status,
            id: fields.word(at.id)?,
            parent: at.parent.and_then(|it| fields.word(it)).unwrap_or(0),
            thread: fields.word(at.thread)?,
            pc: fields.word(pc)?,
            sp: fields.word(sp)?,
            stack_top: fields.word(at.stack_top)?,
            start: fields.word(at.start_pc)?,
        })
    }

    fn name_at(&self, address: u64) -> &[u8] {
        let name = self.program.table.name_at(address.wrapping_sub(self.bias));
        name.unwrap_or_default()
    }

    fn is_waiting(&self, state: &GoroutineState) -> bool {
        match state.status {
            // A goroutine also has this status while it helps the collector on its thread, and while
            // the collector has preempted it.
            WAITING | LEAKED => {
                let name = self.name_at(state.pc);
                state.thread == 0
                    && name.starts_with(b"runtime.")
                    && !name.starts_with(b"runtime.asyncPreempt")
            }
            // C code that computes has this status too.
            IN_SYSCALL => {
                let sleepers = || sleeping_threads(self.memory.thread.pid);
                let id = (self.memory).word(state.thread, self.program.layout.thread_id);
                id.is_some_and(|id| self.sleepers.get_or_init(sleepers).contains(&id))
            }
            _ => false,
        }
    }

    /// Whether the runtime started this goroutine for its own work. Go's profile leaves those out.
    fn is_runtimes_own(&self, state: &GoroutineState) -> bool {
        let name = self.name_at(state.start);
        name.starts_with(b"runtime.") && !STARTS_FOR_PROGRAM.contains(&name)
    }

    fn unwind(&mut self, state: &GoroutineState) -> GoroutineStack {
        let mut stack = GoroutineStack::default();
        stack.cut = self.unwind_into(state, &mut stack).err();
        stack
    }

    fn unwind_into(
        &mut self,
        state: &GoroutineState,
        stack: &mut GoroutineStack,
    ) -> Result<(), Truncation> {
        let (mut pc, mut sp) = (state.pc, state.sp);
        // A coroutine that has not run yet is at its first instruction.
        let mut returns = pc != state.start;
        let (mut window, mut window_start) = (Fields::default(), sp);
        for _ in 0..DEPTH_LIMIT {
            let step = self.step(pc, returns)?;
            stack.places.extend(step.place);
            stack.has_program_code |= !step.is_runtimes;
            if step.is_outermost {
                return Ok(());
            }
            // x86-64 pushes the return address above the frame, and arm64 saves it at the bottom.
            let (saved, caller) = match self.program.elf.machine {
                EM_X86_64 => (sp.saturating_add(step.size), step.size + 8),
                _ if step.size == 0 => return Err(Truncation::NoUnwindInfo),
                _ => (sp, step.size),
            };
            if window.word(saved - window_start).is_none() {
                let len = state.stack_top.saturating_sub(saved).min(STACK_WINDOW);
                window = self.memory.read(saved, len as usize).unwrap_or_default();
                window_start = saved;
            }
            pc = (window.word(saved - window_start)).ok_or(Truncation::NoUnwindInfo)?;
            (sp, returns) = (sp.saturating_add(caller), !step.interrupts);
        }
        Err(Truncation::TooDeep)
    }

    fn step(&mut self, pc: u64, returns: bool) -> Result<Step, Truncation> {
        if let Some(known) = self.steps.get(&(pc, returns)) {
            return *known;
        }
        let step = self.describe(pc, returns);
        if self.steps.len() < STEPS_LIMIT {
            self.steps.insert((pc, returns), step);
        }
        step
    }

    fn describe(&mut self, pc: u64, returns: bool) -> Result<Step, Truncation> {
        let GoProgram {
            elf,
            table,
            wrapper,
            ..
        } = self.program;
        let linked = pc.wrapping_sub(self.bias);
        let address = linked.wrapping_sub(returns.into());
        let function = table.stacked(address, *wrapper, elf);
        let mut function = function.ok_or(Truncation::NoUnwindInfo)?;
        let in_file = |address| elf.segments.offset(address).unwrap_or_default();
        for frame in &mut function.frames {
            (frame.addr, frame.offset) = (pc, in_file(linked));
            frame.module = Some(self.module.clone());
            frame.symbol_range = Some(in_file(function.code.start)..in_file(function.code.end));
        }
        let name = table.name_at(address).unwrap_or_default();
        let place = match function.frames.is_empty() {
            true => None,
            false => Some(self.groups.place(function.frames).ok_or(Truncation::Lost)?),
        };
        Ok(Step {
            place,
            size: function.size,
            is_outermost: function.is_outermost,
            is_runtimes: name.starts_with(b"runtime.") || name.starts_with(b"internal/"),
            interrupts: name == b"runtime.sigpanic" || name == b"runtime.sigpanic0",
        })
    }
}

/// The threads that are not running, by their ids in the process's own pid namespace.
fn sleeping_threads(pid: Pid) -> FxHashSet<u64> {
    let asleep = |tid| {
        let status = TaskStatus::of_thread(pid, tid);
        let id = status.numbers("NSpid").last().unwrap_or(tid.0);
        (!status.text("State").starts_with('R')).then_some(id.into())
    };
    let threads = processes::threads_of(pid).unwrap_or_default();
    threads.into_iter().filter_map(asleep).collect()
}
