//! The kinds of event. An event borrows from its record, so a sink must copy whatever it keeps.
//!
//! docs/adding-an-event.md lists what a new kind needs.

mod exit;
mod fact;
mod fault;
mod function;
mod owned;
mod plaintext;
mod probe;
mod request;
mod sample;
mod signal;
mod syscall;
mod uring;
mod vm_exit;
mod wait;

use std::sync::{Arc, Mutex, PoisonError};

use rtrace_ebpf::record::{self, cause, kind};

pub use self::{
    exit::*, fact::*, fault::*, function::*, owned::*, plaintext::*, probe::*, request::*,
    sample::*, signal::*, syscall::*, uring::*, vm_exit::*, wait::*,
};
use super::{Errno, Fd, Nanos, Pid, Record, RuntimeTask, Stack, Task, Tid};

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// The start time. Equal to `ended` if the event has no duration, or its start was not seen.
    pub began: Nanos,
    pub ended: Nanos,
    /// The wall-clock time at `began`, since the Unix epoch.
    pub wall: Nanos,
    pub task: Option<&'a Task>,
    pub kind: Kind<'a>,
    pub stack: Option<&'a Stack>,
    /// For a syscall, a wait or a sample: the task that the thread's runtime was running.
    pub runtime_task: Option<&'a RuntimeTask>,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind<'a> {
    Syscall(&'a Syscall<'a>),
    /// A syscall that is still in progress. A [`Kind::Syscall`] follows when it ends.
    Blocked(&'a Syscall<'a>),
    Signal(&'a Signal<'a>),
    Fork {
        pid: Pid,
        tid: Tid,
    },
    /// If a thread other than the leader calls exec, it takes the leader's id. `former` is then its
    /// old id.
    Exec {
        path: &'a [u8],
        former: Option<Tid>,
    },
    Exit(Exit),
    Wait(&'a Wait),
    Fault(&'a Fault<'a>),
    Sample(Sample<'a>),
    Uring(Uring),
    Probe(&'a Probe),
    Function(&'a Function),
    Heap(HeapChange),
    Request(&'a PairedRequest),
    VmExit(VmExit<'a>),
    Lost(Lost),
    /// Input for an analysis. It is delivered in order with the events, but is not printed as one.
    Fact(Fact<'a>),
}

macro_rules! event_types {
    ($($(#[$doc:meta])* $variant:ident: $name:literal, $record:ident;)*) => {
        /// The types of event that can be recorded, and whose losses are counted.
        #[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
        pub enum EventType {
            $($(#[$doc])* $variant,)*
        }

        impl EventType {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The value of `type` in this event's JSON lines.
            #[inline]
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The event type for a record kind, or `None` if such records are not events.
            #[inline]
            pub fn of_record(kind: u16) -> Option<Self> {
                match kind {
                    $(kind::$record => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

// Each row has the variant, its name in JSON, and its record kind.
event_types! {
    Syscall: "syscall", CALL;
    Blocked: "blocked", BLOCKED;
    Signal: "signal", SIGNAL;
    Fork: "fork", FORK;
    Exec: "exec", EXEC;
    Exit: "exit", EXIT;
    Wait: "sched", WAIT;
    Fault: "fault", FAULT;
    Sample: "sample", SAMPLE;
    Uring: "uring", URING;
    Probe: "probe", PROBE;
    Function: "function", FUNCTION;
    Heap: "heap", HEAP;
    Request: "request", REQUEST;
    VmExit: "vm_exit", VM_EXIT;
    /// Used only for losses: the calls of a TLS library are facts.
    Plaintext: "plaintext", PLAINTEXT;
    /// Used only for losses: rtrace failed to follow a whole task.
    Task: "task", TASK;
}

impl EventType {
    /// Whether events of this type have a duration, so that `--duration` applies to them.
    pub fn has_duration(self) -> bool {
        match self {
            Self::Syscall
            | Self::Blocked
            | Self::Wait
            | Self::Fault
            | Self::Uring
            | Self::Request
            | Self::VmExit
            | Self::Function => true,
            Self::Signal
            | Self::Fork
            | Self::Exec
            | Self::Exit
            | Self::Sample
            | Self::Probe
            | Self::Heap
            | Self::Plaintext
            | Self::Task => false,
        }
    }
}

/// The fields that filters and triggers test in an event that can succeed or fail.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub outcome: CallOutcome,
    pub errno: Option<Errno>,
    /// The file descriptor of an io_uring operation. `None` for a syscall, which may use several:
    /// see [`Call::descriptors`](crate::Call::descriptors).
    pub fd: Option<Fd>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Lost {
    pub kind: EventType,
    pub count: u64,
    pub cause: LossCause,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum LossCause {
    /// A ring buffer was full, or the kernel had no memory.
    Full,
    /// The kernel skipped an eBPF program, without saying for which task. The count is an upper
    /// bound.
    Skipped,
    /// The trace was told to end before the events were printed.
    Interrupted,
    /// The events exceeded `--rate-limit`.
    RateLimit,
    /// The kernel throttled sampling to stay within its rate limit. The count is an estimate.
    Throttled,
    /// The kernel removed a task's perf events, as it does at a set-uid exec.
    Unfollowed,
    /// Requests could not be matched with their replies.
    Unpaired,
    /// The file being read is truncated or damaged. Only [`Lost::CUT_OFF`] has this cause.
    CutOff,
    /// A process ran code before its probes were in place. The number of events is unknown.
    Unprobed,
    /// Bytes on a socket were not copied, and may have held requests. Their number is unknown.
    Uncopied,
    /// The requests on a connection could not be told apart. Their number is unknown.
    Unparsed,
    /// Requests may have gone through io_uring, where their bytes are not seen.
    Uring,
    /// ptrace could not read a process's memory, which decides whether its calls are shown.
    Unreadable,
    /// Tracepoint hits were lost, and an unknown number of them were halves of VM exits.
    Unmatched,
}

impl Lost {
    /// A gap in the events of `kind`, whose size is unknown.
    pub const fn gap(kind: EventType, cause: LossCause) -> Self {
        Self {
            kind,
            count: 0,
            cause,
        }
    }

    /// The loss of the rest of a truncated file, including any calls in progress where it ends. The
    /// number of events is unknown.
    pub const CUT_OFF: Self = Self::gap(EventType::Task, LossCause::CutOff);

    /// The loss that a record reports, if it is a `LOST` record.
    #[inline]
    pub fn of_record(record: &Record<'_>) -> Option<Self> {
        if record.header.kind != kind::LOST {
            return None;
        }
        let (record::Lost { count }, _) = record.split()?;
        let kind = EventType::of_record(record.header.code as u16).unwrap_or(EventType::Task);
        let cause = match record.header.flags {
            cause::SKIPPED => LossCause::Skipped,
            cause::INTERRUPTED => LossCause::Interrupted,
            cause::THROTTLED => LossCause::Throttled,
            cause::UNFOLLOWED => LossCause::Unfollowed,
            cause::UNPROBED => return Some(Self::gap(kind, LossCause::Unprobed)),
            cause::UNREADABLE => return Some(Self::gap(kind, LossCause::Unreadable)),
            cause::UNMATCHED => return Some(Self::gap(kind, LossCause::Unmatched)),
            _ => LossCause::Full,
        };
        Some(Self { kind, count, cause })
    }
}

impl<'a> Event<'a> {
    /// Creates an event with no task and no duration.
    pub fn about_the_trace(time: Nanos, wall: Nanos, kind: Kind<'a>) -> Self {
        Self {
            began: time,
            ended: time,
            wall,
            task: None,
            kind,
            stack: None,
            runtime_task: None,
        }
    }
}

impl Kind<'_> {
    /// The event's type, or `None` for a loss or a fact.
    #[inline]
    pub fn event_type(&self) -> Option<EventType> {
        Some(match self {
            Self::Syscall(_) => EventType::Syscall,
            Self::Blocked(_) => EventType::Blocked,
            Self::Signal(_) => EventType::Signal,
            Self::Fork { .. } => EventType::Fork,
            Self::Exec { .. } => EventType::Exec,
            Self::Exit(_) => EventType::Exit,
            Self::Wait(_) => EventType::Wait,
            Self::Fault(_) => EventType::Fault,
            Self::Sample(_) => EventType::Sample,
            Self::Uring(_) => EventType::Uring,
            Self::Probe(_) => EventType::Probe,
            Self::Function(_) => EventType::Function,
            Self::Heap(_) => EventType::Heap,
            Self::Request(_) => EventType::Request,
            Self::VmExit(_) => EventType::VmExit,
            Self::Lost(_) | Self::Fact(_) => return None,
        })
    }

    /// The outcome of a syscall, an io_uring operation or a request. `None` for other kinds.
    pub fn operation(&self) -> Option<Operation> {
        match self {
            Self::Syscall(syscall) | Self::Blocked(syscall) => Some(Operation {
                outcome: syscall.outcome,
                errno: syscall.call.errno(),
                fd: None,
            }),
            Self::Uring(operation) => Some(Operation {
                outcome: operation.outcome(),
                errno: operation.errno(),
                fd: operation.descriptor().filter(|_| !operation.is_fixed_file),
            }),
            Self::Request(request) => Some(Operation {
                outcome: request.outcome(),
                errno: None,
                fd: None,
            }),
            Self::Signal(_)
            | Self::Fork { .. }
            | Self::Exec { .. }
            | Self::Exit(_)
            | Self::Wait(_)
            | Self::Fault(_)
            | Self::Sample(_)
            | Self::Probe(_)
            | Self::Function(_)
            | Self::Heap(_)
            | Self::VmExit(_)
            | Self::Lost(_)
            | Self::Fact(_) => None,
        }
    }
}

/// Totals of lost events, one for each combination of type and cause.
#[derive(Clone, Debug, Default)]
pub struct LossSums(pub Vec<Lost>);

impl LossSums {
    pub fn add(&mut self, lost: Lost) {
        let is_alike = |sum: &&mut Lost| (sum.kind, sum.cause) == (lost.kind, lost.cause);
        match self.0.iter_mut().find(is_alike) {
            Some(sum) => sum.count = sum.count.saturating_add(lost.count),
            None => self.0.push(lost),
        }
    }
}

/// The losses of a whole run, to which stages on any thread add. Clones share the totals.
#[derive(Clone, Debug, Default)]
pub struct RunLosses(Arc<Mutex<LossSums>>);

impl RunLosses {
    pub fn add(&self, lost: Lost) {
        let mut sums = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        sums.add(lost);
    }

    pub fn totals(&self) -> Vec<Lost> {
        let sums = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        sums.0.clone()
    }
}

impl LossCause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Skipped => "skipped",
            Self::Interrupted => "interrupted",
            Self::RateLimit => "rate_limit",
            Self::Throttled => "throttled",
            Self::Unfollowed => "unfollowed",
            Self::Unpaired => "unpaired",
            Self::CutOff => "cut_off",
            Self::Unprobed => "unprobed",
            Self::Uncopied => "uncopied",
            Self::Unparsed => "unparsed",
            Self::Unreadable => "unreadable",
            Self::Unmatched => "unmatched",
            Self::Uring => "uring",
        }
    }

    /// Whether nobody knows how many events such a loss covers. Its `count` is then 0.
    pub fn has_unknown_count(self) -> bool {
        matches!(
            self,
            Self::CutOff
                | Self::Unprobed
                | Self::Unreadable
                | Self::Unmatched
                | Self::Uncopied
                | Self::Unparsed
                | Self::Uring
        )
    }

    /// Whether such a loss arrives as a record. The others arise after decoding.
    pub fn is_in_records(self) -> bool {
        match self {
            Self::Full
            | Self::Skipped
            | Self::Interrupted
            | Self::Throttled
            | Self::Unfollowed
            | Self::Unprobed
            | Self::Unreadable
            | Self::Unmatched => true,
            Self::RateLimit
            | Self::Unpaired
            | Self::CutOff
            | Self::Uncopied
            | Self::Unparsed
            | Self::Uring => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Losses would not be counted for a kind that is missing from `kind::EVENTS`.
    #[test]
    fn every_recorded_type_is_in_the_kernels_table_of_events() {
        let types = kind::EVENTS.iter().map(|it| EventType::of_record(*it));
        let mut types = Vec::from_iter(types.map(Option::unwrap));
        // Requests are paired from syscalls, and have no record.
        types.push(EventType::Request);
        assert_eq!(types.len(), EventType::ALL.len());
        assert!(EventType::ALL.iter().all(|it| types.contains(it)));
    }
}
