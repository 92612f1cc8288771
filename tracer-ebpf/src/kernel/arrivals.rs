//! Finds a time by which the data that a read returns had reached its TCP socket.
//!
//! The kernel stamps packets only if someone turns timestamps on, which would slow the whole
//! machine. But TCP keeps two times of its own, and neither is earlier than the data:
//!
//! - `tcp_mstamp` is exact, but is renewed by every segment in or out, and by the read itself.
//! - `lrcvtime` is renewed only by data, but counts timer ticks.
//!
//! A Unix socket keeps no such time.

use aya_ebpf::helpers::generated as helpers;
use rtrace_ebpf::{
    control::option,
    offsets::ABSENT,
    piece::{kind, phase},
    plan::plan_flag,
    record::Call,
};

use super::{
    capture::CallBody,
    files,
    memory::{Address, now, opaque},
    state::TrackedTask,
    task::KernelTask,
};

/// How many ticks of an age may be false. One is lost to rounding. And if the CPU that counts the
/// ticks is stalled, as a virtual one can be, another CPU takes over only after five of its own.
const DOUBTFUL_TICKS: u32 = 6;

/// Whether reads and accepts carry an `ARRIVED` piece.
#[inline(always)]
pub fn are_wanted() -> bool {
    setting!(more_options) & option::more::ARRIVALS != 0
        && at!(tcp_received) | at!(tcp_copied) | at!(tcp_active_at) | at!(tcp_data_tick) != ABSENT
}

/// Notes the state of the socket, if any, that the current task's syscall is about to read. This is
/// a [global function](super#global-functions).
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_receive_queue(state: *mut TrackedTask) -> u32 {
    // SAFETY: the only caller passes an exclusive reference.
    if let Some(state) = unsafe { state.as_mut() } {
        let fd = state.capture.body::<CallBody>().args[0] as i32;
        let (sock, queue) = (
            files::tcp_socket(KernelTask::current(), fd),
            &mut state.receive_queue,
        );
        queue.sock = sock;
        if !sock.is_null() {
            queue.copied = sock.read(at!(tcp_copied));
            // In this order, the time is no earlier than any byte that `received` counts.
            queue.received = sock.read(at!(tcp_received));
            queue.active_at = active_at(sock);
        }
    }
    opaque(0) as u32
}

/// Adds an `ARRIVED` piece to a read or an accept that is returning, if its socket is TCP. This is a
/// [global function](super#global-functions).
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_arrival(state: *mut TrackedTask) -> u32 {
    // SAFETY: the only caller passes an exclusive reference.
    if let Some(state) = unsafe { state.as_mut() }
        && let Some(time) = arrived_by(state)
    {
        state.capture.run.phase = phase::EXIT;
        state.capture.push(kind::ARRIVED, time, ());
    }
    opaque(0) as u32
}

#[inline(always)]
fn arrived_by(state: &mut TrackedTask) -> Option<u64> {
    let &mut Call { entered, result } = state.capture.body();
    let mut time = state.capture.header.time;
    let sock;
    if state.plan.flags & plan_flag::ACCEPTS != 0 {
        sock = files::tcp_socket(KernelTask::current(), result as i32);
        if sock.is_null() {
            return None;
        }
        time = time.min(active_at(sock));
    } else {
        let before = &state.receive_queue;
        sock = before.sock;
        if entered == 0 || result <= 0 || sock.is_null() {
            return None;
        }
        let received: u32 = sock.read(at!(tcp_received));
        // The bytes did not come from TCP's queue: a sockmap or kernel TLS had them.
        if i64::from(received.wrapping_sub(before.copied)) < result {
            return None;
        }
        // If more has come since the entry, another thread may have taken what was there before.
        if received == before.received {
            time = time.min(before.active_at);
        }
    }
    // This is read at the exit, because the kernel renews it only after it has queued the data. By
    // now the syscall has had the socket's lock, so that is done.
    let data_tick: u32 = sock.read(at!(tcp_data_tick));
    // SAFETY: the helper takes no arguments and has no preconditions.
    let age = (unsafe { helpers::bpf_jiffies64() } as u32).wrapping_sub(data_tick);
    if age > DOUBTFUL_TICKS && age <= i32::MAX as u32 {
        let nanos = u64::from(age - DOUBTFUL_TICKS) * u64::from(setting!(tick));
        time = time.min(now().saturating_sub(nanos));
    }
    Some(time)
}

/// A time just after the socket last sent or received a segment, or was read.
#[inline(always)]
fn active_at(sock: Address) -> u64 {
    match sock.read::<u64>(at!(tcp_active_at)) {
        0 => u64::MAX,
        micros => (micros + 1) * 1000,
    }
}
