//! The tasks that a language runtime schedules on its threads, such as goroutines.

use serde_derive::{Deserialize, Serialize};

use super::Nanos;

/// A runtime that schedules tasks. Recordings store its name, which must not change.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskRuntime {
    Go,
    Asyncio,
}

impl TaskRuntime {
    pub const ALL: [Self; 2] = [Self::Go, Self::Asyncio];

    /// The runtime's name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Go => "go",
            Self::Asyncio => "asyncio",
        }
    }

    /// What the runtime's users call one of its tasks.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Go => "goroutine",
            Self::Asyncio => "asyncio task",
        }
    }
}

/// The tasks of one process that were waiting with one stack. The event has that stack, and the
/// time at which the process or the trace ended.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct ParkedTasks {
    pub runtime: TaskRuntime,
    pub count: u64,
    /// How long before that end the tasks were read.
    pub age_ns: u64,
    /// The process ended before the trace did.
    pub has_exited: bool,
}

impl ParkedTasks {
    pub fn age(&self) -> Nanos {
        Nanos(self.age_ns)
    }
}
