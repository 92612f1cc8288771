//! The unit of execution that time is charged to.

use rtrace_model::{Event, Tid};

/// What was running when an event happened. Accounts of time, and the requests that are being
/// served, are keyed by it.
///
/// A plain [`Tid`] is used only where the kernel's thread itself is meant: the waker of a wait, the
/// holder of a lock, or the thread that a syscall blocks.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Runner {
    Thread(Tid),
}

impl Runner {
    /// Returns `None` for an event about the whole trace, such as a loss.
    #[inline]
    pub fn of(event: &Event<'_>) -> Option<Self> {
        Some(Self::Thread(event.task?.tid))
    }
}
