//! What the loader needs to keep uprobes in place as a process maps new code and its threads end.

use aya_ebpf::{
    EbpfContext,
    bindings::BPF_F_MMAPABLE,
    helpers::generated::{bpf_copy_from_user_task, bpf_get_attach_cookie},
    macros::{btf_tracepoint, map, uprobe},
    maps::{Array, LruHashMap},
    programs::{BtfTracePointContext, ProbeContext},
};
use rtrace_ebpf::{control::option, uprobe::wait};

use crate::kernel::{
    memory::{DONE, GO_ON, now, repeat},
    own_stack::keep_to_the_tasks_stack,
    rings::OutputRing,
    settings::on,
    state,
    task::{KernelTask, visible_id},
    user_values,
};

/// The longest that a thread waits for its probes, in nanoseconds.
const LONGEST_WAIT: u64 = 2_000_000_000;
/// How long after a process's start time its fork has been reported, as a rule.
const LONGEST_BIRTH: u64 = 100_000_000;
/// The most iterations that `bpf_loop` allows.
const MOST_TURNS: u32 = 1 << 23;
/// A waiting thread wakes the drain at every so many turns, but only during its first turns.
const TURNS_PER_WAKE: u32 = 1 << 8;
const WAKING_TURNS: u32 = 1 << 12;
const SIGNAL_GROUP_EXIT: u32 = 4;
const PF_EXITING: u32 = 4;

/// The time up to which the loader has probed every file that was mapped.
#[map]
static PROBED_UNTIL: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// A process that starts before this time waits for uprobe-multi links.
#[map]
static BATCHED_UNTIL: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// When each such process began to wait, by its pid.
#[map]
static BIRTHS: LruHashMap<u32, u64> = LruHashMap::with_max_entries(1, 0);

/// When a thread last waited in vain, and when a thread last went on without its probes.
#[map]
static FAILED_WAITS: Array<[u64; 2]> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// When a thread ended while its process went on, by the thread's id. Only for main threads, and
/// for threads that have outlived their main thread.
#[map]
static LONE_EXITS: LruHashMap<u32, u64> = LruHashMap::with_max_entries(1, 0);

/// Keeps a thread in glibc's dynamic linker until the loader has probed the files that it mapped.
/// With [another cookie](wait), the thread waits as it starts a task, or as its process begins.
///
/// The thread is not stopped or signalled, so neither it nor its parent can tell, and it goes on by
/// itself if rtrace is killed.
#[uprobe(sleepable)]
fn wait_for_probes(context: ProbeContext) -> u32 {
    keep_to_the_tasks_stack();
    let task = KernelTask::current();
    // SAFETY: the context is this program's own.
    let needed = match unsafe { bpf_get_attach_cookie(context.as_ptr()) } {
        wait::FOR_FILES if is_about_to_run_new_code(task) => now(),
        wait::AT_BIRTH if note_birth(task) => now(),
        wait::UNTIL_KNOWN => {
            now().min(task.leader().read::<u64>(at!(task_start_time)) + LONGEST_BIRTH)
        }
        _ => return 0,
    };
    if probed_until() < needed {
        wait(needed);
    }
    0
}

/// Runs just after a syscall that starts a task. Returns whether this is a new process that is to
/// get uprobe-multi links.
#[inline(always)]
fn note_birth(task: KernelTask) -> bool {
    let is_new = user_values::result(task) == 0 && visible_id(task.0) == visible_id(task.leader());
    let waits = is_new
        && BATCHED_UNTIL
            .get(0)
            .is_some_and(|it| task.start_time() < *it);
    if waits {
        _ = BIRTHS.insert(visible_id(task.0), now(), 0);
    }
    waits
}

/// The probes are on `_dl_catch_exception`, which runs a new library's constructors when its
/// argument is null, and on `_dl_allocate_tls_init`, whose argument is the caller's own thread
/// pointer only as a program starts. Other calls come from `dlsym` and `pthread_create`.
#[inline(always)]
fn is_about_to_run_new_code(task: KernelTask) -> bool {
    let is_arm = on(option::ARM64);
    let argument: u64 = task.registers().read(if is_arm { 0 } else { at!(arg0) });
    let own: u64 = task.0.read(at!(task_thread_pointer));
    // On arm64 the kernel learns of a new program's thread pointer only at a context switch.
    argument == 0 || argument == own || is_arm && own == 0
}

#[inline(always)]
fn probed_until() -> u64 {
    // SAFETY: the look-up returned a valid pointer. The read is volatile because the loader writes
    // the value at any time.
    let read = |until: *const u64| unsafe { until.read_volatile() };
    PROBED_UNTIL.get_ptr(0).map_or(u64::MAX, read)
}

#[inline(always)]
fn wait(needed: u64) -> Option<()> {
    // SAFETY: the look-up returned a valid pointer, and an array's values are never freed while the
    // program is loaded.
    let [timed_out, went_on] = unsafe { &mut *FAILED_WAITS.get_ptr_mut(0)? };
    let mut times = [needed, now()];
    // After a wait in vain, no thread waits until the loader has caught up. It may be suspended.
    if probed_until() >= *timed_out {
        repeat(MOST_TURNS, take_turn, &mut times);
        if probed_until() >= needed || KernelTask::current().is_doomed() {
            return None;
        }
        *timed_out = now();
    }
    *went_on = now();
    Some(())
}

extern "C" fn take_turn(turn: u32, [needed, began]: &mut [u64; 2]) -> u64 {
    let task = KernelTask::current();
    if probed_until() >= *needed || now() - *began > LONGEST_WAIT || task.is_doomed() {
        return DONE;
    }
    if turn & !(WAKING_TURNS - TURNS_PER_WAKE) == 0 {
        OutputRing::life().wake_reader();
    }
    // An eBPF program cannot sleep at will. This helper at least lets other tasks have the CPU,
    // even on a kernel that preempts nothing.
    let (mut byte, stack) = (0_u8, task.registers().read::<u64>(at!(regs_sp)));
    // SAFETY: the destination is one byte long, and the helper fails on a bad source.
    unsafe {
        let (to, from) = ((&raw mut byte).cast(), stack as *const _);
        bpf_copy_from_user_task(to, 1, from, task.0.0 as *mut _, 0)
    };
    GO_ON
}

/// Tells a thread that ends alone from one that ends with its process. Perf's records do not.
#[btf_tracepoint(function = "sched_process_exit")]
fn note_lone_exit(_: BtfTracePointContext) -> i32 {
    let task = KernelTask::current();
    let process = task.0.follow(at!(task_signal));
    let goes_on = process.read::<u32>(at!(signal_live)) != 0
        && process.read::<u32>(at!(signal_flags)) & SIGNAL_GROUP_EXIT == 0;
    let is_leader_exiting = task.leader().read::<u32>(at!(task_flags)) & PF_EXITING != 0;
    if goes_on && is_leader_exiting && state::of(task).is_some() {
        _ = LONE_EXITS.insert(visible_id(task.0), now(), 0);
    }
    0
}
