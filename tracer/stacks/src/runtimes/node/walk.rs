//! Unwinds the frames of one Node process: generated code, the interpreter and V8's routines.

use std::{cell::Cell, mem, rc::Rc};

use rtrace_ebpf::stack::Registers;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    body::{Body, Place},
    frame_state::{FrameState, WINDOW, frame_state},
    heap::{Heap, KnownMaps, pointer, small_integer},
    isolate::{EventTime, FrameClues, Isolate},
    layout::V8Layout,
    memory::ThreadMemory,
};
use crate::{
    elf::rule::UnwindRule,
    runtimes::interface::{Caller, MappedLibrary, PendingFrame, VirtualMachine},
    site::Site,
};
use rtrace_kernel::{clock, status::started_at};
use rtrace_model::{Nanos, Pid, Tid, Truncation};

/// The slots of a JavaScript frame, in bytes below the frame pointer. In place of a context, other
/// kinds of frame have a number. Only the first two tiers have bytecode, and only the interpreter
/// has an offset in it.
const CONTEXT: u64 = 8;
const CLOSURE: u64 = 16;
const BYTECODE: u64 = 32;
const BYTECODE_OFFSET: u64 = 40;
const FEEDBACK: [u64; 2] = [40, 48];

const INTERPRETER: &str = "Builtins_InterpreterEntryTrampoline";
const FULL_COLLECTION: &str = "v8::internal::Heap::MarkCompact";

/// The approximate limit on what is cached for one process, in bytes.
const WEIGHT_LIMIT: usize = 48 << 20;
const THREADS_LIMIT: usize = 256;
const ROUTINE_PLACES_LIMIT: usize = 1 << 16;

pub struct NodeProcess {
    pid: Pid,
    born: Option<Nanos>,
    library: Rc<dyn MappedLibrary>,
    /// `None` until a stack first needs it, and `Some(None)` if it could not be read.
    layout: Option<Option<Rc<V8Layout>>>,
    /// Why the frames cannot be read. Cleared once it has been reported.
    problem: Option<String>,
    is_denied: Cell<bool>,
    threads: FxHashMap<Tid, Thread>,
    /// The sum of the weights of the threads' isolates.
    weight: usize,
    /// The state of the stack at places in V8's routines, by offset in the file.
    routine_states: FxHashMap<u64, FrameState>,
    /// The offsets in the file at which calls return to the interpreter, if it has no symbol.
    interpreter_returns: FxHashSet<u64>,
    stack: CurrentStack,
}

/// Each thread that runs JavaScript has an isolate of its own.
#[derive(Default)]
struct Thread {
    isolate: Isolate,
    /// The same isolate as the copies from the process's first seconds show it.
    early: Isolate,
    maps: KnownMaps,
    is_gone: Cell<bool>,
    last_event: Nanos,
}

impl Thread {
    fn weight(&self) -> usize {
        self.isolate.total_weight() + self.early.total_weight()
    }
}

/// What the inner frames of the stack that is being unwound say about the outer ones.
#[derive(Default)]
struct CurrentStack {
    is_collecting: bool,
    /// Whether the count of collections has been read for this stack: now, and in an early copy.
    has_looked: [bool; 2],
    /// The state of the frame that was just unwound, if it is a routine that was interrupted.
    routine: Option<FrameState>,
    /// The same, while the next frame is being unwound.
    callee: Option<FrameState>,
}

impl NodeProcess {
    pub fn new(pid: Pid, library: Rc<dyn MappedLibrary>) -> Self {
        let age = started_at(pid).and_then(|it| it.elapsed().ok());
        Self {
            pid,
            born: age.map(|it| clock::now() - it.into()),
            library,
            layout: None,
            problem: None,
            is_denied: false.into(),
            threads: FxHashMap::default(),
            weight: 0,
            routine_states: FxHashMap::default(),
            interpreter_returns: FxHashSet::default(),
            stack: CurrentStack::default(),
        }
    }

    fn layout(&mut self, family: &[Pid]) -> Option<Rc<V8Layout>> {
        let layout = self.layout.get_or_insert_with(|| {
            let layout = V8Layout::of(&*self.library, family);
            layout
                .map_err(|why| self.problem = Some(why))
                .ok()?
                .map(Rc::new)
        });
        layout.clone()
    }

    /// The frame's code, and the functions and the state of the stack at `place` in it.
    fn find(
        &mut self,
        frame: &PendingFrame,
        clues: FrameClues,
        place: &dyn Fn(&Body) -> Place,
    ) -> Option<(Rc<Body>, Rc<Site>, FrameState)> {
        let layout = &*self.layout(frame.family)?;
        // Until a forked child calls exec, its frames are those of the thread that forked it.
        let main = Tid(self.pid.0);
        let tid = if frame.thread.pid == self.pid {
            frame.thread.tid
        } else {
            main
        };
        let event = EventTime {
            time: frame.thread.time,
            is_collecting: self.stack.is_collecting,
            born: self.born,
        };
        self.make_room();
        let before = self.threads.get(&tid).map_or(0, Thread::weight);
        let thread = self.threads.entry(tid).or_default();
        let find_in = |isolate: &mut Isolate, memory: ThreadMemory, has_looked: &mut bool| {
            let (memory, maps) = (&memory, &thread.maps);
            let heap = Heap {
                memory,
                layout,
                maps,
            };
            if !mem::replace(has_looked, true) {
                isolate.look(heap);
            }
            let body = isolate.body(heap, event, clues)?;
            let (site, state) = body.at(place(&body), layout, &mut isolate.weight);
            Some((body, site, state))
        };
        let live = ThreadMemory {
            tid,
            is_own_image: tid == main,
            is_gone: &thread.is_gone,
            is_denied: &self.is_denied,
            image: frame.image,
        };
        let [has_looked, has_looked_early] = &mut self.stack.has_looked;
        let found = find_in(&mut thread.isolate, live, has_looked).or_else(|| {
            let early = ThreadMemory {
                is_own_image: tid == main || !thread.is_gone.get(),
                is_gone: &Cell::new(true),
                image: Some(frame.next_image?),
                ..live
            };
            find_in(&mut thread.early, early, has_looked_early)
        });
        if frame.next_image.is_none() {
            thread.early.shrink();
        }
        thread.last_event = event.time;
        self.weight = (self.weight + thread.weight()).saturating_sub(before);
        if self.is_denied.get() && self.threads.len() == 1 && found.is_none() {
            self.layout = Some(None);
            let why = "reading its memory needs CAP_SYS_PTRACE; try: as root, or as Node's user";
            self.problem = Some(why.into());
        }
        found
    }

    fn make_room(&mut self) {
        if self.threads.len() > THREADS_LIMIT || self.weight > WEIGHT_LIMIT {
            let oldest = self.threads.iter().min_by_key(|(_, it)| it.last_event);
            if let Some((&tid, _)) = oldest.filter(|_| self.threads.len() > THREADS_LIMIT) {
                self.threads.remove(&tid);
            } else if let Some(largest) =
                (self.threads.values_mut()).max_by_key(|it| (it.is_gone.get(), it.weight()))
            {
                largest.isolate.shrink();
                largest.early.shrink();
            }
            self.threads
                .retain(|&tid, it| !it.is_gone.get() || tid.0 == self.pid.0);
            self.weight = self.threads.values().map(|it| it.weight()).sum();
        }
    }

    fn generated(&mut self, frame: &PendingFrame) -> Option<(Rc<Site>, Caller)> {
        let ip = frame.registers.ip;
        let clues = clues(frame, ip.checked_sub(frame.returns.into())?);
        let place = |body: &Body| match (ip - body.id.range.start, frame.returns) {
            (offset, true) => Place::Returns(offset),
            (offset, false) => Place::Interrupted(offset),
        };
        let Some((body, site, mut state)) = self.find(frame, clues, &place) else {
            // With `--interpreted-frames-native-stack`, each function has a copy of the interpreter.
            return self.interpreted(frame, false, false);
        };
        // Until a routine has built the frame of baseline code, a return address is on top of the stack.
        if (!frame.returns || matches!(self.stack.callee, Some(FrameState::Frameless(_))))
            && body.is_in_baseline_prologue(clues.address - body.id.range.start)
            && without_frame(frame, FrameState::Frameless(0)).is_some()
        {
            state = FrameState::Frameless(0);
        }
        Some((site, caller(frame, state)))
    }

    /// Names a frame by the bytecode in it. Unless `is_interpreter` says that the instruction is the
    /// interpreter's, the frame's closure must agree.
    fn interpreted(
        &mut self,
        frame: &PendingFrame,
        is_interpreter: bool,
        has_offset: bool,
    ) -> Option<(Rc<Site>, Caller)> {
        pointer(slot(frame, CONTEXT))?;
        let clues = FrameClues {
            is_bytecode: true,
            is_doubtful: !is_interpreter,
            ..clues(frame, pointer(slot(frame, BYTECODE))?)
        };
        // The frame has the offset from the tagged pointer to the bytecode's object.
        let start = self.layout(frame.family)?.offsets.bytecode_start as i32 - 1;
        let offset = small_integer(slot(frame, BYTECODE_OFFSET)).filter(|_| has_offset);
        let place = Place::Bytecode(offset.and_then(|it| it.checked_sub(start)));
        let (_, site, _) = self.find(frame, clues, &|_| place)?;
        Some((site, caller(frame, FrameState::Framed)))
    }

    /// Unwinds code that is in Node's binary and has no unwind table.
    fn routine(&mut self, frame: &PendingFrame, native: &Rc<Site>) -> Option<(Rc<Site>, Caller)> {
        let function = native.frames.last()?;
        let (offset, is_named) = (
            function.offset,
            function.symbol.as_deref() == Some(INTERPRETER),
        );
        if frame.returns {
            // The interpreter keeps its offset in a register, and stores it only before a call.
            let has_offset = self.stack.callee.is_none();
            let is_known = is_named || self.interpreter_returns.contains(&offset);
            let found = self.interpreted(frame, is_known, has_offset)?;
            if !is_known && has_offset && small_integer(slot(frame, BYTECODE_OFFSET)).is_some() {
                self.interpreter_returns.insert(offset);
            }
            return Some(found);
        }
        if self.routine_states.len() >= ROUTINE_PLACES_LIMIT {
            self.routine_states.clear();
        }
        let code = |offset| self.library.read(offset, WINDOW, frame.family);
        let state = *(self.routine_states.entry(offset))
            .or_insert_with(|| frame_state(offset, true, &code));
        self.stack.routine = Some(state);
        let caller = without_frame(frame, state);
        // A routine that has no frame of its own and no return address works on its caller's frame.
        if caller.is_none()
            && let Some(found) = self.interpreted(frame, is_named, false)
        {
            self.stack.routine = None;
            return Some(found);
        }
        Some((
            native.clone(),
            caller.map_or_else(|| by_frame_pointer(frame), Ok),
        ))
    }
}

impl VirtualMachine for NodeProcess {
    fn unwind(&mut self, frame: &PendingFrame) -> Option<(Rc<Site>, Caller)> {
        if !frame.returns {
            self.stack = CurrentStack::default();
        }
        self.stack.callee = self.stack.routine.take();
        if frame.is_in_file || !(frame.native.is_code)(frame.registers.ip) {
            return None;
        }
        self.generated(frame)
    }

    fn revise(&mut self, frame: &PendingFrame, native: &Rc<Site>) -> Option<(Rc<Site>, Caller)> {
        let function = native.frames.last()?;
        (function.module.as_ref()?.name == self.library.file_name()).then_some(())?;
        self.stack.is_collecting |= function.symbol.as_deref() == Some(FULL_COLLECTION);
        (native.rule == UnwindRule::FramePointer).then_some(())?;
        self.layout(frame.family)?;
        self.routine(frame, native)
    }

    /// V8 maps its routines again next to each isolate's code. If Node has a library, its program
    /// is only a launcher.
    fn outlasts(&self, file: &dyn MappedLibrary) -> bool {
        let own = self.library.file_name();
        own == file.file_name() || own.starts_with("lib")
    }

    fn take_problem(&mut self) -> Option<String> {
        self.problem.take()
    }

    fn explains_waits(&self) -> bool {
        false
    }

    fn is_gone(&self) -> bool {
        let main = self.threads.get(&Tid(self.pid.0));
        main.is_some_and(|it| it.is_gone.get())
    }
}

/// The word `below` the frame pointer, or 0 if the frame does not reach that far yet.
fn slot(frame: &PendingFrame, below: u64) -> u64 {
    let address = frame.registers.fp.wrapping_sub(below);
    let word = (address >= frame.registers.sp).then(|| (frame.native.read)(address).ok());
    word.flatten().unwrap_or(0)
}

fn clues(frame: &PendingFrame, address: u64) -> FrameClues {
    FrameClues {
        address,
        is_bytecode: false,
        is_doubtful: false,
        closure: slot(frame, CLOSURE),
        bytecode: slot(frame, BYTECODE),
        feedback: FEEDBACK.map(|below| slot(frame, below)),
    }
}

fn caller(frame: &PendingFrame, state: FrameState) -> Caller {
    match state {
        FrameState::Framed => by_frame_pointer(frame),
        _ => without_frame(frame, state).ok_or(Truncation::NoUnwindInfo),
    }
}

/// The caller of code that has no frame, if the return address is where `state` says.
fn without_frame(frame: &PendingFrame, state: FrameState) -> Option<Registers> {
    let FrameState::Frameless(above) = state else {
        return None;
    };
    let place = frame.registers.sp.checked_add(above)?;
    let ip = (frame.native.read)(place).ok()?;
    (frame.native.is_code)(ip).then_some(Registers {
        ip,
        sp: place.checked_add(8)?,
        ..frame.registers
    })
}

fn by_frame_pointer(frame: &PendingFrame) -> Caller {
    let (Registers { sp, fp, .. }, read) = (frame.registers, frame.native.read);
    if fp < sp || fp % 8 != 0 {
        return Err(Truncation::NoUnwindInfo);
    }
    let caller = Registers {
        ip: read(fp.wrapping_add(8))?,
        sp: fp.wrapping_add(16),
        fp: read(fp)?,
        ..frame.registers
    };
    let is_code = (frame.native.is_code)(caller.ip);
    is_code.then_some(caller).ok_or(Truncation::NoUnwindInfo)
}
