//! What a session shares with the stages of its pipeline: flags through which Unix signals reach
//! them, and the totals of what they lost.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use super::{Nanos, RunLosses};

/// The session sets these flags, and hands a clone to each stage that acts on one.
#[derive(Clone, Debug, Default)]
pub struct Controls {
    /// The user wants rtrace to exit promptly, so a long backlog is counted as lost and not
    /// printed.
    pub hurry: ControlFlag,
    /// SIGHUP: open the output file again.
    pub reopen: ControlFlag,
    /// SIGUSR2: print the events that the flight recorder holds.
    pub dump: ControlFlag,
    /// The command has had a signal that asks it to end, from rtrace or from the terminal.
    pub told_to_end: ControlFlag,
    /// Everything that the run has lost, for its closing message and `--fail-on-loss`.
    pub losses: RunLosses,
}

/// A flag that threads share. It holds the time at which it was set, or 0.
#[derive(Clone, Debug, Default)]
pub struct ControlFlag(Arc<AtomicU64>);

impl ControlFlag {
    pub fn set(&self, now: Nanos) {
        self.0.store(now.0, Ordering::Relaxed);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
    }

    /// When the flag was last set, or 0.
    pub fn set_at(&self) -> Nanos {
        Nanos(self.0.load(Ordering::Relaxed))
    }

    /// Clears the flag, and returns whether it was set.
    pub fn take(&self) -> bool {
        self.0.swap(0, Ordering::Relaxed) != 0
    }

    /// Like [`Self::take`], but if the flag was set after `time`, leaves it set and returns
    /// `false`.
    pub fn take_if_set_by(&self, time: Nanos) -> bool {
        self.0.load(Ordering::Relaxed) <= time.0 && self.take()
    }
}
