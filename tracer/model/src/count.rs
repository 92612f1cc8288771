//! What a counter came to over some stretch of time.

use std::fmt;

use super::{Nanos, Task};

#[derive(Clone, Debug, PartialEq)]
pub struct Count {
    /// The event that was really counted, such as `cycles:u` when the kernel could not be watched.
    pub event: String,
    /// If each thread is counted apart.
    pub thread: Option<Task>,
    pub unit: CountUnit,
    pub outcome: Result<Measured, Uncounted>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CountUnit {
    Events,
    Nanoseconds,
    /// The value times `scale` is in a unit that the PMU names, such as joules.
    Named {
        name: String,
        scale: f64,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Measured {
    /// Scaled up to the whole of `enabled`, if the event had a counter for only part of it.
    pub value: u64,
    pub enabled: Nanos,
    pub running: Nanos,
    /// Whether it comes from the command's resource usage, for want of a counter.
    pub from_usage: bool,
}

impl Measured {
    pub fn is_scaled(&self) -> bool {
        self.running < self.enabled
    }

    /// For how much of the time the event had a counter.
    pub fn percent_running(&self) -> f64 {
        if self.is_scaled() {
            100.0 * self.running.0 as f64 / self.enabled.0 as f64
        } else {
            100.0
        }
    }
}

/// Why there is no number. It stands wherever a zero would be false.
#[derive(Clone, Debug, PartialEq)]
pub struct Uncounted {
    pub reason: String,
    pub remedy: Option<String>,
    /// Whether the machine lacks the event, so that nothing the user does here would count it.
    pub unsupported: bool,
}

impl Uncounted {
    pub fn new(reason: &str, remedy: &str) -> Self {
        Self {
            reason: reason.into(),
            remedy: Some(remedy.into()),
            unsupported: false,
        }
    }
}

impl fmt::Display for Uncounted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.remedy {
            Some(remedy) => write!(formatter, "{}; try: {remedy}", self.reason),
            None => formatter.write_str(&self.reason),
        }
    }
}

/// The counts of one run or one interval.
#[derive(Clone, Debug, PartialEq)]
pub struct CountSet {
    pub counts: Vec<Count>,
    pub elapsed: Nanos,
    /// The user and system time of a command that has ended.
    pub cpu: Option<(Nanos, Nanos)>,
}
