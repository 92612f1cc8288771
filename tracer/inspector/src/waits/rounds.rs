//! The inspector's thread. In each round it follows the waits that are due to their ends.

use std::{
    iter,
    sync::mpsc::{Receiver, Sender, SyncSender, TryRecvError},
    thread,
    time::{Duration, Instant},
};

use rustc_hash::{FxHashMap, FxHashSet};

use rtrace_kernel::{
    clock,
    inspect::{Holders, ThreadSight, identify, look_at, switches, watched_by},
};
use rtrace_model::{Finding, FoundThread, Nanos, Pid, Relation, Tid};
use rtrace_stacks::variable_at;

const PERIOD: Duration = Duration::from_millis(20);
/// Rounds are spaced so that they take one part in this many of a CPU.
const SPACING: u32 = 20;
/// They may take this much more in a burst, as at the start.
const BURST: Duration = Duration::from_millis(200);
const LONGEST_PERIOD: Duration = Duration::from_secs(5);
/// A lock may change hands while a thread waits for it, so it is looked at again after this.
const AGAIN: Duration = Duration::from_millis(500);
/// How many threads that are not traced are watched, and for how long after they were waited for.
const MOST_OUTSIDERS: usize = 32;
const INTEREST: Duration = Duration::from_secs(3);

pub type DatedFinding = (Option<Nanos>, FoundThread, Finding);

pub enum Question {
    Traced(Tid),
    Gone(Tid),
    /// In a call, until it has `Returned`.
    Blocked(Tid),
    Returned(Tid),
    /// It ended a traced thread's wait.
    Waker(Tid),
    Lock(Pid, u64),
    /// The sender is dropped once it has been answered.
    Epoll(Tid, i32, Sender<()>),
}

struct Rounds {
    findings: SyncSender<DatedFinding>,
    holders: Holders,
    traced: FxHashSet<Tid>,
    /// With when each is due.
    blocked: FxHashMap<Tid, Instant>,
    /// With when each was last waited for.
    outsiders: FxHashMap<Tid, Instant>,
    /// Threads whose futex has been named, and those in a deadlock that has been told of.
    named: FxHashSet<Tid>,
    deadlocked: FxHashSet<Tid>,
}

pub fn run(questions: &Receiver<Question>, findings: SyncSender<DatedFinding>) {
    let mut rounds = Rounds {
        findings,
        holders: Holders::default(),
        traced: FxHashSet::default(),
        blocked: FxHashMap::default(),
        outsiders: FxHashMap::default(),
        named: FxHashSet::default(),
        deadlocked: FxHashSet::default(),
    };
    // Until when the work so far has used up its share.
    let mut paid_until = Instant::now();
    // A question that cannot wait wakes the thread, but brings no round forward.
    let mut next_round = paid_until;
    loop {
        let is_idle = rounds.blocked.is_empty() && rounds.outsiders.is_empty();
        let first = is_idle.then(|| questions.recv().ok()).flatten();
        let (before, mut is_last) = (clock::thread_cpu_time(), false);
        for question in first
            .map(Ok)
            .into_iter()
            .chain(iter::repeat_with(|| questions.try_recv()))
        {
            match question {
                Ok(question) => rounds.take(question),
                Err(error) => {
                    is_last = error == TryRecvError::Disconnected;
                    break;
                }
            }
        }
        let is_due = is_last || Instant::now() >= next_round;
        if is_due {
            rounds.go_round();
        }
        if is_last {
            return;
        }
        let (now, work) = (
            Instant::now(),
            Duration::from_nanos((clock::thread_cpu_time() - before).0),
        );
        paid_until = paid_until.max(now) + work * SPACING;
        if is_due {
            let debt = (paid_until - now).saturating_sub(BURST * SPACING);
            next_round = now + debt.clamp(PERIOD, LONGEST_PERIOD);
        }
        thread::park_timeout(next_round.saturating_duration_since(now));
    }
}

impl Rounds {
    fn tell(&self, thread: FoundThread, finding: Finding) {
        // The records may lag, and what lasts serves the earlier ones too.
        let is_lasting = matches!(
            finding,
            Finding::Watched { .. } | Finding::AllWatched { .. } | Finding::LockName { .. }
        );
        _ = self
            .findings
            .send(((!is_lasting).then(clock::now), thread, finding));
    }

    fn take(&mut self, question: Question) {
        match question {
            Question::Traced(tid) => {
                self.traced.insert(tid);
                self.outsiders.remove(&tid);
            }
            Question::Gone(tid) => {
                self.traced.remove(&tid);
                self.take(Question::Returned(tid));
            }
            Question::Blocked(tid) => _ = self.blocked.insert(tid, Instant::now()),
            Question::Returned(tid) => {
                self.blocked.remove(&tid);
                self.named.remove(&tid);
                self.deadlocked.remove(&tid);
            }
            Question::Waker(tid) => self.watch(tid),
            Question::Lock(pid, address) => self.name_lock(pid, address),
            Question::Epoll(tid, epoll, _pending) => {
                if let Some((thread, findings)) = identify(tid).zip(watched_by(tid, epoll)) {
                    findings.into_iter().for_each(|it| self.tell(thread, it));
                }
            }
        }
    }

    fn name_lock(&self, pid: Pid, address: u64) {
        if let Some((thread, name)) = identify(Tid(pid.0)).zip(variable_at(pid, address)) {
            self.tell(thread, Finding::LockName { address, name });
        }
    }

    fn watch(&mut self, tid: Tid) {
        let has_room = self.outsiders.len() < MOST_OUTSIDERS || self.outsiders.contains_key(&tid);
        if has_room && !self.traced.contains(&tid) {
            self.outsiders.insert(tid, Instant::now());
        }
    }

    fn go_round(&mut self) {
        let now = Instant::now();
        self.holders.expire();
        self.outsiders.retain(|_, wanted| now - *wanted < INTEREST);
        let due = self
            .blocked
            .extract_if(|_, due| *due <= now)
            .map(|(tid, _)| tid);
        let starts = Vec::from_iter(
            due.map(|tid| (tid, true))
                .chain(self.outsiders.keys().map(|tid| (*tid, false))),
        );
        // Whether each waits for another.
        let mut seen = FxHashMap::default();
        for (tid, is_traced) in starts {
            self.follow(tid, is_traced, &mut seen);
            if is_traced && seen.get(&tid) == Some(&true) {
                self.blocked.insert(tid, now + AGAIN);
            }
        }
    }

    /// Only a traced thread's wait keeps up the interest in those that it leads to.
    fn follow(&mut self, mut tid: Tid, is_traced: bool, seen: &mut FxHashMap<Tid, bool>) {
        // Since the last wait that was not certain.
        let mut path: Vec<(Relation, FoundThread)> = Vec::new();
        while !seen.contains_key(&tid) {
            let Some(sight) = look_at(tid, &mut self.holders) else {
                self.outsiders.remove(&tid);
                return;
            };
            let on = awaited(&sight);
            seen.insert(tid, on.is_some());
            if on.is_some() || !self.traced.contains(&tid) {
                self.tell(sight.thread, sight.finding);
            }
            let Some((relation, other)) = on.filter(|(_, other)| other.tid != 0) else {
                return;
            };
            if let Some(address) = sight
                .futex
                .filter(|_| relation == Relation::Holder && self.traced.contains(&tid))
                && self.named.insert(tid)
            {
                self.name_lock(Pid(sight.thread.pid), address);
            }
            match sight.is_certain {
                true => path.push((relation, sight.thread)),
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

    /// Its threads were seen one after another. They are in a deadlock only if all wait at once.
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
            .all(|(tid, next)| {
                let sight = look_at(*tid, &mut self.holders).filter(|it| it.is_certain);
                sight
                    .as_ref()
                    .and_then(awaited)
                    .is_some_and(|(_, other)| other.tid == next.0)
            });
        let is_asleep =
            |tid: &Tid| look_at(*tid, &mut self.holders).is_some_and(|it| it.is_certain);
        if holds && tids.iter().all(is_asleep) && counts() == before {
            self.deadlocked
                .extend(tids.iter().filter(|tid| self.traced.contains(tid)));
            self.tell(cycle[0].1, Finding::Deadlock(cycle));
        }
    }
}

fn awaited(sight: &ThreadSight) -> Option<(Relation, FoundThread)> {
    match sight.finding {
        Finding::Blocked { on, .. } => on,
        _ => None,
    }
}
