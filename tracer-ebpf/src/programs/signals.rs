//! Signals. Most are reported on delivery. Two kinds are never delivered, so they are reported when
//! they are sent: ignored signals, and fatal ones that the kernel turns into SIGKILL for all
//! threads.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use rtrace_ebpf::{
    control::option,
    record::{Signal, kind, signal_flag},
};

use super::{task, untyped};
use crate::kernel::{
    maps::counters,
    memory::{Address, now},
    rings::{FixedRecord, OutputRing},
    settings::on,
    snapshot,
    state::{self, progress},
    task::{KernelTask, id_as_seen_by, level},
    users,
};

const SIGKILL: u32 = 9;
const SI_KERNEL: u64 = 0x80;
const SIGNAL_GROUP_EXIT: u32 = 4;
/// Values of the `result` argument of `signal_generate`.
const QUEUED: u32 = 0;
const IGNORED: u32 = 1;
/// Special values of the `siginfo` pointer: sent on behalf of the current task, or by the kernel
/// itself.
const SEND_SIG_NOINFO: u64 = 0;
const SEND_SIG_PRIV: u64 = 1;

#[btf_tracepoint(function = "signal_deliver")]
fn signal_deliver(context: BtfTracePointContext) -> i32 {
    let signal = context.arg::<u64>(0) as u32;
    if signal != SIGKILL {
        send::<false>(KernelTask::current(), signal, untyped(&context, 1), 0);
    }
    0
}

#[btf_tracepoint(function = "signal_generate")]
fn signal_generate(context: BtfTracePointContext) -> i32 {
    let (signal, receiver) = (context.arg::<u64>(0) as u32, task(&context, 2));
    let flags = match context.arg::<u64>(4) as u32 {
        IGNORED if !is_dying(receiver) => signal_flag::IGNORED,
        QUEUED if is_dying_of(receiver, signal) => 0,
        _ => return 0,
    };
    send::<true>(receiver, signal, untyped(&context, 1), flags);
    0
}

#[inline(always)]
fn is_dying(task: KernelTask) -> bool {
    let flags: u32 = task.0.follow(at!(task_signal)).read(at!(signal_flags));
    flags & SIGNAL_GROUP_EXIT != 0
}

#[inline(always)]
fn is_dying_of(task: KernelTask, signal: u32) -> bool {
    let code: u32 = task.0.follow(at!(task_signal)).read(at!(signal_exit_code));
    is_dying(task) && code == signal
}

/// Sends a signal's record. `BY_CURRENT` means that the signal is being sent, not delivered.
#[inline(always)]
fn send<const BY_CURRENT: bool>(
    task: KernelTask,
    signal: u32,
    details: Address,
    mut flags: u16,
) -> Option<()> {
    if config!(hidden_signals) >> (signal.wrapping_sub(1) % 64) & 1 != 0 {
        return None;
    }
    let state = state::traced(task, kind::SIGNAL)?;
    if u64::from(level(task.0)) != counters()?.namespace_level {
        flags |= signal_flag::NESTED;
    }
    let mut record = FixedRecord {
        header: state.header(task, now(), kind::SIGNAL, flags, signal),
        body: [u64::from(signal), 0, 0, 0, 0, 0],
    };
    match details.0 {
        SEND_SIG_NOINFO if BY_CURRENT => record.body[2] = current_sender(task),
        SEND_SIG_PRIV => record.body[1] = SI_KERNEL,
        _ => _ = details.copy_to(record.body.as_mut_ptr().cast(), size_of::<Signal>() as u32),
    }
    // `SI_USER`, `SI_QUEUE` and `SI_TKILL` come from a syscall, and never from an interrupt.
    let is_from_a_call = matches!(record.body[1] as i32, 0 | -1 | -6);
    let is_own = BY_CURRENT && task.0 == KernelTask::current().0;
    if is_own && is_from_a_call && state.progress == progress::IN_CALL {
        record.header.flags |= signal_flag::OWN_CALL;
    }
    let ring = OutputRing::local();
    // The current task's user stack is valid even in an interrupt, as it is for a sample.
    if on(option::STACKS) && task.0 == KernelTask::current().0 {
        snapshot::of_current(ring, &record.header, core::ptr::null_mut());
    }
    ring.send(&record, ring.is_filling());
    Some(())
}

/// `si_pid` and `si_uid` of a signal from the current task. The kernel computes the same values,
/// but only for a signal that it queues.
#[inline(always)]
fn current_sender(receiver: KernelTask) -> u64 {
    let pid = id_as_seen_by(receiver.0, KernelTask::current().leader());
    u64::from(pid) | u64::from(users::current_as_seen_by(receiver)) << 32
}
