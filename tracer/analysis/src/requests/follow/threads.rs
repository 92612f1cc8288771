//! Passes trails from one thread to another, when one wakes the other to work or to take a result.
//!
//! A syscall is reported when it ends, so the woken thread's may come before the waker's. The waker
//! is then still in its syscall, and what it is working for is what it was at the wake-up.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{
    tasks::{TaskJob, TaskKey},
    trails::{Loan, PendingReads, Trail},
    work::Work,
};
use crate::accounts::Generations;
use rtrace_model::{Nanos, Pid, Task, Tid};

const MOST_WAKES: usize = 4;
const MOST_TIMED: usize = 4;
const MOST_WORKERS: usize = 256;
const MOST_SIGNALS: usize = 16;
const MOST_MAILBOXES: usize = 1 << 10;
/// Futexes that are closer than this belong to one lock or condition variable.
const NEAR: u64 = 160;

#[derive(Default)]
pub struct FollowedThreads {
    threads: FxHashMap<Tid, FollowedThread>,
    /// The trails of the workers that have written to an event loop's eventfd or pipe, by its key.
    mailboxes: Generations<(Pid, u64), (Nanos, Vec<Trail>), MOST_MAILBOXES>,
    /// The threads that may be working for a task.
    workers: Vec<Tid>,
    /// The futexes of each process's latest waits with a timeout.
    timed: Generations<Pid, VecDeque<u64>, MOST_MAILBOXES>,
}

#[derive(Default)]
pub struct FollowedThread {
    pub pid: Pid,
    pub pending: PendingReads,
    pub is_loop: bool,
    /// The task of the thread's previous event, and the job that it was part of.
    pub last_task: Option<(TaskKey, TaskJob)>,
    pub has_tasks: bool,
    /// The thread of the same process that has woken this one in its current syscall, and when.
    pub waker: Option<(Tid, Nanos)>,
    /// The thread of the same process that ended the latest poll.
    pub poll_waker: Option<Tid>,
    /// The end of the latest syscall that has been reported.
    returned: Nanos,
    wakes: VecDeque<Wake>,
    /// The futex through which the thread last gave its trail to another.
    lent_on: u64,
    /// The thread that has taken a trail from this one's current syscall.
    borrower: Option<Tid>,
}

struct Wake {
    address: u64,
    span: (Nanos, Nanos),
    trail: Trail,
}

/// A futex wait that another thread of the process has ended.
pub struct FutexWait {
    pub address: u64,
    pub has_timeout: bool,
    /// The waker, and when it woke this thread.
    pub waker: Option<(Tid, Nanos)>,
}

impl FollowedThread {
    /// The trail for a thread that this one wakes. A task keeps its own time, so that is left out.
    fn lend(&mut self, job: Option<TaskJob>, now: Nanos) -> Option<Trail> {
        let trail = self.pending.copy(now);
        if let Some(loan) = self.pending.latest().and_then(|it| it.loan.as_mut()) {
            loan.has_signalled = true;
        }
        if !self.has_tasks {
            return trail;
        }
        let mut trail = trail.unwrap_or_default();
        let sent = std::mem::take(&mut trail.work.sent);
        (trail.task, trail.work) = (job, Work::default());
        // A task's own job has the requests that it sent, and these may be another task's.
        trail.is_doubtful |= !sent.is_empty();
        Some(trail)
    }

    /// Like [`Self::lend`], for a syscall that has not been reported yet, and was running at `time`.
    fn lend_early(&mut self, borrower: Tid, time: Nanos) -> Option<Trail> {
        if let Some(work) = self.pending.running() {
            work.own.run_until(time);
        }
        self.borrower = Some(borrower);
        self.lend(None, time)
    }

    fn borrow(&mut self, tid: Tid, mut trail: Trail, loan: Option<Loan>, now: Nanos) {
        (trail.loan, trail.work.has_worker) = (loan, true);
        self.pending.clear();
        self.pending.take_up(0, trail, tid, now);
    }
}

impl FollowedThreads {
    #[inline]
    pub fn of(&mut self, task: &Task) -> &mut FollowedThread {
        let thread = self.threads.entry(task.tid).or_default();
        thread.pid = task.pid;
        thread
    }

    pub fn get_mut(&mut self, tid: Tid) -> Option<&mut FollowedThread> {
        self.threads.get_mut(&tid)
    }

    pub fn forget(&mut self, tid: Tid) {
        self.threads.remove(&tid);
    }

    /// `creator` is starting the thread `tid`.
    pub fn spawn(&mut self, creator: &Task, tid: Tid, now: Nanos) {
        if let Some(trail) = self.of(creator).lend_early(tid, now) {
            let thread = self.of(&Task {
                tid,
                ..creator.clone()
            });
            thread.borrow(tid, trail, Some(Loan::default()), now);
            self.add_worker(creator.tid, tid);
        }
    }

    fn add_worker(&mut self, lender: Tid, worker: Tid) {
        if self.get_mut(lender).is_some_and(|it| it.has_tasks) && !self.workers.contains(&worker) {
            self.workers.truncate(MOST_WORKERS - 1);
            self.workers.insert(0, worker);
        }
    }

    /// The work of the threads that have not yet reported back to a job. A busy loop can find a
    /// worker's result before the worker has woken it.
    pub fn recall(&mut self, job: TaskJob) -> Vec<Work> {
        let mut recalled = Vec::new();
        self.workers.retain(|tid| {
            let trail = self.threads.get_mut(tid).and_then(|it| it.pending.latest());
            let Some(trail) = trail.filter(|it| it.loan.is_some()) else {
                return self
                    .threads
                    .get(tid)
                    .is_some_and(|it| !it.pending.is_empty());
            };
            if trail.task.take_if(|it| it.is_same(job)).is_some() {
                recalled.push(trail.work.clone());
            }
            true
        });
        recalled
    }

    /// Call this for each syscall of a thread. Returns whether another thread has taken a trail from
    /// it already. Only now is it known for which task that was. Also returns the syscall's waker.
    #[inline]
    pub fn end_syscall(
        &mut self,
        tid: Tid,
        job: Option<TaskJob>,
        now: Nanos,
    ) -> (bool, Option<(Tid, Nanos)>) {
        let Some(thread) = self.get_mut(tid) else {
            return (false, None);
        };
        thread.returned = now;
        let (borrower, waker) = (thread.borrower.take(), thread.waker.take());
        let trail = borrower.and_then(|it| self.get_mut(it)?.pending.latest());
        if let Some(trail) = trail.filter(|it| it.loan.is_some()) {
            trail.task = trail.task.or(job);
        }
        (borrower.is_some(), waker)
    }

    /// `task` has woken a thread that waited on a futex.
    pub fn wake(&mut self, task: &Task, job: Option<TaskJob>, address: u64, span: (Nanos, Nanos)) {
        let thread = self.of(task);
        if let Some(trail) = thread.lend(job, span.0) {
            thread.wakes.truncate(MOST_WAKES - 1);
            thread.wakes.push_front(Wake {
                address,
                span,
                trail,
            });
        }
    }

    pub fn note_timed_wait(&mut self, pid: Pid, address: u64) {
        let timed = self.timed.entry(pid);
        timed.retain(|it| it.abs_diff(address) >= NEAR);
        timed.truncate(MOST_TIMED - 1);
        timed.push_front(address);
    }

    /// `task` has returned from a futex wait. An idle thread takes any trail from its waker, and a
    /// thread that has a trail takes only a later part of that one.
    pub fn woken(&mut self, task: &Task, wait: &FutexWait, now: Nanos) -> Option<()> {
        let is_near = |other: u64| other.abs_diff(wait.address) < NEAR;
        if wait.has_timeout {
            self.note_timed_wait(task.pid, wait.address);
        }
        // Python's threads wait without a timeout for work. Most of their waits for the GIL have one.
        let is_for_lock = self
            .timed
            .get(&task.pid)
            .is_some_and(|it| it.iter().copied().any(is_near));
        let thread = self.of(task);
        let loan = thread.pending.latest().and_then(|it| it.loan);
        if loan.is_some_and(|it| is_near(it.address) || it.has_signalled && !is_for_lock) {
            thread.pending.clear();
        }
        // Two threads that wake each other through one futex are taking turns with a lock.
        if thread.is_loop || thread.pending.latest().is_some() && is_near(thread.lent_on) {
            return None;
        }
        let own = thread
            .pending
            .latest()
            .map(|it| (it.root, it.task, it.loan));
        let (lender, time) = wait.waker?;
        let waker = self.get_mut(lender)?;
        if waker.has_tasks && is_for_lock {
            return None;
        }
        let mut trail = if waker.returned < time {
            waker.lend_early(task.tid, time)?
        } else {
            let is_it =
                |it: &Wake| it.address == wait.address && (it.span.0..=it.span.1).contains(&time);
            let index = waker.wakes.iter().position(is_it)?;
            waker.wakes.remove(index)?.trail
        };
        let loan = match own {
            None => {
                waker.lent_on = wait.address;
                Some(Loan {
                    address: wait.address,
                    has_signalled: false,
                })
            }
            Some((root, job, loan)) if root == trail.root && root != 0 && trail.loan.is_some() => {
                trail.task = job;
                loan
            }
            Some(_) => return None,
        };
        self.of(task).borrow(task.tid, trail, loan, now);
        self.add_worker(lender, task.tid);
        Some(())
    }

    /// `task` has written to the eventfd or pipe with this key, which wakes an event loop.
    pub fn signal(&mut self, task: &Task, key: u64, trail: Trail, now: Nanos) {
        let (time, trails) = self.mailboxes.entry((task.pid, key));
        trails.truncate(MOST_SIGNALS - 1);
        trails.push(trail);
        *time = now;
    }

    /// Ends the work that a thread was woken for, and returns its trail.
    pub fn take_loan(&mut self, worker: Tid, now: Nanos) -> Option<Trail> {
        let pending = &mut self.get_mut(worker)?.pending;
        let trail = pending.copy(now).filter(|it| it.loan.is_some())?;
        pending.clear();
        Some(Trail {
            loan: None,
            ..trail
        })
    }

    /// The trails of the workers that have finished, when `task` reads from the eventfd or the pipe
    /// with this key.
    pub fn collect(&mut self, task: &Task, key: u64, now: Nanos) -> Vec<Trail> {
        let waker = self.of(task).poll_waker.take();
        if let Some((_, trails)) = self.mailboxes.remove(&(task.pid, key)) {
            return trails;
        }
        let trail = waker.and_then(|waker| {
            let worker = self.get_mut(waker)?;
            worker.borrower = Some(task.tid);
            worker.pending.running()?.own.run_until(now);
            self.take_loan(waker, now)
        });
        Vec::from_iter(trail)
    }

    /// Forgets the trails that `is_stale` says cannot be for any open request.
    pub fn sweep(&mut self, is_stale: impl Fn(Pid, Nanos) -> bool) {
        self.mailboxes
            .retain(|(pid, _), (time, _)| !is_stale(*pid, *time));
        for thread in self.threads.values_mut() {
            thread.wakes.retain(|it| !is_stale(thread.pid, it.span.1));
            thread.pending.sweep(|time| is_stale(thread.pid, time));
        }
    }
}
