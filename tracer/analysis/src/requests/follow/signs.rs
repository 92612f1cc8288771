//! What a syscall shows about which request its thread is working for.

use crate::sockets::FdOperation;
use rtrace_model::{Event, Kind, Nanos, OpenFile, Syscall};

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Sign {
    None,
    Accept,
    /// Each of these has the inode of a socket or a pipe.
    Connect(u64),
    Read(u64),
    Write(u64),
    /// A write that only wakes an event loop. Its read has the same key.
    Signal(u64),
    SignalRead(u64),
    /// Each of these has the address of a futex.
    Wake(u64),
    Woken(u64),
    TimedOut(u64),
}

/// An event loop that is woken through a pipe or a socket pair gets one byte for each wake-up.
const MOST_SIGNALS: i64 = 4;

impl Sign {
    #[inline]
    pub fn of(syscall: &Syscall<'_>) -> Self {
        let (call, result) = (&syscall.call, syscall.call.result.unwrap_or(-1));
        let Some(operation) = FdOperation::of(call.name) else {
            let [address, operation, ..] = *syscall.registers;
            return match operation as i32 & libc::FUTEX_CMD_MASK {
                _ if call.name != "futex" => Self::None,
                libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET if result > 0 => Self::Wake(address),
                libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET if result == 0 => Self::Woken(address),
                libc::FUTEX_WAIT_BITSET if result == -i64::from(libc::ETIMEDOUT) => {
                    Self::TimedOut(address)
                }
                _ => Self::None,
            };
        };
        let is_write = match operation {
            FdOperation::Accept if result >= 0 => return Self::Accept,
            FdOperation::Connect => true,
            FdOperation::Write(_) | FdOperation::SendFile if result > 0 => true,
            FdOperation::Read(_) if result > 0 => false,
            _ => return Self::None,
        };
        let Some(file) = call.descriptors().next().and_then(|it| it.file) else {
            return Self::None;
        };
        let inode = file.stat.inode;
        match (signal_key(&file, is_write, result), is_write) {
            _ if operation == FdOperation::Connect => Self::Connect(inode),
            (Some(key), true) => Self::Signal(key),
            (Some(key), false) => Self::SignalRead(key),
            _ if file.socket().is_none() && !file.is_pipe() => Self::None,
            (None, true) => Self::Write(inode),
            (None, false) => Self::Read(inode),
        }
    }
}

fn signal_key(file: &OpenFile<'_>, is_write: bool, len: i64) -> Option<u64> {
    if let Some(counter) = file.counter() {
        // Eventfds share one inode. Their ids are small, and are kept apart from inodes.
        return Some(!u64::from(counter.id));
    } else if len > if is_write { 1 } else { MOST_SIGNALS } {
        return None;
    }
    match file.socket() {
        Some((ends, _)) if i32::from(ends.family) == libc::AF_UNIX && is_write => {
            Some(ends.peer_inode)
        }
        Some((ends, _)) => (i32::from(ends.family) == libc::AF_UNIX).then_some(file.stat.inode),
        None => file.is_pipe().then_some(file.stat.inode),
    }
}

/// When a poll's timeout would have ended. `None` if it had none to wait out, or that is not known.
pub fn deadline(event: &Event<'_>) -> Option<Nanos> {
    let Kind::Syscall(syscall) = event.kind else {
        return None;
    };
    let milliseconds = match syscall.call.name {
        "epoll_wait" | "epoll_pwait" => syscall.registers[3] as i32,
        "poll" => syscall.registers[2] as i32,
        _ => return None,
    };
    let timeout = u64::try_from(milliseconds).map_or(u64::MAX, |it| it * 1_000_000);
    // A poll that began before the trace has no known start.
    (timeout != 0 && (syscall.took.is_some() || milliseconds < 0))
        .then(|| event.began + Nanos(timeout))
}
