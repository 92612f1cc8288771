//! Time off the CPU.

use crate::{Nanos, Task, Waker};

/// One interval off the CPU.
#[derive(Clone, Debug)]
pub struct Wait {
    pub state: TaskState,
    pub blocked: Nanos,
    /// The time from the wake-up until the task ran. `None` if the wake-up was not seen, and
    /// `blocked` is then the whole interval.
    pub runnable: Option<Nanos>,
    /// The part of `runnable` for which the task's cgroup had used up its quota of CPU time.
    pub throttled: Nanos,
    /// A thread of the process that had the CPU for more than half of `runnable`, if one did. Its
    /// ids are 0 if it is outside rtrace's pid namespace.
    pub ran_instead: Option<Task>,
    pub waker: Option<Waker>,
    /// If the wake-up came from a softirq, the task that was running on that CPU.
    pub interrupted: Option<Task>,
    /// Whether the wait began before the trace or outlasted it, so that only part was measured.
    pub is_cut: bool,
    /// Whether the trace ended during the wait.
    pub is_unfinished: bool,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum TaskState {
    Preempted,
    Sleeping,
    Uninterruptible,
    Stopped,
}

impl TaskState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Preempted => "preempted",
            Self::Sleeping => "sleeping",
            Self::Uninterruptible => "uninterruptible",
            Self::Stopped => "stopped",
        }
    }
}
