//! Time off the CPU.

use crate::{Nanos, Task};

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

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Waker {
    /// Its ids are 0 if it is outside our pid namespace.
    Task(Task),
    Interrupt,
    SoftInterrupt,
}

impl Waker {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Task(_) => "task",
            Self::Interrupt => "interrupt",
            Self::SoftInterrupt => "softirq",
        }
    }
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
