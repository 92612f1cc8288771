//! Gives a program the socket error that was consumed by the remainder of a resumed syscall.
//!
//! A syscall that has transferred some bytes returns their count, and leaves an error such as
//! `ECONNRESET` for the next syscall. A remainder that transfers nothing returns the error itself,
//! and the kernel then clears it: the program's next read would see a clean end of file, and its
//! next write would raise SIGPIPE.

use libc::{ECONNABORTED, ECONNREFUSED, ECONNRESET, EHOSTUNREACH, ENETUNREACH, EPIPE, ETIMEDOUT};

use super::call::NormalizedCall;
use crate::ptrace::{
    rules::{reads, writes},
    task::TaskIdentity,
};
use rtrace_kernel::{
    open_file::FileKind,
    ptrace::{CallEntry, end_call},
};

/// For how many later syscalls the error is kept. The thread has to stop at each of them.
const WATCHED_CALLS: u32 = 64;

pub struct OwedError {
    fd: i32,
    inode: u64,
    result: i64,
    calls_left: u32,
}

impl OwedError {
    /// The error that a remainder consumed by returning `result`, if any.
    pub fn of(task: &TaskIdentity, entry: &CallEntry, result: i64) -> Option<Self> {
        let errors = [
            ECONNABORTED,
            ECONNREFUSED,
            ECONNRESET,
            EHOSTUNREACH,
            ENETUNREACH,
            ETIMEDOUT,
        ];
        errors.iter().find(|&&errno| result == i64::from(-errno))?;
        let call = NormalizedCall::of(task, entry);
        // A Unix socket clears the error even when it returns a count.
        let socket = call
            .file(0)
            .filter(|it| it.kind == FileKind::Socket && !it.is_unix_socket())?;
        Some(Self {
            fd: call.args[0] as i32,
            inode: socket.inode,
            result,
            calls_left: WATCHED_CALLS,
        })
    }

    /// At the exit of a later syscall. If that syscall would have failed with the owed error, makes
    /// it do so and returns the error.
    pub fn pay(
        owed: &mut Option<Self>,
        task: &TaskIdentity,
        entry: &CallEntry,
        result: i64,
    ) -> Option<i64> {
        let mut error = owed.take()?;
        let call = NormalizedCall::of(task, entry);
        let has_missed_it =
            reads(call.name) && result == 0 || writes(call.name) && result == i64::from(-EPIPE);
        if has_missed_it && call.args[0] as i32 == error.fd && call.file(0)?.inode == error.inode {
            return end_call(call.task, entry, error.result)
                .ok()
                .map(|()| error.result);
        }
        error.calls_left = error.calls_left.checked_sub(1)?;
        *owed = Some(error);
        None
    }
}
