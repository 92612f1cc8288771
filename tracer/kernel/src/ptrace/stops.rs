//! Waiting for the tasks that this thread traces.

use std::{io, mem};

use rtrace_model::Tid;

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

/// The children of rtrace's other threads are theirs to wait for.
const OURS: i32 = libc::__WALL | libc::__WNOTHREAD;

/// Waits until a task stops or a signal comes; without `blocks`, only looks.
///
/// A stop for a signal is left standing, so every wait finds it again until its task is resumed. To
/// take it would clear the signal, which would then be lost if rtrace were killed.
///
/// `before_end` is called before a task's end is taken, which is when its parent gets SIGCHLD.
pub fn wait(blocks: bool, before_end: impl FnOnce(Tid)) -> Waited {
    look(
        libc::P_ALL,
        0,
        if blocks { 0 } else { libc::WNOHANG },
        before_end,
    )
}

/// Looks at one task, as [`wait`] does at all.
pub fn poll(tid: Tid, before_end: impl FnOnce(Tid)) -> Waited {
    look(libc::P_PID, tid.0, libc::WNOHANG, before_end)
}

fn look(kind: libc::idtype_t, id: u32, options: i32, before_end: impl FnOnce(Tid)) -> Waited {
    let options = options | OURS | libc::WEXITED | libc::WNOWAIT;
    // SAFETY: the structure is plain integers, and the pointer is to a live local.
    let (result, tid, cause, status) = unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        let result = libc::waitid(kind, id, &mut info, options);
        (result, info.si_pid() as u32, info.si_code, info.si_status())
    };
    if result < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::ECHILD) {
        return Waited::NoTasks;
    }
    if tid == 0 {
        return Waited::Nothing;
    }
    let stop = match (cause, stop_of(libc::W_STOPCODE(status))) {
        (libc::CLD_TRAPPED, stop @ Stop::Signal(_)) => Some(stop),
        (libc::CLD_TRAPPED, _) => take(Tid(tid)),
        _ => {
            before_end(Tid(tid));
            take(Tid(tid))
        }
    };
    stop.map_or(Waited::Nothing, |stop| Waited::Task(Tid(tid), stop))
}

/// Takes the task's stop or end, of any kind, so that no wait finds it again.
pub fn take(tid: Tid) -> Option<Stop> {
    let mut status = 0;
    // SAFETY: the pointer is to a live local.
    let found = unsafe { libc::waitpid(tid.0.cast_signed(), &mut status, OURS | libc::WNOHANG) };
    (found > 0).then(|| stop_of(status))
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
