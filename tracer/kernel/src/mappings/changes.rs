//! The forks, execs, mappings and exits of the traced tasks, as perf events report them.

use super::mapped::MappedCode;
use rtrace_model::{Nanos, Pid, Tid};

/// The changes that one pass of the drain has read.
#[derive(Default)]
pub struct TaskChanges {
    /// No change before this time is still to come.
    pub until: Nanos,
    /// The changes, in no particular order. Some may be later than `until`.
    pub changes: Vec<TaskChange>,
    /// A ring buffer was full, so changes may be missing.
    pub has_missed: bool,
}

pub struct TaskChange {
    pub time: Nanos,
    pub pid: Pid,
    pub tid: Tid,
    pub kind: TaskChangeKind,
}

pub enum TaskChangeKind {
    /// A thread or a process was created by this thread of this process.
    StartedBy(Pid, Tid),
    Executed,
    Mapped(MappedCode),
    /// The thread has exited, or the kernel has removed its perf events at a set-uid exec.
    Ended,
}
