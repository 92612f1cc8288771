//! What the tracing thread knows of each task.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use crate::ptrace::{
    calls::CallInProgress,
    clones::ClearedFlag,
    resume::{OwedError, ResumedCall},
    task::TaskIdentity,
};
use rtrace_kernel::{
    ptrace::{CallEntry, interrupt},
    status::TaskStatus,
};
use rtrace_model::{Nanos, Pid, Tid};

pub type Tasks = FxHashMap<Tid, TracedTask>;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum TraceeMode {
    /// The command before its exec. It is shown from the exec on.
    Launching,
    Shown,
    /// The task's exit has been reported, or the trace has ended and the task cannot be detached.
    Hidden,
    /// A thread that is not followed. It stays attached, since an ignored signal that is meant for
    /// a traced thread can wake it.
    Bystander,
    /// A task that is not followed, and is detached at its first stop.
    Unwanted,
}

pub struct TracedTask {
    pub identity: TaskIdentity,
    pub mode: TraceeMode,
    pub call: Option<CallInProgress>,
    /// The syscall in which the task was sleeping when rtrace attached.
    pub sleeping: Option<CallEntry>,
    /// The last syscall that the task was seen to enter.
    pub latest: Option<CallEntry>,
    /// The task's previous stop was inside a syscall, so a syscall-exit stop comes next.
    pub is_in_call: bool,
    /// It is known whether the task's memory can be read, and nothing has changed that since.
    pub is_access_known: bool,
    /// When the task last entered or re-entered a syscall.
    pub entered: Nanos,
    pub resumed: Option<Box<ResumedCall>>,
    /// The last syscall is over and must not be resumed, even if its result looks interrupted. The
    /// task stops at its next syscall entry, which clears this.
    pub keeps_result: bool,
    /// The syscall has failed with `EINTR`, and no cause for that has been seen yet.
    pub has_unexplained_failure: bool,
    pub owed: Option<OwedError>,
    /// The task is about to get a SIGPIPE that must be suppressed, because the write's `EPIPE` was
    /// replaced by an [`OwedError`].
    pub has_false_sigpipe: bool,
    /// rtrace has sent the task `PTRACE_INTERRUPT`.
    pub is_interrupted: Cell<bool>,
    /// The `clone` flags to restore before the task returns to the program.
    pub cleared_flag: Option<ClearedFlag>,
    /// How often the task has made each syscall that has an injection.
    pub counts: FxHashMap<&'static str, u64>,
}

impl TracedTask {
    pub fn new(identity: TaskIdentity, mode: TraceeMode) -> Self {
        Self {
            identity,
            mode,
            call: None,
            sleeping: None,
            latest: None,
            is_in_call: false,
            is_access_known: false,
            entered: Nanos(0),
            resumed: None,
            keeps_result: false,
            has_unexplained_failure: false,
            owed: None,
            has_false_sigpipe: false,
            is_interrupted: Cell::new(false),
            cleared_flag: None,
            counts: FxHashMap::default(),
        }
    }

    pub fn interrupt(&self) {
        self.is_interrupted.set(true);
        interrupt(self.identity.stopped().0);
    }

    /// Whether the task has entered a syscall whose exit stop is still to come.
    pub fn is_in_kernel(&self) -> bool {
        self.resumed
            .as_ref()
            .map_or(self.call.is_some(), |it| it.is_in_progress)
    }

    /// Whether the task must stop at its next syscall entry or exit, even if tasks skip syscalls.
    pub fn needs_call_stop(&self) -> bool {
        self.call.is_some() || self.resumed.is_some() || self.keeps_result || self.owed.is_some()
    }
}

/// Interrupts each running thread of `pid`, unless it will stop at a syscall exit anyway.
pub fn interrupt_awake_threads(tasks: &Tasks, pid: Pid) {
    for (&tid, task) in tasks {
        if task.identity.pid() == pid
            && !task.is_in_kernel()
            && TaskStatus::of(tid).text("State").starts_with('R')
        {
            task.interrupt();
        }
    }
}
