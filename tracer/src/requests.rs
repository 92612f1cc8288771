//! What signals to rtrace ask of the stages that are busy with a trace.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::{kernel::clock, model::Nanos};

/// The user will not wait: count what is left, and do not print it.
pub static HURRY: Request = Request::new();
/// SIGHUP: open the output file again.
pub static REOPEN: Request = Request::new();
/// SIGUSR2: print what the flight recorder holds.
pub static DUMP: Request = Request::new();

/// When it was made, or 0.
pub struct Request(AtomicU64);

impl Request {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn make(&self) {
        self.0.store(clock::now().0, Ordering::Relaxed);
    }

    pub fn is_made(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
    }

    /// Whether it was made since this was last asked.
    pub fn take(&self) -> bool {
        self.0.swap(0, Ordering::Relaxed) != 0
    }

    /// Likewise, but one that was made after `time` is left for later.
    pub fn take_if_made_by(&self, time: Nanos) -> bool {
        self.0.load(Ordering::Relaxed) <= time.0 && self.take()
    }
}
