//! Where a thread's time went: the results of `--why`, and the breakdown of a request.

use std::{net::SocketAddr, sync::Arc};

use super::{CallSite, CommandLine, Nanos, Relation, Stack, Task, Tid, Waker};

/// One thread's time, or the sum over several.
#[derive(Clone, Debug, Default)]
pub struct TimeAccount {
    pub wall: Nanos,
    pub blocked: Nanos,
    pub runnable: Nanos,
    /// The causes, largest first. They add up to `wall`.
    pub items: Vec<AccountedCause>,
    pub occupation: Occupation,
    /// The longest single wait for a CPU.
    pub longest_runnable: Nanos,
    /// For an event loop: its longest time without polling, and what it mostly did in that time.
    pub stall: Option<(Nanos, Meanwhile)>,
    /// The last command line of the thread's process.
    pub command: Option<CommandLine>,
}

#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub enum Occupation {
    #[default]
    Busy,
    /// The thread did almost nothing but wait, mostly for this reason. It may be idle or stuck.
    Waiting(Reason),
    /// The thread did almost nothing but wait for new work.
    Idle,
}

#[derive(Clone, Debug)]
pub struct AccountedCause {
    pub reason: Reason,
    pub time: Nanos,
    /// The number of syscalls, faults or waits.
    pub count: u64,
    /// Who ended the waits, each with the time that it accounts for, largest first.
    pub wakers: Vec<(Waker, Nanos)>,
    /// Chains of waits, each with its time, largest first. A chain begins with the thread that was
    /// waited for, then the thread that this one was waiting for, and so on.
    pub chains: Vec<(Vec<ChainLink>, Nanos)>,
    pub sites: Vec<(CallSite, Nanos)>,
    /// In a sum over several threads, the time of each thread.
    pub threads: Vec<(Task, Nanos)>,
    /// How `time` divides among the purposes, indexed by [`WaitPurpose`].
    pub purposes: [Nanos; 4],
    /// For a wait on a futex, the name of the variable that holds the futex.
    pub symbol: Option<Arc<str>>,
}

/// Why a thread spent some time, as far as rtrace can tell.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum WaitPurpose {
    /// The time was part of work that the thread had begun. All time on a CPU counts as this.
    CurrentWork,
    /// The wait may have been for new work, or may have delayed work.
    Unknown,
    /// The wait looks like the housekeeping of a runtime or a supervisor.
    Background,
    /// The thread was idle, and waiting for work to arrive.
    NewWork,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ChainLink {
    pub relation: Relation,
    pub task: Task,
    /// The thread's command line, if it is in another process than the first waiter.
    pub command: Option<CommandLine>,
    /// What the thread did while it was waited for. `None` if that is not known.
    pub meanwhile: Option<Meanwhile>,
}

/// What a thread did for most of some period, and where in its code.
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

/// A cycle of threads. Each waits for the next, and the last for the first. The [`Relation`] says
/// what the next thread is to this one.
pub type Deadlock = Vec<(StuckThread, Relation)>;

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Reason {
    pub activity: ThreadActivity,
    /// The syscall that the thread was in, if any.
    pub call: Option<&'static str>,
    pub object: WaitObject,
}

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum ThreadActivity {
    User,
    /// On the CPU in a syscall or, if the reason has no syscall, in minor faults.
    Kernel,
    Runnable,
    /// In a major fault, whether on the CPU or blocked.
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
    /// Several objects, which are too many or too small to name.
    Several,
}

/// The summary of all threads that `--why` prints, sized to fit on one screen.
#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    pub elapsed: Nanos,
    pub deadlocks: Vec<Deadlock>,
    /// The sum over the threads, without their waits for new work or for children.
    pub busy: TimeAccount,
    pub busy_threads: usize,
    /// The busy threads that matter most.
    pub leaders: Vec<(Task, TimeAccount)>,
    pub idle: TimeAccount,
    pub idle_threads: usize,
    /// Some of the threads that may be idle or stuck, starting with those that are still alive.
    pub waiting: Vec<(Task, Reason)>,
    pub waiting_threads: usize,
    /// Some of the threads that never returned from a futex wait, and are in no known deadlock.
    pub stuck: Vec<StuckThread>,
    pub longest_runnable: Option<(Task, Nanos)>,
    pub longest_stall: Option<(Task, Nanos, Meanwhile)>,
    /// The number of lost events, whose time is attributed wrongly.
    pub lost: u64,
    /// The number of threads whose account is missing or incomplete.
    pub unfollowed: u64,
    /// The recording is truncated, so each account ends at its thread's last event.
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

    /// The chain that accounts for the most time. If nothing is known of what its first thread did,
    /// a chain through the same process for which that is known is preferred.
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
