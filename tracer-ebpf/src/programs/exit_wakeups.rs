//! Reports which process an exit wakes, and from which syscall, for the critical path of `--tree`.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use rtrace_ebpf::{
    control::role,
    exit_wakeup::{EXIT_WAKEUP, ExitWakeup},
};

use super::task;
use crate::kernel::{
    memory::now,
    rings::{FixedRecord, OutputRing},
    state,
    task::KernelTask,
};

#[btf_tracepoint(function = "sched_waking")]
fn exit_wakeup(context: BtfTracePointContext) -> i32 {
    let current = KernelTask::current();
    if current.is_exiting() {
        send(current, task(&context, 0));
    }
    0
}

/// A lost record is not counted: without it, the process is only guessed to have been waited for.
#[inline(always)]
fn send(exiting: KernelTask, woken: KernelTask) -> Option<()> {
    // Only a task that has been followed has ids in its state.
    let state = state::of(exiting).filter(|state| state.identity().pid != 0)?;
    let waiter = state::of(woken).filter(|state| state.role == role::TRACED)?;
    let pid = waiter.identity().pid;
    (pid != state.identity().pid).then_some(())?;
    let call = match woken.is_compat() {
        true => u32::MAX,
        false => woken.registers().read(at!(regs_number)),
    };
    let record = FixedRecord {
        header: state.header(exiting, now(), EXIT_WAKEUP, 0, 0),
        body: ExitWakeup { pid, call },
    };
    let len = size_of_val(&record) as u64;
    OutputRing::life()
        .offer(&record.header, len, false)
        .then_some(())
}
