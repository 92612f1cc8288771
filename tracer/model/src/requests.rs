//! What signals to rtrace ask of the stages of one run.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use super::Nanos;

/// The session makes the requests, and hands a clone to each stage that heeds one.
#[derive(Clone, Debug, Default)]
pub struct Requests {
    /// The user will not wait: if much is left, count it and do not print it.
    pub hurry: Request,
    /// SIGHUP: open the output file again.
    pub reopen: Request,
    /// SIGUSR2: print what the flight recorder holds.
    pub dump: Request,
}

/// When it was made, or 0.
#[derive(Clone, Debug, Default)]
pub struct Request(Arc<AtomicU64>);

impl Request {
    pub fn make(&self, now: Nanos) {
        self.0.store(now.0, Ordering::Relaxed);
    }

    pub fn is_made(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
    }

    /// When it was last made, or 0.
    pub fn made_at(&self) -> Nanos {
        Nanos(self.0.load(Ordering::Relaxed))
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
