//! Where a thread's time went: the results of `--why`, and the breakdown of a request.

use std::{net::SocketAddr, sync::Arc};

use super::{
    CallSite, CommandLine, Nanos, OpenFile, Relation, RequestName, Stack, Task, Tid, Waker,
};

/// A chain's place in the code is judged against the time of the waits that had a sample, but
/// against at least 1/4 of the cause's time.
const LEAST_SAMPLED: u64 = 4;

/// One thread's time, or the sum over several.
#[derive(Clone, Debug, Default)]
pub struct TimeAccount {
    pub wall: Nanos,
    pub blocked: Nanos,
    pub runnable: Nanos,
    /// The causes, largest first. They add up to `wall`, unless the account is partial.
    pub items: Vec<AccountedCause>,
    /// Nothing is known of the time outside `items`, so `blocked` and `runnable` have no meaning.
    pub is_partial: bool,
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
    /// The thread hardly ran, because it was blocked in the middle of its work.
    Blocked,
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
    /// The request that the thread was serving. For the holder of a row lock, its last statement.
    pub request: Option<Arc<NamedRequest>>,
}

/// A request that a chain refers to.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedRequest {
    pub id: u64,
    pub name: Option<RequestName>,
}

/// What a thread did for most of some period, and where in its code.
#[derive(Clone, Debug, PartialEq)]
pub struct Meanwhile {
    pub reason: Reason,
    pub site: Option<CallSite>,
    /// The thread ran, but the period fell between two samples.
    pub is_unsampled: bool,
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
    Suspect(Suspect),
    /// Whatever a runtime has suspended a task for. The task is on no thread meanwhile.
    Suspension,
}

/// A common cause of delay that belongs to a language's runtime or to a cgroup, and that the kernel
/// shows only as a futex, as user code or as a wait for a CPU.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Suspect {
    /// A garbage collection, or another operation for which a runtime stops its threads.
    Collection,
    /// Python's global interpreter lock.
    InterpreterLock,
    /// The lock of a Java object, which `synchronized` takes.
    Monitor,
    /// A cgroup's quota of CPU time.
    Throttling,
    /// A row that another transaction has locked, in PostgreSQL.
    RowLock,
    /// The kernel's queues, where a connection or its data lies until the program takes it.
    Queue,
}

/// The summary of all threads that `--why` prints, sized to fit on one screen.
#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    pub elapsed: Nanos,
    pub deadlocks: Vec<Deadlock>,
    /// The sum over the threads, without their waits for new work or for children.
    pub busy: TimeAccount,
    pub busy_threads: usize,
    pub blocked_threads: usize,
    /// The busy or blocked threads that matter most.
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
        items.map(|item| item.time).sum()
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

    /// The place in the code where most of the time was spent, if there is one.
    pub fn site(&self) -> Option<&CallSite> {
        CallSite::main_one(&self.sites, self.time)
    }

    /// The chain that holds for most of the time. It ends where the waits begin to differ.
    pub fn chain(&self) -> Vec<ChainLink> {
        let mut agreed = Vec::new();
        let mut rests = Vec::from_iter(self.chains.iter().map(|(it, time)| (&it[..], *time)));
        loop {
            rests = majority(&rests, self.time, |link| Some(link.party()));
            let Some(([link, ..], _)) = rests.first() else {
                return agreed;
            };
            let meanwhile = self.meanwhile(&rests);
            let request = majority(&rests, self.time, |link| Some(link.request.as_ref()?.id));
            agreed.push(ChainLink {
                meanwhile,
                request: request.first().and_then(|it| it.0[0].request.clone()),
                ..link.clone()
            });
            rests.iter_mut().for_each(|(rest, _)| *rest = &rest[1..]);
        }
    }

    /// As much about what the first threads of these chains did as holds for most of the time.
    fn meanwhile(&self, chains: &[TimedChain<'_>]) -> Option<Meanwhile> {
        let first = |alike: Vec<TimedChain<'_>>| alike.first()?.0[0].meanwhile.clone();
        let reason = |link: &ChainLink| Some(link.meanwhile.as_ref()?.reason.clone());
        let call = |link: &ChainLink| reason(link).map(|it| (it.activity, it.call));
        // A thread is at the same place whether it runs there or has been preempted there.
        let place = |link: &ChainLink| {
            let Meanwhile { reason, site, .. } = link.meanwhile.as_ref()?;
            Some((reason.call, site.as_ref().map(CallSite::function)))
        };
        // On a busy machine a thread that computes is often preempted, so that neither running nor
        // waiting for a CPU may have most of the time. If the two together do, the longer counts.
        let computing = || {
            let both = [ThreadActivity::User, ThreadActivity::Runnable];
            let computes = |link: &ChainLink| both.contains(&reason(link)?.activity).then_some(());
            let alike = majority(chains, self.time, computes);
            first(majority(&alike, total(&alike), call))
        };
        let mut doing = first(majority(chains, self.time, call)).or_else(computing)?;
        let exact = first(majority(chains, self.time, reason));
        doing.reason.object = exact.map_or(WaitObject::None, |it| it.reason.object);
        // Waits that are shorter than the time between samples are judged by those that had one.
        let (unsampled, sampled): (Vec<TimedChain<'_>>, Vec<_>) =
            chains.iter().partition(|(links, _)| {
                links[0]
                    .meanwhile
                    .as_ref()
                    .is_some_and(|it| it.is_unsampled)
            });
        let judged = unsampled.iter().fold(self.time, |rest, it| rest - it.1);
        let judged = judged.max(Nanos(self.time.0 / LEAST_SAMPLED));
        doing.site = first(majority(&sampled, judged, place)).and_then(|it| it.site);
        Some(doing)
    }
}

/// The chains whose first links share a key, if they account for most of `whole`.
fn majority<'a, K: PartialEq>(
    chains: &[TimedChain<'a>],
    whole: Nanos,
    key: impl Fn(&ChainLink) -> Option<K>,
) -> Vec<TimedChain<'a>> {
    let keys = Vec::from_iter(chains.iter().map(|(it, _)| it.first().and_then(&key)));
    let alike = |wanted: &Option<K>| {
        let both = chains.iter().zip(&keys).filter(|(_, key)| *key == wanted);
        Vec::from_iter(both.map(|(chain, _)| *chain))
    };
    let is_most = |alike: &Vec<TimedChain<'_>>| total(alike).is_most_of(whole);
    let mut groups = keys.iter().filter(|it| it.is_some()).map(alike);
    groups.find(is_most).unwrap_or_default()
}

fn total(chains: &[TimedChain<'_>]) -> Nanos {
    chains.iter().map(|it| it.1).sum()
}

/// The links of a chain from some point on, with the time for which they hold.
type TimedChain<'a> = (&'a [ChainLink], Nanos);

impl ChainLink {
    /// Links with the same value blame the same thread or process.
    pub fn party(&self) -> (Relation, u32) {
        (self.relation, self.relation.party(&self.task))
    }
}

impl WaitPurpose {
    pub fn may_delay_work(self) -> bool {
        matches!(self, Self::CurrentWork | Self::Unknown)
    }
}

impl WaitObject {
    pub fn file(&self) -> Option<OpenFile<'_>> {
        match self {
            Self::File(bytes) => OpenFile::parse(bytes),
            _ => None,
        }
    }
}

impl Suspect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Collection => "gc",
            Self::InterpreterLock => "gil",
            Self::Monitor => "monitor",
            Self::Throttling => "throttled",
            Self::RowLock => "row_lock",
            Self::Queue => "queue",
        }
    }

    /// Whether this stops a thread wherever it happens to be, so that its stack is not to blame.
    pub fn interrupts(self) -> bool {
        !matches!(self, Self::Monitor | Self::RowLock)
    }
}

impl Meanwhile {
    pub fn new(reason: Reason, site: Option<CallSite>) -> Self {
        Self {
            reason,
            site,
            is_unsampled: false,
        }
    }
}

impl Reason {
    pub fn due_to(activity: ThreadActivity, suspect: Suspect) -> Self {
        Self {
            object: WaitObject::Suspect(suspect),
            ..Self::plain(activity)
        }
    }

    pub fn suspect(&self) -> Option<Suspect> {
        match self.object {
            WaitObject::Suspect(suspect) => Some(suspect),
            _ => None,
        }
    }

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
