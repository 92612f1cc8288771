//! What signals to rtrace ask of the stages that are busy with a trace.

use std::sync::atomic::{AtomicBool, Ordering};

/// The user will not wait: count what is left, and do not print it.
pub static HURRY: Request = Request::new();
/// SIGHUP: open the output file again.
pub static REOPEN: Request = Request::new();
/// SIGUSR2: print what the flight recorder holds.
pub static DUMP: Request = Request::new();

pub struct Request(AtomicBool);

impl Request {
    const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub fn make(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_made(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Whether it was made since this was last asked.
    pub fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}
