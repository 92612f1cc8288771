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
    /// The command, which is shown from its exec.
    Launching,
    Shown,
    /// It has made its exit, or the trace has ended and it cannot be let go.
    Hidden,
    /// A thread that is not to be followed. It stays attached, since a signal that is ignored but
    /// meant for a traced thread can wake it.
    Bystander,
    /// It is not to be followed, and is let go at its first stop.
    Unwanted,
}

pub struct TracedTask {
    pub identity: TaskIdentity,
    pub mode: TraceeMode,
    pub call: Option<CallInProgress>,
    /// The call that it slept in when we attached.
    pub sleeping: Option<CallEntry>,
    /// The last call that it was seen to make.
    pub latest: Option<CallEntry>,
    /// When it was last let into a call, or back into one.
    pub entered: Nanos,
    pub resumed: Option<Box<ResumedCall>>,
    /// Its last call is over and must not be resumed, even if the result looks interrupted. The task
    /// stops at the entry of its next call, which ends this.
    pub keeps_result: bool,
    /// Its call has failed with `EINTR` for no reason that has been seen yet.
    pub has_unexplained_failure: bool,
    pub owed: Option<OwedError>,
    /// The SIGPIPE that it is about to get comes of a write that has been given an owed error.
    pub has_false_sigpipe: bool,
    /// We have asked it to stop.
    pub is_interrupted: Cell<bool>,
    /// What to put back before it runs on from a `clone`.
    pub cleared_flag: Option<ClearedFlag>,
    /// How often it has made each call that has an injection.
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

    /// Whether it has entered a call whose exit is still to be seen.
    pub fn is_in_kernel(&self) -> bool {
        self.resumed
            .as_ref()
            .map_or(self.call.is_some(), |it| it.is_in_progress)
    }

    /// Whether it must stop at the next entry or exit, even where tasks do not stop at every call.
    pub fn needs_call_stop(&self) -> bool {
        self.call.is_some() || self.resumed.is_some() || self.keeps_result || self.owed.is_some()
    }
}

/// Asks for a stop from each running thread of `pid`, unless it will stop at its call's exit anyway.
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
