//! Which request a thread is working for, judged by the order of its reads and writes.
//!
//! A trail begins at the read of a request. It passes to a request that is sent next, and comes back
//! to the thread that reads that one's reply. It counts if it ends at the reply to the request with
//! which it began, and if nothing else can have caused its steps: no other read, and no timer. An
//! event loop shows when its next timer is due, by the timeout of its poll.

use super::{tasks::TaskJob, work::Work};
use rtrace_model::{Nanos, Task, Tid};

const MOST_PENDING: usize = 8;
/// A read whose effect has not been seen for this long is taken to have had none.
const LONGEST_PENDING: Nanos = Nanos(20_000_000);
/// asyncio polls a few times, without sleeping, between the steps of one request.
const MOST_GLANCES: u32 = 8;
/// A timeout is rounded to milliseconds, and is computed a little before its poll.
const TIMER_MARGIN: Nanos = Nanos(2_000_000);
/// Node and asyncio often poll without a timeout. The last one that they gave still counts for this
/// long, since few of the timers that were set meanwhile are as short.
const LASTING_TIMEOUT: Nanos = Nanos(10_000_000);
/// Go shows nothing of its timers. There, a trail counts only if its requests took this long, and
/// all but 1/25 of their parent's time. Other requests begin and end so close to it only by rare chance.
const LONG_IN_GO: Nanos = Nanos(50_000_000);
const SLACK_IN_GO: u64 = 25;

#[derive(Clone, Default)]
pub struct Trail {
    /// The id of the first request that came in the trail's first read, or 0 if there was none.
    pub root: u64,
    /// That read had several requests.
    pub is_shared: bool,
    /// At some step, another read or a timer may have been the cause.
    pub is_doubtful: bool,
    /// The trail is still in the callback of its first read, which is the only one since the poll.
    pub is_direct: bool,
    /// Some of its time on a CPU could not be told from that of other work.
    pub has_gap: bool,
    /// The task that handed this work to a thread.
    pub task: Option<TaskJob>,
    /// Set while a thread has the trail only because it was woken.
    pub loan: Option<Loan>,
    pub work: Work,
}

#[derive(Clone, Copy, Default)]
pub struct Loan {
    /// The futex on which the thread was idle, or 0 for a new thread.
    pub address: u64,
    /// The thread has woken another since, as it does when it has finished.
    pub has_signalled: bool,
}

/// How soon a program acts on what it has read.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub enum Manner {
    /// nginx: always before its next read.
    AtOnce,
    /// Node: before its next poll, and nearly always before its next read.
    BeforePoll,
    /// Go: soon, and on any of its threads.
    OnAnyThread,
    /// Possibly after other reads and polls.
    #[default]
    Later,
}

/// The reads of one thread, or of one Go process, whose effects may still come.
#[derive(Default)]
pub struct PendingReads {
    pub manner: Manner,
    /// The latest is last.
    reads: Vec<PendingRead>,
    /// The earliest time at which the thread's event loop may run a timer. `None` if it has no loop.
    timer: Option<Nanos>,
    /// `timer` comes from the latest poll, and not from an earlier one.
    is_timer_exact: bool,
    /// The end of the latest poll that had a timeout.
    last_timeout: Nanos,
    /// How many times the thread has turned to something new since it polled.
    turns: u32,
}

struct PendingRead {
    inode: u64,
    time: Nanos,
    /// `None` if it is not known which request the data was for.
    trail: Option<Trail>,
    /// Something has been sent since.
    has_effect: bool,
    /// All of the thread's time since has been the trail's.
    is_running: bool,
    glances: u32,
}

impl Manner {
    pub fn of(task: &Task) -> Self {
        match task.comm.bytes() {
            b"nginx" => Self::AtOnce,
            b"node" | b"node-MainThread" | b"MainThread" => Self::BeforePoll,
            _ => Self::Later,
        }
    }
}

impl PendingReads {
    pub fn is_empty(&self) -> bool {
        self.reads.is_empty()
    }

    pub fn clear(&mut self) {
        self.reads.clear();
    }

    /// The thread has polled until `now`, with a timeout that would have ended at `deadline`. That is
    /// `None` if the timeout was 0, or is not known.
    pub fn poll(&mut self, has_slept: bool, deadline: Option<Nanos>, now: Nanos) {
        self.turns = 0;
        self.is_timer_exact = deadline.is_some();
        self.timer = Some(match deadline {
            Some(deadline) => {
                self.last_timeout = now;
                deadline - TIMER_MARGIN
            }
            None => self
                .timer
                .unwrap_or(now)
                .min(self.last_timeout + LASTING_TIMEOUT),
        });
        if has_slept || self.manner != Manner::Later {
            return self.reads.clear();
        }
        self.reads.retain_mut(|it| {
            it.glances += 1;
            it.glances <= MOST_GLANCES
        });
    }

    /// The thread turns to something new at `now`, so what it was doing is over or has been put off.
    pub fn turn(&mut self, now: Nanos) {
        let waits = self.manner != Manner::AtOnce;
        self.turns = self.turns.saturating_add(1);
        self.reads.retain_mut(|it| {
            it.is_running = false;
            waits && !it.has_effect && now - it.time < LONGEST_PENDING
        });
    }

    /// Data has been read from `inode`. Several reads in a row from one socket are one.
    pub fn read(&mut self, inode: u64, now: Nanos) {
        let is_same = |it: &&mut PendingRead| it.inode == inode && !it.has_effect;
        if let Some(last) = self.reads.last_mut().filter(is_same)
            && (last.is_running || now - last.time < LONGEST_PENDING)
        {
            last.time = now;
            return;
        }
        self.turn(now);
        self.reads
            .retain(|it| it.inode != inode || it.trail.is_some());
        self.push(inode, now);
    }

    fn push(&mut self, inode: u64, now: Nanos) {
        if self.reads.len() == MOST_PENDING {
            self.reads.remove(0);
        }
        self.reads.iter_mut().for_each(|it| it.is_running = false);
        self.reads.push(PendingRead {
            inode,
            time: now,
            trail: None,
            has_effect: false,
            is_running: self.reads.is_empty() && self.manner != Manner::OnAnyThread,
            glances: 0,
        });
    }

    /// A write to the socket that was read last, such as a step of a handshake, is that read's effect.
    pub fn write(&mut self, inode: u64) {
        self.reads
            .retain(|it| it.inode != inode || it.trail.is_some());
    }

    /// The trail of the latest read, if that was from `inode` and nothing has come of it yet.
    pub fn fresh(&mut self, inode: u64) -> Option<&mut Trail> {
        let last = self.reads.last_mut()?;
        last.trail
            .as_mut()
            .filter(|_| last.inode == inode && !last.has_effect)
    }

    /// What has come from `inode` continues `trail`, on the thread `tid`.
    pub fn take_up(&mut self, inode: u64, mut trail: Trail, tid: Tid, now: Nanos) {
        if let Some(known) = self.fresh(inode).filter(|it| it.root == trail.root) {
            known.is_doubtful |= trail.is_doubtful;
            return known.work.sent.unite(trail.work.sent);
        }
        match self.reads.last() {
            Some(last) if last.inode == inode && last.trail.is_none() => {}
            Some(last) if last.inode == inode && !last.has_effect => self.push(inode, now),
            _ => {
                self.turn(now);
                self.push(inode, now);
            }
        }
        trail.work.resume(tid, now);
        if let Some(last) = self.reads.last_mut() {
            last.trail = Some(trail);
        }
    }

    pub fn latest(&mut self) -> Option<&mut Trail> {
        self.reads.last_mut()?.trail.as_mut()
    }

    /// The work that the thread's time belongs to.
    #[inline]
    pub fn running(&mut self) -> Option<&mut Work> {
        let last = self.reads.last_mut().filter(|it| it.is_running)?;
        Some(&mut last.trail.as_mut()?.work)
    }

    fn expire(&mut self, now: Nanos) {
        if self.manner == Manner::OnAnyThread {
            self.reads.retain(|it| now - it.time < LONGEST_PENDING);
        }
    }

    /// A copy of the trail for which the program is most likely acting.
    pub fn copy(&self, now: Nanos) -> Option<Trail> {
        let last = self.reads.last()?;
        let mut trail = last.trail.clone()?;
        trail.has_gap |= !last.is_running;
        trail.is_doubtful |= !self.has_one_cause(now);
        Some(trail)
    }

    fn has_one_cause(&self, now: Nanos) -> bool {
        self.reads.len() == 1 && self.timer.is_none_or(|it| now < it)
    }

    fn runs_callbacks_to_their_end(&self) -> bool {
        matches!(self.manner, Manner::AtOnce | Manner::BeforePoll)
    }

    /// Like [`Self::copy`], when the program has connected or has sent a request.
    pub fn send(&mut self, now: Nanos) -> Option<Trail> {
        self.expire(now);
        let mut trail = self.copy(now);
        if let Some(trail) = &mut trail {
            let is_first = trail.work.sent.is_empty() && !trail.work.has_worker && self.turns == 1;
            let is_certain = self.is_timer_exact && !(trail.is_doubtful || trail.is_shared);
            trail.is_direct = is_first && is_certain && self.runs_callbacks_to_their_end();
        }
        let (last, earlier) = self.reads.split_last_mut()?;
        last.has_effect = true;
        // This may have been the effect of any of them.
        earlier.iter_mut().for_each(|it| it.trail = None);
        trail
    }

    /// The program has written some of the reply to a request with this root, which it read at
    /// `read_at`. Returns the trail that this confirms.
    pub fn reply(
        &mut self,
        (root, read_at): (u64, Nanos),
        is_whole: bool,
        now: Nanos,
    ) -> Option<Trail> {
        self.expire(now);
        let is_own = |it: &PendingRead| it.trail.as_ref().is_some_and(|it| it.root == root);
        let Some(index) = self.reads.iter().rposition(is_own) else {
            // The latest read has led to another request's reply, or a timer has run.
            let last = self
                .reads
                .last_mut()
                .filter(|_| self.manner != Manner::OnAnyThread)?;
            last.is_running = false;
            last.trail.as_mut()?.is_doubtful = true;
            return None;
        };
        let forgives = self.has_one_cause(now) && self.runs_callbacks_to_their_end();
        let has_twin =
            self.reads[..index].iter().any(is_own) && !self.runs_callbacks_to_their_end();
        let read = &mut self.reads[index];
        let trail = read.trail.as_mut()?;
        trail.has_gap |= !read.is_running;
        if trail.is_shared && trail.work.sent.is_empty() {
            read.is_running = false;
            read.has_effect = true;
            return None;
        }
        let mut is_certain = forgives || !(trail.is_doubtful || trail.is_shared || has_twin);
        if self.manner == Manner::OnAnyThread {
            let sent = trail
                .work
                .sent
                .iter()
                .map(|it| it.summary.took)
                .sum::<Nanos>();
            is_certain &= sent >= LONG_IN_GO && (now - read_at - sent).0 <= sent.0 / SLACK_IN_GO;
        }
        let trail = match is_whole {
            true => self.reads.remove(index).trail,
            false => (!trail.work.sent.is_empty()).then(|| trail.clone()),
        };
        trail.filter(|_| is_certain)
    }

    /// Forgets the reads that `is_stale` says cannot be for any open request.
    pub fn sweep(&mut self, is_stale: impl Fn(Nanos) -> bool) {
        for read in self.reads.iter_mut().filter(|it| is_stale(it.time)) {
            read.trail = None;
        }
    }
}
