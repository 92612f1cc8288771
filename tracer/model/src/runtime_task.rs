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

    /// What comes before the number in the name of a task that the program has not named.
    pub fn default_name(self) -> Option<&'static str> {
        match self {
            Self::Go => None,
            Self::Asyncio => Some("Task-"),
        }
    }

    /// Whether a task knows the task that created it. Otherwise it may know one that awaits it.
    fn records_creator(self) -> bool {
        match self {
            Self::Go => true,
            Self::Asyncio => false,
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

/// One task that was waiting, and not merely ready to run. The event has its stack, and the time at
/// which it was read. The name that the program gave it is left out, since that may be private.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct SuspendedTask {
    pub runtime: TaskRuntime,
    /// As in [`TaskLabel`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
    /// See [`Self::started_by`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creator: Option<u64>,
}

impl SuspendedTask {
    /// The label that the task has in the events that it runs, but without a name.
    pub fn label(&self) -> Option<TaskLabel> {
        let (id, address) = (self.id.unwrap_or(0), self.address.unwrap_or(0));
        TaskLabel::new(self.runtime, id, address, None)
    }

    /// The id of the goroutine that created this one, from Go 1.21.
    pub fn started_by(&self) -> Option<u64> {
        self.creator
    }
}

/// The task that a thread was running when an event began.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct RuntimeTask {
    pub runtime: TaskRuntime,
    pub own: TaskLabel,
    /// The task that started or awaits this one, whichever the runtime records.
    pub related: Option<TaskLabel>,
}

impl RuntimeTask {
    /// The task that created this one.
    pub fn started_by(&self) -> Option<&TaskLabel> {
        self.related
            .as_ref()
            .filter(|_| self.runtime.records_creator())
    }

    /// A task that is waiting for this one to finish. It need not have created it.
    pub fn awaited_by(&self) -> Option<&TaskLabel> {
        self.related
            .as_ref()
            .filter(|_| !self.runtime.records_creator())
    }
}

/// What tells a task from the others of its process. It has an id or an address, or both.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct TaskLabel {
    /// The runtime's own number, which the process never uses again. A task that the program has
    /// named has lost its number.
    pub id: Option<u64>,
    /// Unique only among the tasks that are alive at one time.
    pub address: Option<u64>,
    /// A name that the program chose.
    pub name: Option<TaskName>,
}

impl TaskLabel {
    /// `number` and `address` are 0 if unknown. A default name is replaced by the number in it.
    pub fn new(
        runtime: TaskRuntime,
        number: u64,
        address: u64,
        name: Option<TaskName>,
    ) -> Option<Self> {
        let in_name = || {
            let text = str::from_utf8(name.as_ref()?.bytes()).ok()?;
            let digits = text.strip_prefix(runtime.default_name()?)?;
            let is_plain = digits.starts_with(|it| matches!(it, '1'..='9'));
            digits.parse().ok().filter(|_| is_plain)
        };
        let id = Some(number).filter(|&it| it != 0).or_else(in_name);
        let id = id.filter(|&it| i64::try_from(it).is_ok());
        let address = Some(address).filter(|&it| it != 0);
        let name = name.filter(|_| id.is_none());
        id.or(address).map(|_| Self { id, address, name })
    }
}

/// The start of a task's name. It comes from the traced program, and must be escaped.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct TaskName {
    start: [u8; Self::ROOM],
    len: u16,
}

impl TaskName {
    const ROOM: usize = 8 * rtrace_ebpf::runtimes::tasks::NAME_WORDS;

    /// `bytes` begins with the name, whose whole length is `len`. `None` if the name is empty, or is
    /// not ASCII.
    pub fn new(bytes: &[u8], len: usize) -> Option<Self> {
        let (kept, mut start) = (bytes.get(..len.min(Self::ROOM))?, [0; Self::ROOM]);
        start[..kept.len()].copy_from_slice(kept);
        let len = len.try_into().unwrap_or(u16::MAX);
        (len != 0 && kept.is_ascii()).then_some(Self { start, len })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.start[..usize::from(self.len).min(Self::ROOM)]
    }

    pub fn is_cut(&self) -> bool {
        usize::from(self.len) > Self::ROOM
    }
}
