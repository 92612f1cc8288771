//! The kinds of event. An event borrows from its record, and lasts only while a sink looks at it.

use super::{
    Abi, Call, Errno, Nanos, OpenFile, Pid, Stack, Summary, Task, Tid, TimeAccount, Uring, Values,
    Verdict,
};

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// The same as `ended` for an instant, or if the start was not seen.
    pub began: Nanos,
    pub ended: Nanos,
    /// What the wall clock read at `began`, since 1970.
    pub wall: Nanos,
    pub task: Option<&'a Task>,
    pub kind: Kind<'a>,
    pub stack: Option<&'a Stack>,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind<'a> {
    Syscall(&'a Syscall<'a>),
    /// A call in progress. Its `Syscall` follows.
    Blocked(&'a Syscall<'a>),
    Signal(&'a Signal<'a>),
    Fork {
        pid: Pid,
        tid: Tid,
    },
    /// `former` is the thread's id before it took over its leader's.
    Exec {
        path: &'a [u8],
        former: Option<Tid>,
    },
    Exit(Exit),
    Wait(&'a Wait),
    Fault(&'a Fault<'a>),
    Sample(Sample<'a>),
    Uring(Uring),
    Lost(Lost),
    /// The task exists, though it may do nothing that is traced. Only `--why` takes these.
    Present,
    /// Calls that the kernel has counted. Only a summary takes these.
    Tallied(Tallied),
    /// The end of a period of a summary.
    Interval,
    Summary(&'a Summary),
    /// From `--why`: one for each thread, and then the verdict.
    Account(&'a TimeAccount),
    Verdict(&'a Verdict),
}

#[derive(Clone, Copy, Debug)]
pub struct Syscall<'a> {
    pub call: Call<'a>,
    /// Its arguments, undecoded. Those that it does not take are 0.
    pub registers: &'a [u64; 6],
    /// Unknown if the entry was not seen.
    pub took: Option<Nanos>,
    pub outcome: CallOutcome,
    /// Where the program made it.
    pub ip: Option<u64>,
    pub spent: CallTime,
    /// A [`Kind::Tallied`] counts it.
    pub is_tallied: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum CallOutcome {
    Succeeded,
    Failed,
    /// It is in progress, or the task ended in it.
    Unfinished,
    /// The trace ended first.
    Detached,
}

/// Each part is known only if it was traced.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallTime {
    /// Blocked, and waiting for a CPU.
    pub off_cpu: Option<(Nanos, Nanos)>,
    pub minor_faults: Option<u32>,
    pub major_faults: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Signal<'a> {
    pub number: u32,
    /// Its `siginfo_t`, if the kernel had one.
    pub info: Option<Values<'a>>,
    /// `Some(None)` if there is one, but its id here is not known.
    pub sender: Option<Option<Pid>>,
    /// The kernel discarded it.
    pub is_ignored: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Exit {
    /// As `wait` gives it.
    pub status: std::process::ExitStatus,
    /// The thread whose exec takes over this one's id.
    pub successor: Option<Tid>,
    pub ends_process: bool,
}

/// A spell off the CPU.
#[derive(Clone, Debug)]
pub struct Wait {
    pub state: TaskState,
    pub blocked: Nanos,
    /// Unknown if the wake-up was not seen; `blocked` is then the whole spell.
    pub runnable: Option<Nanos>,
    pub waker: Option<Waker>,
    /// It began before the trace, or ended after it.
    pub is_cut: bool,
    /// The trace ended during it.
    pub is_unfinished: bool,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum TaskState {
    Preempted,
    Sleeping,
    Uninterruptible,
    Stopped,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Waker {
    /// Its ids are 0 if it is outside our pid namespace.
    Task(Task),
    Interrupt,
    SoftInterrupt,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault<'a> {
    pub address: u64,
    pub ip: u64,
    pub is_major: bool,
    pub took: Option<Nanos>,
    /// What it hit, and how far in. Unknown if another thread was changing the address space.
    pub mapping: Option<(Mapping<'a>, u64)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Mapping<'a> {
    File(OpenFile<'a>),
    /// As `/proc/PID/maps` has it, such as `[heap]`; or `[anon]`.
    Named(&'a [u8]),
}

#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    pub event: &'a str,
    pub ip: u64,
    pub period: u64,
    pub cpu: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Lost {
    /// The JSON type of what was lost.
    pub kind: &'static str,
    pub count: u64,
    pub cause: LossCause,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum LossCause {
    Full,
    /// The count is an upper bound.
    Skipped,
    Interrupted,
    RateLimit,
}

/// Calls of one kind, with one result, and of about one length.
#[derive(Clone, Copy, Debug)]
pub struct Tallied {
    pub abi: Abi,
    pub number: u32,
    pub errno: Option<Errno>,
    pub bucket: u16,
    pub calls: u64,
    pub total: Nanos,
    pub longest: Nanos,
}

impl<'a> Event<'a> {
    /// An instant that is about no task.
    pub fn about_the_trace(time: Nanos, wall: Nanos, kind: Kind<'a>) -> Self {
        Self {
            began: time,
            ended: time,
            wall,
            task: None,
            kind,
            stack: None,
        }
    }
}

impl Kind<'_> {
    /// The `type` of its line, if it is something that a task did, and no report on such things.
    #[inline]
    pub fn json_type(&self) -> Option<&'static str> {
        Some(match self {
            Self::Syscall(_) => "syscall",
            Self::Blocked(_) => "blocked",
            Self::Signal(_) => "signal",
            Self::Fork { .. } => "fork",
            Self::Exec { .. } => "exec",
            Self::Exit(_) => "exit",
            Self::Wait(_) => "sched",
            Self::Fault(_) => "fault",
            Self::Sample(_) => "sample",
            Self::Uring(_) => "uring",
            _ => return None,
        })
    }
}

impl Syscall<'_> {
    /// On the CPU, blocked, and waiting for a CPU.
    pub fn account(&self) -> Option<[Nanos; 3]> {
        let (blocked, runnable) = self.spent.off_cpu?;
        Some([self.took? - blocked - runnable, blocked, runnable])
    }
}

impl Mapping<'_> {
    /// Appends its path or name, unescaped.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::File(file) => file.write_path(out),
            Self::Named(name) => out.extend_from_slice(name),
        }
    }
}

impl Waker {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Task(_) => "task",
            Self::Interrupt => "interrupt",
            Self::SoftInterrupt => "softirq",
        }
    }
}

impl TaskState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Preempted => "preempted",
            Self::Sleeping => "sleeping",
            Self::Uninterruptible => "uninterruptible",
            Self::Stopped => "stopped",
        }
    }
}

impl LossCause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Skipped => "skipped",
            Self::Interrupted => "interrupted",
            Self::RateLimit => "rate_limit",
        }
    }
}
