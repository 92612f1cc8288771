//! Where a thread's time went: the answer of `--why`.

use std::{net::SocketAddr, sync::Arc};

use super::{CallSite, CommandLine, Nanos, Relation, Stack, Task, Tid, Waker};

/// One thread's time, or the sum over several.
#[derive(Clone, Debug, Default)]
pub struct TimeAccount {
    pub wall: Nanos,
    pub blocked: Nanos,
    pub runnable: Nanos,
    /// The largest first. They add up to `wall`.
    pub items: Vec<AccountedCause>,
    pub occupation: Occupation,
    /// Its longest wait for a CPU.
    pub longest_runnable: Nanos,
    /// If it runs an event loop: the longest that it went without polling, and mostly in what.
    pub stall: Option<(Nanos, Meanwhile)>,
    /// What its process ran last.
    pub command: Option<CommandLine>,
}

#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub enum Occupation {
    #[default]
    Busy,
    /// It did next to nothing but wait, mostly for this reason, and may be idle or stuck.
    Waiting(Reason),
    /// It did next to nothing but wait in calls that are there to wait for work.
    Idle,
}

#[derive(Clone, Debug)]
pub struct AccountedCause {
    pub reason: Reason,
    pub time: Nanos,
    /// How many calls, faults or waits.
    pub count: u64,
    /// Who ended the waits, with the time that each accounts for; the largest first.
    pub wakers: Vec<(Waker, Nanos)>,
    /// Likewise whom it waited for, whom that one waited for meanwhile, and so on.
    pub chains: Vec<(Vec<ChainLink>, Nanos)>,
    pub sites: Vec<(CallSite, Nanos)>,
    /// In a sum over threads.
    pub threads: Vec<(Task, Nanos)>,
    /// The parts of `time`, by [`WaitPurpose`].
    pub purposes: [Nanos; 4],
    /// The variable that holds its futex.
    pub symbol: Option<Arc<str>>,
}

/// What time was for, as far as can be told.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum WaitPurpose {
    /// Work that the thread had in hand. All time on a CPU is.
    CurrentWork,
    Unknown,
    /// It has the pattern of a runtime's or a supervisor's housekeeping.
    Background,
    NewWork,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ChainLink {
    pub relation: Relation,
    pub task: Task,
    /// What it runs, if it is another process.
    pub command: Option<CommandLine>,
    /// `None` if it was not seen.
    pub meanwhile: Option<Meanwhile>,
}

/// What a thread did for most of some time.
#[derive(Clone, Debug, PartialEq)]
pub struct Meanwhile {
    pub reason: Reason,
    pub site: Option<CallSite>,
}

/// A thread in a wait that never ended.
#[derive(Clone, Debug)]
pub struct StuckThread {
    pub task: Task,
    pub reason: Reason,
    pub symbol: Option<Arc<str>>,
    pub stack: Option<Stack>,
}

/// Each waits for the next, which is this to it; and the last for the first.
pub type Deadlock = Vec<(StuckThread, Relation)>;

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Reason {
    pub activity: ThreadActivity,
    /// The syscall, if it was in one.
    pub call: Option<&'static str>,
    pub object: WaitObject,
}

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum ThreadActivity {
    User,
    /// On the CPU in a syscall, or else in minor faults.
    Kernel,
    Runnable,
    /// On the CPU or blocked.
    MajorFault,
    Blocked,
    Stopped,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum WaitObject {
    None,
    /// The bytes of an [`OpenFile`](super::OpenFile).
    File(Box<[u8]>),
    Path(Box<[u8]>),
    /// A futex that is used as a mutex.
    Lock(u64),
    Futex(u64),
    /// A child that was waited for, or a thread that was joined.
    Child(Option<Tid>),
    /// Several connections to this address.
    Service(SocketAddr),
    /// Too many to name, or each too small.
    Several,
}

/// What fits on a screen.
#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    pub elapsed: Nanos,
    pub deadlocks: Vec<Deadlock>,
    /// The sum over the threads, without their waits for work or for children.
    pub busy: TimeAccount,
    pub busy_threads: usize,
    /// The busy threads that matter most.
    pub leaders: Vec<(Task, TimeAccount)>,
    pub idle: TimeAccount,
    pub idle_threads: usize,
    /// Some of the threads that may be idle or stuck; first those that never ended.
    pub waiting: Vec<(Task, Reason)>,
    pub waiting_threads: usize,
    /// Some that never came out of a wait for a lock whose holder is not known.
    pub stuck: Vec<StuckThread>,
    pub longest_runnable: Option<(Task, Nanos)>,
    pub longest_stall: Option<(Task, Nanos, Meanwhile)>,
    /// Events whose time is in the wrong place.
    pub lost: u64,
    /// Threads that have no account, or only a part of one.
    pub unfollowed: u64,
    /// The file is cut off, so each account ends with its thread's last event.
    pub is_cut_off: bool,
}

impl TimeAccount {
    pub fn cpu(&self) -> Nanos {
        self.wall - self.blocked - self.runnable
    }

    pub fn time_of(&self, activity: ThreadActivity) -> Nanos {
        let items = self
            .items
            .iter()
            .filter(|item| item.reason.activity == activity);
        items.fold(Nanos(0), |sum, item| sum + item.time)
    }
}

impl AccountedCause {
    pub fn new(reason: Reason, time: Nanos, count: u64, purpose: WaitPurpose) -> Self {
        let mut purposes = [Nanos(0); 4];
        purposes[purpose as usize] = time;
        Self {
            reason,
            time,
            count,
            wakers: Vec::new(),
            chains: Vec::new(),
            sites: Vec::new(),
            threads: Vec::new(),
            purposes,
            symbol: None,
        }
    }

    pub fn time_for(&self, purpose: WaitPurpose) -> Nanos {
        self.purposes[purpose as usize]
    }

    /// The one that holds most of its time; or, if that ends at a process that was not seen, one that
    /// goes further through the same process.
    pub fn chain(&self) -> &[ChainLink] {
        let mut chains = self.chains.iter().map(|(chain, _)| &chain[..]);
        let largest = chains.clone().next().unwrap_or_default();
        let is_fuller = |chain: &&[ChainLink]| match (chain.first(), largest.first()) {
            (Some(link), Some(first)) => {
                link.task.pid == first.task.pid && link.meanwhile.is_some()
            }
            _ => false,
        };
        chains.find(is_fuller).unwrap_or(largest)
    }
}

impl Reason {
    pub fn plain(activity: ThreadActivity) -> Self {
        Self {
            activity,
            call: None,
            object: WaitObject::None,
        }
    }
}

impl ThreadActivity {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Kernel => "kernel",
            Self::Runnable => "runq",
            Self::MajorFault => "major_fault",
            Self::Blocked => "blocked",
            Self::Stopped => "stopped",
        }
    }
}
