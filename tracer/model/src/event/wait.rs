//! Time off the CPU.

use crate::{Nanos, Task, Waker};

/// One interval off the CPU.
#[derive(Clone, Debug)]
pub struct Wait {
    pub state: TaskState,
    pub blocked: Nanos,
    /// Unknown if the wake-up was not seen; `blocked` is then the whole interval.
    pub runnable: Option<Nanos>,
    pub waker: Option<Waker>,
    /// The task that was running when a soft interrupt woke it.
    pub interrupted: Option<Task>,
    /// It began before the trace, or ended after it.
    pub is_cut: bool,
    /// The trace ended during it.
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
