//! Waiting for the tasks that this thread traces.

use std::io;

use crate::model::Tid;

#[derive(Clone, Copy, Debug)]
pub enum Stop {
    /// At the entry or the exit of a call.
    Call,
    /// It has made a process or a thread.
    Spawned,
    Execed,
    Exiting,
    /// It was asked to stop, is new, or has been continued.
    Interrupted,
    /// It is about to be given this signal.
    Signal(i32),
    /// Its process has been stopped by this signal.
    Group(i32),
    /// It is gone, with this wait status.
    Ended(i32),
}

pub enum Waited {
    Task(Tid, Stop),
    /// No task has stopped yet.
    Nothing,
    NoTasks,
}

/// Waits until a task stops or a signal comes; without `blocks`, only looks.
pub fn wait(blocks: bool) -> Waited {
    // The children of rtrace's other threads are theirs to wait for.
    let options = libc::__WALL | libc::__WNOTHREAD | if blocks { 0 } else { libc::WNOHANG };
    let mut status = 0;
    // SAFETY: the pointer is to a live local.
    match unsafe { libc::waitpid(-1, &mut status, options) } {
        tid @ 1.. => Waited::Task(Tid(tid as u32), stop_of(status)),
        -1 if io::Error::last_os_error().raw_os_error() == Some(libc::ECHILD) => Waited::NoTasks,
        _ => Waited::Nothing,
    }
}

fn stop_of(status: i32) -> Stop {
    const CALL: i32 = libc::SIGTRAP | 0x80;
    if !libc::WIFSTOPPED(status) {
        return Stop::Ended(status);
    }
    match (libc::WSTOPSIG(status), status >> 16) {
        (CALL, _) | (_, libc::PTRACE_EVENT_SECCOMP) => Stop::Call,
        (signal, 0) => Stop::Signal(signal),
        (_, libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE) => {
            Stop::Spawned
        }
        (_, libc::PTRACE_EVENT_EXEC) => Stop::Execed,
        (_, libc::PTRACE_EVENT_EXIT) => Stop::Exiting,
        (libc::SIGTRAP, _) => Stop::Interrupted,
        (signal, _) => Stop::Group(signal),
    }
}
