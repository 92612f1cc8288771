//! The values of perf counters over a run or an interval.

use std::fmt;

use super::{Nanos, Task};

#[derive(Clone, Debug, PartialEq)]
pub struct Count {
    /// The event that was actually counted, such as `cycles:u` if counting in the kernel was
    /// denied.
    pub event: String,
    /// The counted thread, if each thread is counted separately.
    pub thread: Option<Task>,
    pub unit: CountUnit,
    pub outcome: Result<Measured, Uncounted>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CountUnit {
    Events,
    Nanoseconds,
    /// Multiplying the value by `scale` gives a unit that the PMU names, such as joules.
    Named {
        name: String,
        scale: f64,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Measured {
    /// The count. If the event was multiplexed, this is scaled up to the whole of `enabled`.
    pub value: u64,
    pub enabled: Nanos,
    pub running: Nanos,
    /// Whether the value comes from the command's `rusage`, because no counter was available.
    pub from_usage: bool,
}

impl Measured {
    pub fn is_scaled(&self) -> bool {
        self.running < self.enabled
    }

    /// The percentage of the enabled time during which the event was actually counted.
    pub fn percent_running(&self) -> f64 {
        if self.is_scaled() {
            100.0 * self.running.0 as f64 / self.enabled.0 as f64
        } else {
            100.0
        }
    }
}

/// Why an event has no count. Reported instead of a misleading zero.
#[derive(Clone, Debug, PartialEq)]
pub struct Uncounted {
    pub reason: String,
    pub remedy: Option<String>,
    /// Whether the machine lacks the event, so that no privilege or setting would help.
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
    /// The command's user and system time, once it has exited.
    pub cpu: Option<(Nanos, Nanos)>,
}
