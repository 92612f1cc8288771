//! Waiting for the tasks that this thread traces.

use std::{io, mem};

use rtrace_model::Tid;

#[derive(Clone, Copy, Debug)]
pub enum Stop {
    /// A syscall entry or exit.
    Call,
    /// The task has created a process or a thread.
    Spawned,
    Execed,
    Exiting,
    /// The task was stopped by `PTRACE_INTERRUPT`, has just been created, or has received SIGCONT.
    Interrupted,
    /// This signal is about to be delivered to the task.
    Signal(i32),
    /// A group-stop: this signal has stopped the task's whole process.
    Group(i32),
    /// The task has exited, with this wait status.
    Ended(i32),
}

pub enum Waited {
    Task(Tid, Stop),
    /// No task has stopped yet.
    Nothing,
    NoTasks,
}

/// Wait only for this thread's tracees and children. rtrace's other threads wait for their own.
const OWN_TASKS_ONLY: i32 = libc::__WALL | libc::__WNOTHREAD;

/// Waits until a task stops, or a signal interrupts the wait. Returns at once unless `blocks` is
/// set.
///
/// A signal-delivery stop is not consumed, so every wait reports it again until its task is
/// resumed. Consuming it would clear the signal, which would then be lost if rtrace were killed.
///
/// `before_end` is called just before an exited task is reaped, which is when its parent gets
/// SIGCHLD.
pub fn wait(blocks: bool, before_end: impl FnOnce(Tid)) -> Waited {
    next_stop(
        libc::P_ALL,
        0,
        if blocks { 0 } else { libc::WNOHANG },
        before_end,
    )
}

/// Like a non-blocking [`wait`], for one task only.
pub fn poll(tid: Tid, before_end: impl FnOnce(Tid)) -> Waited {
    next_stop(libc::P_PID, tid.0, libc::WNOHANG, before_end)
}

fn next_stop(kind: libc::idtype_t, id: u32, options: i32, before_end: impl FnOnce(Tid)) -> Waited {
    let options = options | OWN_TASKS_ONLY | libc::WEXITED | libc::WNOWAIT;
    // SAFETY: `siginfo_t` is plain data, so it is valid when zeroed and every variant can be read.
    // The pointer is to a live local.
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

/// Consumes the task's pending stop or exit, of any kind, so that no later wait reports it.
pub fn take(tid: Tid) -> Option<Stop> {
    let mut status = 0;
    // SAFETY: the pointer is to a live local.
    let found = unsafe {
        libc::waitpid(
            tid.0.cast_signed(),
            &mut status,
            OWN_TASKS_ONLY | libc::WNOHANG,
        )
    };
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
