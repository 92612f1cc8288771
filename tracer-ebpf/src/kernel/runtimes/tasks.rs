//! Reads the task that a runtime is running on a thread, for the programs that the loader has
//! registered.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    helpers::generated as helpers,
    macros::map,
    maps::{Array, HashMap},
};
use rtrace_ebpf::{
    control::option,
    piece,
    record::{Header, kind},
    runtimes::{
        TaskRecord,
        asyncio::{AsyncioProcess, AsyncioSearch, STEP_LIMIT},
        go::{self, GoProgram, GoThread},
        tasks::{CURRENT_TASK, CurrentTask, NUMBERS_LEN, TaskSearch, UserMemory},
    },
};

use crate::kernel::{
    capture::Capture,
    maps::entry,
    memory::{DONE, GO_ON, at_most, opaque, repeat},
    rings::OutputRing,
    settings::on,
    state::{self, TrackedTask},
    task::{KernelTask, inner_id, visible_id},
};

/// The Go programs, by the size of their code. Unlike a pid, that is known before a program runs, and
/// changes at an exec.
#[map]
static GO_PROGRAMS: HashMap<u64, GoProgram> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// The Python processes, by pid. An entry left stale by an exec is harmless: no thread matches.
#[map]
static EVENT_LOOPS: HashMap<u32, AsyncioProcess> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// Not 0 once either of those maps has an entry. Testing this is far cheaper than looking in them.
#[map]
static HAS_RUNTIMES: Array<u64> = Array::with_max_entries(1, 0);

/// Whether events carry the current task.
#[inline(always)]
pub fn are_wanted() -> bool {
    setting!(more_options) & option::more::CURRENT_TASKS != 0
}

/// Gives a new process the interpreter of its parent, which is the current task.
#[inline(always)]
pub fn inherit(parent: KernelTask, child: KernelTask) -> Option<()> {
    let process: &AsyncioProcess = entry(&EVENT_LOOPS, &visible_id(parent.leader()))?;
    let pid = visible_id(child.0);
    _ = EVENT_LOOPS.insert(pid, process, 0);
    // A thread that is running has no use for its wait's record.
    let search = &mut state::of(parent)?.interpreter.at_wait.search;
    if search_own_task(search) > NUMBERS_LEN {
        entry(&EVENT_LOOPS, &pid)?.forked_by = search.found.address;
    }
    Some(())
}

#[inline(always)]
pub fn forget(task: KernelTask) {
    _ = EVENT_LOOPS.remove(visible_id(task.leader()));
}

/// Adds the task to a syscall's record, which must have just begun. With `OTHER`, the thread is
/// asleep, and only a sleepable program can call this.
#[inline(always)]
pub fn add_to_call<const OTHER: bool>(task: KernelTask, capture: &mut Capture) {
    if are_wanted() {
        // SAFETY: a slot's bytes are 8-aligned and far larger than a search, which is plain integers.
        let search = unsafe { &mut *capture.slot().bytes.as_mut_ptr().cast() };
        let len = find::<OTHER>(task, search);
        if len != 0 {
            capture.keep(piece::kind::CURRENT_TASK, 0, len, false);
        }
    }
}

/// Sends the current task for a wait or a sample that begins at `time`. Both can come with interrupts
/// off, which rules out reading memory on kernels where that takes a lock.
#[inline(always)]
pub fn send_current(ring: OutputRing, state: &mut TrackedTask, event: u16, time: u64) {
    if are_wanted() && !on(option::READS_LOCK) {
        let identity = state.capture.header.task;
        let record = match event {
            kind::SAMPLE => &mut state.interpreter.at_sample,
            _ => &mut state.interpreter.at_wait,
        };
        (record.header.task, record.began) = (identity, time);
        send::<false>(ring, KernelTask::current(), record, event, time);
    }
}

/// Sends the current task for the record with this header, which is of a TLS library's call that
/// began at `entered`. `record` is scratch space.
#[inline(always)]
pub fn send_for_plaintext(record: &mut TaskRecord, header: &Header, entered: u64) {
    if are_wanted() {
        (record.header.task, record.began) = (header.task, entered);
        let (ring, task) = (OutputRing::local(), KernelTask::current());
        send::<false>(ring, task, record, kind::PLAINTEXT, header.time);
    }
}

/// Sends the task for a wait that began before the trace. `scratch` is overwritten.
#[inline(always)]
pub fn send_sleeper(task: KernelTask, state: &TrackedTask, scratch: &mut Capture, time: u64) {
    if are_wanted() {
        // SAFETY: a `TaskRecord` is plain integers, and the caller is not using the capture.
        let record: &mut TaskRecord = unsafe { scratch.lend_end() };
        (record.header.task, record.began) = (*state.identity(), state.wait.left);
        send::<true>(OutputRing::local(), task, record, kind::WAIT, time);
    }
}

#[inline(always)]
fn send<const OTHER: bool>(
    ring: OutputRing,
    task: KernelTask,
    record: &mut TaskRecord,
    event: u16,
    time: u64,
) {
    let len = find::<OTHER>(task, &mut record.search);
    if len != 0 {
        let header = &mut record.header;
        // The record must sort before its event.
        (header.time, header.kind) = (time - 1, CURRENT_TASK);
        (header.flags, header.code) = (0, event.into());
        let len = at_most(len.into(), size_of::<CurrentTask>() as u64);
        // SAFETY: the record starts with its header. Hiding the cast keeps all of it in memory.
        let whole = unsafe { &*(opaque(core::ptr::from_mut(record) as u64) as *const Header) };
        ring.offer(
            whole,
            core::mem::offset_of!(TaskRecord, search) as u64 + len,
            false,
        );
    }
}

/// Returns how many bytes of `search.found` describe the task, or 0 if there is none.
#[inline(always)]
fn find<const OTHER: bool>(task: KernelTask, search: &mut TaskSearch) -> u32 {
    match OTHER {
        true => search_sleepers_task(task, search),
        false => search_own_task(search),
    }
}

/// This is a [global function](crate::kernel#global-functions).
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn search_own_task(search: *mut TaskSearch) -> u32 {
    // SAFETY: every caller passes an exclusive reference.
    let len = unsafe { search.as_mut() }
        .and_then(|it| search_in(ThreadMemory::<false>(KernelTask::current()), it));
    opaque(len.unwrap_or(0).into()) as u32
}

#[inline(never)]
fn search_sleepers_task(task: KernelTask, search: &mut TaskSearch) -> u32 {
    search_in(ThreadMemory::<true>(task), search).unwrap_or(0)
}

#[inline(always)]
fn search_in<const OTHER: bool>(memory: ThreadMemory<OTHER>, at: &mut TaskSearch) -> Option<u32> {
    if *HAS_RUNTIMES.get(0)? == 0 {
        return None;
    }
    let task = memory.0;
    let space = task.0.follow(at!(task_mm));
    if space.is_null() {
        return None;
    }
    let code = space
        .read::<u64>(at!(mm_code_end))
        .wrapping_sub(space.read(at!(mm_code_start)));
    let thread_pointer = task.0.read(at!(task_thread_pointer));
    if let Some(program) = entry(&GO_PROGRAMS, &code) {
        let thread = GoThread {
            thread_pointer,
            task_register: task.registers().read(at!(regs_task)),
            id: inner_id(task.0),
        };
        return go::find(&memory, program, &thread, &mut at.found).then_some(NUMBERS_LEN);
    }
    let state = state::of(task)?;
    let mut search = AsyncioSearch {
        memory,
        process: entry(&EVENT_LOOPS, &state.identity().pid)?,
        thread: &mut state.interpreter.asyncio,
        thread_pointer,
        at,
    };
    search.start();
    repeat(STEP_LIMIT, advance::<OTHER>, &mut search);
    search.finish().then_some(size_of::<CurrentTask>() as u32)
}

extern "C" fn advance<const OTHER: bool>(
    _: u32,
    search: &mut AsyncioSearch<'_, ThreadMemory<OTHER>>,
) -> u64 {
    if search.advance() { GO_ON } else { DONE }
}

struct ThreadMemory<const OTHER: bool>(KernelTask);

impl<const OTHER: bool> UserMemory for ThreadMemory<OTHER> {
    #[inline(always)]
    fn read<const WORDS: usize>(&self, address: u64, to: &mut [u64; WORDS], len: u16) -> bool {
        let (to, from) = (to.as_mut_ptr().cast(), address as *const c_void);
        let len = at_most(len.into(), 8 * WORDS as u64) as u32;
        // SAFETY: the verifier bounds-checks the destination, and both helpers fail on a bad source.
        let error = unsafe {
            if OTHER {
                helpers::bpf_copy_from_user_task(to, len, from, self.0.0.0 as *mut _, 0)
            } else {
                helpers::bpf_probe_read_user(to, len, from)
            }
        };
        error == 0
    }
}
