//! The work of the inspector's background thread. In each round it follows every wait that is due
//! along its chain of threads.

use std::{
    collections::VecDeque,
    sync::mpsc::{Sender, SyncSender},
    time::{Duration, Instant},
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{row_locks::RowLockInspection, runtime_locks::RuntimeInspection};
use rtrace_kernel::{
    clock,
    inspect::{
        Holders, TcpEnds, ThreadState, identify, look_at, peer_of, serves_many, switches,
        watched_by,
    },
};
use rtrace_model::{Finding, FoundThread, Nanos, Pid, Relation, Tid};
use rtrace_stacks::{runtimes, variable_at};

/// The most waits for locks that one call of `Rounds::glance` inspects.
const LOCKS_IN_GLANCE: usize = 32;
/// A lock may change hands while a thread waits for it, so a wait is inspected again after this
/// long.
const AGAIN: Duration = Duration::from_millis(500);
/// No event shows when a row lock changes hands, so a wait for one is inspected more often.
const ROW_AGAIN: Duration = Duration::from_millis(100);
/// How many untraced threads are watched. Each is watched for `INTEREST` after it was waited for.
const MOST_OUTSIDERS: usize = 32;
const INTEREST: Duration = Duration::from_secs(3);
/// How many clients' sockets one round looks up, and how many may wait for their turn.
const CLIENTS_IN_ROUND: usize = 64;
const MOST_CLIENTS: usize = 4096;
/// A connection has no owner until it is accepted, and the cached scan may be older than that. So it
/// is looked up in up to this many rounds.
const CLIENT_TRIES: u8 = 8;

pub type DatedFinding = (Option<Nanos>, FoundThread, Finding);

/// What the background thread is told about the trace, or asked to inspect.
pub enum InspectionJob {
    Traced(Tid),
    Gone(Tid),
    /// The thread is blocked in a syscall, until `Returned` follows.
    Blocked {
        tid: Tid,
        may_be_on_lock: bool,
    },
    Returned(Tid),
    /// The thread ended a long wait of a traced thread.
    Waker(Tid),
    /// A backend of a database has been woken from a long wait by another.
    Contended(FoundThread),
    Lock(Pid, u64),
    /// List what an epoll instance watches. The sender is dropped once that is done.
    Epoll(Tid, i32, Sender<()>),
    /// Find out whether the thread's process runs tasks of its own. The sender is dropped likewise.
    Runtime(Tid, Sender<()>),
    /// The thread has waited, with a timeout, on the futex at this address, which may belong to an
    /// interpreter lock. The sender, if there is one, is dropped once the lock has been read.
    TimedWait(Pid, Tid, u64, Option<Sender<()>>),
    /// The process has exited, or has called exec.
    Replaced(Pid),
    /// Find the process at the other end of this descriptor, if it is a socket.
    Client(Tid, i32),
    /// A later write to such a descriptor has had no quick reply.
    Unanswered(Pid, i32),
    /// The addresses of the socket with this inode, which is about to be looked up.
    Ends(u64, TcpEnds),
}

pub struct Rounds {
    findings: SyncSender<DatedFinding>,
    holders: Holders,
    runtimes: RuntimeInspection,
    rows: RowLockInspection,
    traced: FxHashSet<Tid>,
    /// The blocked threads, each with the time of its next inspection.
    blocked: FxHashMap<Tid, Instant>,
    /// The blocked threads that may wait for a lock, and have not been inspected in that wait.
    /// A wait for a row stays among them, so that a late round does not miss a change of holder.
    new_at_locks: FxHashSet<Tid>,
    /// The untraced threads that are watched, each with the last time that it was waited for.
    outsiders: FxHashMap<Tid, Instant>,
    /// The untraced threads that have been found to serve many.
    serving_many: FxHashSet<Tid>,
    /// The sockets to look up, each with a thread that has it and the number of tries so far.
    clients: VecDeque<(Tid, i32, u8)>,
    /// Threads whose futex has been named. `deadlocked` has those in a deadlock that was reported.
    named: FxHashSet<Tid>,
    deadlocked: FxHashSet<Tid>,
}

impl Rounds {
    pub fn new(findings: SyncSender<DatedFinding>) -> Self {
        Self {
            findings,
            holders: Holders::default(),
            runtimes: RuntimeInspection::default(),
            rows: RowLockInspection::default(),
            traced: FxHashSet::default(),
            blocked: FxHashMap::default(),
            new_at_locks: FxHashSet::default(),
            outsiders: FxHashMap::default(),
            serving_many: FxHashSet::default(),
            clients: VecDeque::new(),
            named: FxHashSet::default(),
            deadlocked: FxHashSet::default(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.blocked.is_empty()
            && self.outsiders.is_empty()
            && self.clients.is_empty()
            && self.rows.is_idle()
    }

    fn send_finding(&self, thread: FoundThread, finding: Finding) {
        // The records may lag. A fact that stays true has no date, so it serves earlier records
        // too.
        let is_lasting = matches!(
            finding,
            Finding::Watched { .. }
                | Finding::AllWatched { .. }
                | Finding::LockName { .. }
                | Finding::Peer { .. }
                | Finding::ServesMany
                | Finding::RunsTasks
                | Finding::InterpreterLock(_)
        );
        _ = self
            .findings
            .send(((!is_lasting).then(clock::now), thread, finding));
    }

    /// Sends the monitor that a thread waits for, and then the thread's state. The analysis pairs
    /// the two by their order, so no other finding may come between them.
    fn send_wait(&self, thread: FoundThread, monitor: Option<u64>, state: Option<Finding>) {
        let monitor = monitor.map(|address| Finding::AwaitsMonitor { address });
        for finding in monitor.into_iter().chain(state) {
            self.send_finding(thread, finding);
        }
    }

    pub fn take(&mut self, job: InspectionJob) {
        match job {
            InspectionJob::Traced(tid) => {
                self.traced.insert(tid);
                self.outsiders.remove(&tid);
            }
            InspectionJob::Gone(tid) => {
                self.traced.remove(&tid);
                self.take(InspectionJob::Returned(tid));
            }
            InspectionJob::Blocked {
                tid,
                may_be_on_lock,
            } => {
                self.blocked.insert(tid, Instant::now());
                self.new_at_locks.extend(may_be_on_lock.then_some(tid));
            }
            InspectionJob::Returned(tid) => {
                self.blocked.remove(&tid);
                self.new_at_locks.remove(&tid);
                self.named.remove(&tid);
                self.deadlocked.remove(&tid);
            }
            InspectionJob::Waker(tid) => self.watch(tid),
            InspectionJob::Contended(backend) => self.rows.note_contended(backend),
            InspectionJob::Lock(pid, address) => self.name_lock(pid, address),
            InspectionJob::Client(tid, fd) => {
                self.clients.truncate(MOST_CLIENTS);
                self.clients.push_front((tid, fd, 0));
            }
            InspectionJob::Unanswered(pid, fd) => {
                if let Some(backend) = self.rows.backend_at(pid, fd) {
                    self.watch(backend);
                }
            }
            InspectionJob::Ends(inode, ends) => self.holders.note_ends(inode, ends),
            InspectionJob::Runtime(tid, _pending) => {
                if let Some(thread) = identify(tid).filter(|_| runtimes::runs_tasks(tid)) {
                    self.send_finding(thread, Finding::RunsTasks);
                }
            }
            InspectionJob::TimedWait(pid, tid, address, _pending) => {
                for (thread, finding) in self.runtimes.interpreter_lock(pid, tid, address) {
                    self.send_finding(thread, finding);
                }
            }
            InspectionJob::Replaced(pid) => self.runtimes.forget(pid),
            InspectionJob::Epoll(tid, epoll, _pending) => {
                if let Some((thread, findings)) = identify(tid).zip(watched_by(tid, epoll)) {
                    findings
                        .into_iter()
                        .for_each(|it| self.send_finding(thread, it));
                }
            }
        }
    }

    /// A thread's state, and the address of the monitor that it waits for, if any.
    fn look(&mut self, tid: Tid) -> Option<(ThreadState, Option<u64>)> {
        let mut observed = look_at(tid, &mut self.holders)?;
        let monitor = self.runtimes.add_monitor(&mut observed);
        if self.rows.add_row_lock(&mut observed).is_some() {
            self.new_at_locks.insert(tid);
        }
        Some((observed, monitor))
    }

    /// The thread that `tid` waits for, if nothing else can end that wait.
    fn certainly_awaited(&mut self, tid: Tid) -> Option<Tid> {
        let (observed, _) = self.look(tid).filter(|(it, _)| it.is_certain)?;
        Some(Tid(awaited(&observed)?.1.tid))
    }

    fn name_lock(&self, pid: Pid, address: u64) {
        if let Some((thread, name)) = identify(Tid(pid.0)).zip(variable_at(pid, address)) {
            self.send_finding(thread, Finding::LockName { address, name });
        }
    }

    fn watch(&mut self, tid: Tid) {
        let has_room = self.outsiders.len() < MOST_OUTSIDERS || self.outsiders.contains_key(&tid);
        if has_room && tid.0 != 0 && !self.traced.contains(&tid) {
            self.outsiders.insert(tid, Instant::now());
        }
    }

    /// Finds only the first link of each new wait that may be for a lock, which is cheap.
    pub fn glance(&mut self) {
        self.sample_rows();
        let new = self.new_at_locks.extract_if(|_| true);
        for tid in Vec::from_iter(new.take(LOCKS_IN_GLANCE)) {
            // The thread may be on a socket by now, and a look at that needs a recent scan.
            self.holders.expire();
            let Some((observed, monitor)) = self.look(tid) else {
                continue;
            };
            let state = is_telling(&observed).then_some(observed.finding);
            self.send_wait(observed.thread, monitor, state);
        }
    }

    fn sample_rows(&mut self) {
        let send =
            |backend, finding| _ = self.findings.send((Some(clock::now()), backend, finding));
        self.rows.sample(send);
    }

    pub fn run_round(&mut self) {
        self.sample_rows();
        let now = Instant::now();
        self.new_at_locks.clear();
        self.holders.expire();
        self.outsiders.retain(|_, wanted| now - *wanted < INTEREST);
        self.serving_many
            .retain(|tid| self.outsiders.contains_key(tid));
        self.look_up_clients();
        let due = self
            .blocked
            .extract_if(|_, due| *due <= now)
            .map(|(tid, _)| tid);
        let starts = Vec::from_iter(
            due.map(|tid| (tid, true))
                .chain(self.outsiders.keys().map(|tid| (*tid, false))),
        );
        // For each thread inspected in this round, when to look again if it waits for another.
        let mut seen = FxHashMap::default();
        for (tid, is_traced) in starts {
            self.follow(tid, is_traced, &mut seen);
            if is_traced && let Some(&Some(again)) = seen.get(&tid) {
                self.blocked.insert(tid, now + again);
            }
        }
    }

    fn look_up_clients(&mut self) {
        for _ in 0..self.clients.len().min(CLIENTS_IN_ROUND) {
            let Some((tid, fd, tries)) = self.clients.pop_front() else {
                return;
            };
            match peer_of(tid, fd, &mut self.holders).zip(identify(tid)) {
                Some(((inode, Some(process)), thread)) => {
                    self.rows.note_peer(Pid(thread.pid), fd, &process);
                    self.send_finding(thread, Finding::Peer { inode, process });
                    self.watch(Tid(process.tid));
                }
                Some(_) if tries + 1 < CLIENT_TRIES => self.clients.push_back((tid, fd, tries + 1)),
                _ => {}
            }
        }
    }

    /// Follows a chain of waits from `tid`. Only a chain that starts at a traced thread keeps the
    /// untraced threads on it watched.
    fn follow(
        &mut self,
        mut tid: Tid,
        is_traced: bool,
        seen: &mut FxHashMap<Tid, Option<Duration>>,
    ) {
        // The part of the chain since the last link that was not certain.
        let mut path: Vec<(Relation, FoundThread)> = Vec::new();
        while !seen.contains_key(&tid) {
            let Some((observed, monitor)) = self.look(tid) else {
                self.outsiders.remove(&tid);
                return;
            };
            let on = awaited(&observed);
            let again = match observed.finding {
                Finding::AwaitsRow(_) => Some(ROW_AGAIN),
                _ => (on.is_some() || monitor.is_some()).then_some(AGAIN),
            };
            seen.insert(tid, again);
            // A client that is an event loop does not block, and so cannot keep its backend watched.
            if matches!(observed.finding, Finding::AwaitsRow(_)) {
                self.watch(tid);
            }
            if !self.traced.contains(&tid)
                && !self.serving_many.contains(&tid)
                && serves_many(Pid(observed.thread.pid), &mut self.holders)
            {
                self.serving_many.insert(tid);
                self.send_finding(observed.thread, Finding::ServesMany);
            }
            let state =
                (is_telling(&observed) || !self.traced.contains(&tid)).then_some(observed.finding);
            self.send_wait(observed.thread, monitor, state);
            let Some((relation, other)) = on.filter(|(_, other)| other.tid != 0) else {
                return;
            };
            if let Some(address) = observed
                .futex
                .filter(|_| relation == Relation::Holder && self.traced.contains(&tid))
                && self.named.insert(tid)
            {
                self.name_lock(Pid(observed.thread.pid), address);
            }
            match observed.is_certain {
                true => path.push((relation, observed.thread)),
                false => path.clear(),
            }
            tid = Tid(other.tid);
            if is_traced {
                self.watch(tid);
            }
        }
        if let Some(start) = path.iter().position(|(_, it)| it.tid == tid.0) {
            self.confirm(path.split_off(start));
        }
    }

    /// Reports a cycle as a deadlock if all of its threads are asleep at the same time. They were
    /// inspected one after another, so each is checked again and must not have been scheduled
    /// since.
    fn confirm(&mut self, cycle: Vec<(Relation, FoundThread)>) {
        let tids = Vec::from_iter(cycle.iter().map(|(_, it)| Tid(it.tid)));
        let mut traced = tids.iter().filter(|tid| self.traced.contains(tid));
        if traced.all(|tid| self.deadlocked.contains(tid)) {
            return;
        }
        let counts = || Vec::from_iter(tids.iter().copied().map(switches));
        let before = counts();
        self.holders = Holders::default();
        let holds = tids
            .iter()
            .zip(tids.iter().cycle().skip(1))
            .all(|(tid, next)| self.certainly_awaited(*tid) == Some(*next));
        let is_asleep = |tid: &Tid| self.certainly_awaited(*tid).is_some();
        if holds && tids.iter().all(is_asleep) && counts() == before {
            self.deadlocked
                .extend(tids.iter().filter(|tid| self.traced.contains(tid)));
            self.send_finding(cycle[0].1, Finding::Deadlock(cycle));
        }
    }
}

fn awaited(observed: &ThreadState) -> Option<(Relation, FoundThread)> {
    match observed.finding {
        Finding::Blocked { on, .. } => on,
        Finding::AwaitsRow(ref wait) => Some((Relation::Holder, wait.holder?.process)),
        _ => None,
    }
}

/// Whether a look at a traced thread shows something that its events do not.
fn is_telling(observed: &ThreadState) -> bool {
    awaited(observed).is_some() || matches!(observed.finding, Finding::AwaitsRow(_))
}

#[cfg(test)]
mod tests;
