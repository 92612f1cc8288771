//! Signals. Most are reported on delivery. Two kinds are never delivered, so they are reported when
//! they are sent: ignored signals, and fatal ones that the kernel turns into SIGKILL for all
//! threads.

use aya_ebpf::{
    macros::{btf_tracepoint, map},
    maps::Array,
    programs::BtfTracePointContext,
};
use rtrace_ebpf::{
    control::option,
    record::{Header, Signal, kind, signal_flag},
};

use super::{task, untyped};
use crate::kernel::{
    maps::counters,
    memory::{Address, now},
    rings::{FixedRecord, OutputRing},
    senders::{self, SenderName},
    settings::on,
    snapshot,
    state::{self, TrackedTask, progress},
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
/// The offset of `si_pid` in `siginfo_t`.
const SI_PID: u32 = 16;

#[repr(C)]
struct SignalBody {
    info: [u64; size_of::<Signal>() / 8],
    sender: SenderName,
}

/// A `SIGKILL` that the kernel itself has sent to a traced task.
#[repr(C)]
struct KernelKill {
    killer: Address,
    victim: Address,
    /// The victim's id in the first pid namespace.
    victim_id: u64,
    header: Header,
}

/// The latest such signal. The OOM killer marks its victim just after it has sent the signal, and
/// kills one process at a time.
#[map]
static KERNEL_KILL: Array<KernelKill> = Array::with_max_entries(1, 0);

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
        QUEUED => {
            note_sender(receiver, signal, untyped(&context, 1));
            return 0;
        }
        _ => return 0,
    };
    send::<true>(receiver, signal, untyped(&context, 1), flags);
    0
}

/// Says that the last `SIGKILL` from the kernel was the OOM killer's. That also marks tasks that are
/// dying already, and sends those no signal.
#[btf_tracepoint(function = "mark_victim")]
fn signal_oom(context: BtfTracePointContext) -> i32 {
    // The argument is the task, or on older kernels its id.
    let victim = untyped(&context, 0);
    if let Some(kill) = KERNEL_KILL.get(0)
        && kill.killer == KernelTask::current().0
        && (victim == kill.victim || victim.0 == kill.victim_id)
    {
        OutputRing::local().offer(&kill.header, size_of::<Header>() as u64, false);
    }
    0
}

#[inline(always)]
fn note_kernel_kill(victim: KernelTask, signal: &Header) {
    // SAFETY: an array's values are never freed while the program is loaded.
    if let Some(kill) = KERNEL_KILL.get_ptr_mut(0).map(|it| unsafe { &mut *it }) {
        (kill.killer, kill.victim) = (KernelTask::current().0, victim.0);
        kill.victim_id = victim.0.read::<u32>(at!(task_thread)).into();
        kill.header = Header {
            time: signal.time - 1,
            kind: kind::OOM_VICTIM,
            ..*signal
        };
    }
}

#[inline(always)]
fn note_sender(receiver: KernelTask, signal: u32, details: Address) {
    if state::of(receiver).is_some() {
        let sender = match details.0 {
            SEND_SIG_NOINFO => id_as_seen_by(receiver.0, KernelTask::current().leader()),
            SEND_SIG_PRIV => return,
            _ => details.read(SI_PID),
        };
        senders::remember(receiver, signal, sender);
    }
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
    let header = state.header(task, now(), kind::SIGNAL, flags, signal);
    // The current task's user stack is valid even in an interrupt, as it is for a sample.
    if has_stack(signal) && task.0 == KernelTask::current().0 {
        snapshot::of_current(OutputRing::local(), &header, core::ptr::null_mut());
    }
    send_record::<BY_CURRENT>(task, state, &header, details);
    Some(())
}

/// Inlined, the record would share the BPF stack with a snapshot's functions, which need most of it.
#[inline(never)]
fn send_record<const BY_CURRENT: bool>(
    task: KernelTask,
    state: &TrackedTask,
    header: &Header,
    details: Address,
) {
    let signal = header.code;
    let mut record = FixedRecord {
        header: *header,
        body: SignalBody {
            info: [u64::from(signal), 0, 0, 0, 0, 0],
            sender: [0; 2],
        },
    };
    let info = &mut record.body.info;
    match details.0 {
        SEND_SIG_NOINFO if BY_CURRENT => info[2] = current_sender(task),
        SEND_SIG_PRIV => info[1] = SI_KERNEL,
        _ => _ = details.copy_to(info.as_mut_ptr().cast(), size_of::<Signal>() as u32),
    }
    // The decoder knows which codes have a sender, and ignores the name for the others.
    record.body.sender = match BY_CURRENT {
        true => senders::current_name(task, info[2] as u32),
        false => senders::recall(task, signal, info[2] as u32),
    };
    if BY_CURRENT && signal == SIGKILL && details.0 == SEND_SIG_PRIV {
        note_kernel_kill(task, &record.header);
    }
    // `SI_USER`, `SI_QUEUE` and `SI_TKILL` come from a syscall, and never from an interrupt.
    let is_from_a_call = matches!(info[1] as i32, 0 | -1 | -6);
    let is_own = BY_CURRENT && task.0 == KernelTask::current().0;
    if is_own && is_from_a_call && state.progress == progress::IN_CALL {
        record.header.flags |= signal_flag::OWN_CALL;
    }
    let ring = OutputRing::local();
    ring.send(&record, ring.is_filling());
}

#[inline(always)]
fn has_stack(signal: u32) -> bool {
    on(option::STACKS)
        || on(option::SAMPLE_STACKS)
            && setting!(more_options) & option::more::CRASH_STACKS != 0
            && Signal::may_be_crash(signal)
}

/// `si_pid` and `si_uid` of a signal from the current task. The kernel computes the same values,
/// but only for a signal that it queues.
#[inline(always)]
fn current_sender(receiver: KernelTask) -> u64 {
    let pid = id_as_seen_by(receiver.0, KernelTask::current().leader());
    u64::from(pid) | u64::from(users::current_as_seen_by(receiver)) << 32
}
