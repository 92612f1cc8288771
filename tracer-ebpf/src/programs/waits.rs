//! Off-CPU intervals. The times when a task leaves the CPU and is woken are stored, and the record
//! is sent when it runs again.

use core::mem::offset_of;

use aya_ebpf::{EbpfContext, macros::btf_tracepoint, programs::BtfTracePointContext};
use rtrace_ebpf::{
    control::{option, role},
    offsets::ABSENT,
    record::{Header, Identity, Wait, kind, wait_flag, waker},
};

use super::{calls::NO_CALL, task};
use crate::kernel::{
    interrupts,
    maps::{count_lost, count_skipped},
    memory::{Address, cpu, now, opaque},
    rings::{FixedRecord, OutputRing},
    runtimes::tasks,
    settings::on,
    snapshot,
    state::{self, TrackedTask},
    task::KernelTask,
    timers,
    turns::CpuTurns,
};

/// The state of a task for which a wake-up is choosing a CPU.
const TASK_WAKING: u32 = 0x200;

/// A wait's record, with the parts that are sent only if they say something.
#[repr(C)]
struct WholeWait {
    record: FixedRecord<Wait>,
    throttled: u64,
    ran_instead: Identity,
}

impl WholeWait {
    /// The header, as a reference that keeps all of the record in memory.
    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: both structures are `repr(C)`, so the header is at the start.
        unsafe { &*(opaque(core::ptr::from_ref(self) as u64) as *const Header) }
    }
}

#[btf_tracepoint(function = "sched_switch")]
fn wait_switch(context: BtfTracePointContext) -> i32 {
    let (leaving, coming) = (task(&context, 1), task(&context, 2));
    let left = state::of(leaving).filter(|state| state.role == role::TRACED);
    let came = state::traced(coming, kind::WAIT);
    let time = now();
    if let Some(turns) = CpuTurns::of(cpu()) {
        turns.pass(leaving.0, coming.0, time);
    }
    if let Some(state) = left {
        if state.wait.left != 0 && state.wait_flags & wait_flag::BEGAN_EARLIER == 0 {
            // The end of the task's previous wait was never seen.
            count_skipped(kind::WAIT);
        }
        // A task that is preempted on its way to sleep has a sleeping state, but is not asleep.
        let preempted = context.arg::<u64>(0) & 1 != 0;
        state.wait_state = if preempted {
            0
        } else {
            context.arg::<u64>(3) as u32
        };
        // A wake-up on another CPU may have been recorded already, so keep its flags.
        state.wait_flags &= wait_flag::WAKER | wait_flag::HOSTED | wait_flag::TIMER;
        state.wait.left = time;
        tasks::send_current(OutputRing::local(), state, kind::WAIT, time);
        if state.wait_state == 0 {
            state.queued.begin(leaving);
        }
        if on(option::STACKS) {
            let header = state.header(leaving, time, kind::WAIT, 0, 0);
            snapshot::of_current(OutputRing::local(), &header, context.as_ptr());
        }
    }
    if let Some(state) = came {
        end_wait(state, coming, time);
    }
    0
}

/// Ends the wait of a task that has resumed unseen. Some sandboxes' kernels run no eBPF program
/// while one of the sandbox's own threads is current, which includes the switch away from it.
#[btf_tracepoint(function = "sched_exit_tp")]
fn wait_resume(_: BtfTracePointContext) -> i32 {
    let task = KernelTask::current();
    if let Some(state) = state::of(task).filter(|it| it.role == role::TRACED && it.wait.left != 0) {
        let time = now();
        if let Some(turns) = CpuTurns::of(cpu()) {
            turns.pass(Address(0), task.0, time);
        }
        end_wait(state, task, time);
    }
    0
}

/// Counts who has had the CPU that a waiting task is being moved away from.
#[btf_tracepoint(function = "sched_migrate_task")]
fn wait_moved(context: BtfTracePointContext) -> i32 {
    let task = task(&context, 0);
    let Some(state) = state::of(task).filter(|it| it.role == role::TRACED && it.wait.left != 0)
    else {
        return 0;
    };
    // Only for a task that is on a run queue does the scheduler hold that queue's lock.
    let began = match state.wait_state {
        0 => state.wait.left,
        _ => state.wait.woken,
    };
    if began == 0
        || task.sleep_state() == TASK_WAKING
        || at!(task_cpu) | at!(task_queue) | at!(queue_cpu) | at!(cpu_task) == ABSENT
    {
        return 0;
    }
    if let Some(turns) = CpuTurns::of(task.0.read(at!(task_cpu))) {
        let queue = task.0.follow(at!(task_queue)).follow(at!(queue_cpu));
        let running = queue.follow(at!(cpu_task));
        turns.pass(running, running, now());
        state.rivals.count(turns, began.max(state.wait.left));
    }
    0
}

/// Sends the wait of a task that runs again at `time`, and adds it to the task's current call.
/// Inlined, the record would share the BPF stack with a snapshot's functions, and overflow it.
#[inline(never)]
fn end_wait(state: &mut TrackedTask, task: KernelTask, time: u64) {
    let throttled = state.queued.end();
    if state.wait.left != 0 {
        let mut whole = WholeWait {
            record: wait_record(state, task, time, 0),
            throttled,
            ran_instead: Identity {
                pid: 0,
                tid: 0,
                comm: [0; 16],
            },
        };
        let record = &whole.record;
        let woken = if record.body.woken == 0 {
            time
        } else {
            record.body.woken
        };
        state.spent.blocked += woken - record.body.left;
        state.spent.runnable += time - woken;
        let mut len = match throttled {
            0 => size_of_val(record),
            _ => offset_of!(WholeWait, ran_instead),
        };
        if let Some(turns) = CpuTurns::of(cpu()) {
            state.rivals.count(turns, woken);
            // While the task was throttled, whoever had the CPU did not run in its place.
            let most = (time - woken) / 2 + throttled;
            if state.rivals.name_if_over(most, &mut whole.ran_instead) {
                len = size_of::<WholeWait>();
            }
        }
        let ring = OutputRing::local();
        let wakes = ring.needs_draining(&mut state.capture.unchecked, len as u32);
        if !ring.offer(whole.header(), len as u64, wakes) {
            count_lost(kind::WAIT);
        }
    }
    (state.wait.left, state.wait.woken, state.wait_flags) = (0, 0, 0);
}

/// The task's off-CPU interval, up to `time`.
#[inline(always)]
pub fn wait_record(
    state: &TrackedTask,
    task: KernelTask,
    time: u64,
    flags: u16,
) -> FixedRecord<Wait> {
    let mut record = FixedRecord {
        header: state.header(
            task,
            time,
            kind::WAIT,
            state.wait_flags | flags,
            state.wait_state,
        ),
        body: state.wait,
    };
    let wait = &mut record.body;
    if record.header.code == 0 {
        record.header.flags &= !wait_flag::WAKER;
        wait.woken = wait.left;
    } else if wait.woken != 0 {
        wait.woken = wait.woken.max(wait.left).min(time);
    }
    record
}

#[btf_tracepoint(function = "sched_waking")]
fn wait_waking(context: BtfTracePointContext) -> i32 {
    let woken = task(&context, 0);
    let Some(state) = state::of(woken).filter(|state| state.role == role::TRACED) else {
        return 0;
    };
    let current = KernelTask::current();
    let kind = interrupts::context_of(current);
    state.wait.woken = now();
    state.wait_flags &= !(wait_flag::WAKER | wait_flag::HOSTED | wait_flag::TIMER);
    state.wait_flags |= kind;
    if timers::is_waking(current, woken, kind) {
        state.wait_flags |= wait_flag::TIMER;
        return 0;
    }
    // Loopback packets are received in a soft interrupt during the sender's syscall, so the
    // interrupted task may be the real waker. One that was running user code is only a bystander.
    let is_hosted = kind == waker::SOFT_INTERRUPT
        && !current.is_kernel_thread()
        && current.registers().read::<u32>(at!(regs_number)) != NO_CALL;
    if is_hosted {
        state.wait_flags |= wait_flag::HOSTED;
    }
    if kind == waker::TASK || is_hosted {
        identify(current, &mut state.wait.waker);
    }
    0
}

/// The woken task is now on a run queue. At `sched_waking` its CPU had not been chosen yet.
#[btf_tracepoint(function = "sched_wakeup")]
fn wait_queued(context: BtfTracePointContext) -> i32 {
    let task = task(&context, 0);
    if let Some(state) = state::of(task).filter(|it| it.role == role::TRACED && it.wait.left != 0) {
        state.queued.begin(task);
    }
    0
}

#[inline(always)]
fn identify(task: KernelTask, to: &mut Identity) {
    match state::of(task).filter(|state| state.role == role::TRACED) {
        Some(state) => {
            (to.pid, to.tid) = (state.identity().pid, state.identity().tid);
            task.copy_comm(to);
        }
        None => task.identify(to),
    }
}
