//! Follows a request through the tasks, callbacks and threads that work for it.
//!
//! There are two kinds of evidence. [`tasks`] uses the goroutine or the asyncio task that each event
//! names. [`trails`] uses the order of a thread's reads and writes, which [`threads`] carries across
//! a hand-off.

mod signs;
mod tasks;
#[cfg(test)]
mod tests;
mod threads;
mod trails;
mod work;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use self::work::{Occupied, Suspension, Work};
use self::{
    signs::Sign,
    tasks::{TaskJob, TaskKey, Tasks},
    threads::{FollowedThreads, FutexWait},
    trails::{Manner, PendingReads, Trail},
};
use super::sent::Sent;
use crate::accounts::{Generations, JobSwitch, OwnTime};
use rtrace_model::{CallSite, Event, Fact, Finding, Kind, Nanos, Pid, Task, Tid, Waker};

const MOST_CONNECTING: usize = 1 << 13;

#[derive(Default)]
pub struct Follower {
    tasks: Tasks,
    threads: FollowedThreads,
    go_processes: FxHashMap<Pid, PendingReads>,
    /// The trail in which each socket was connected, until its first request.
    connecting: Generations<u64, Option<(Pid, Nanos, Trail)>, MOST_CONNECTING>,
    /// `None` between events.
    current: Option<Current>,
    /// The scheduler is traced, so time that is not in a wait was on a CPU.
    has_waits: bool,
}

/// What is known of the event that is being processed.
#[derive(Clone, Copy)]
struct Current {
    pid: Pid,
    tid: Tid,
    now: Nanos,
    sign: Sign,
    job: Option<TaskJob>,
    lane: Lane,
}

/// Whose reads can explain what a thread does.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Lane {
    Thread,
    GoProcess,
    /// The thread switches between tasks that rtrace cannot see.
    None,
}

/// Where the time of one event goes.
#[derive(Default)]
pub struct Charged<'a> {
    pub own: [Option<&'a mut OwnTime>; 2],
    /// The thread's previous event was another task's, or no task's.
    pub is_after_switch: bool,
}

/// What has been followed of one open request.
#[derive(Default)]
pub struct Followed {
    pub root: u64,
    /// The job that read the request, sent it, or wrote some of its reply.
    job: Option<TaskJob>,
    trail: Option<Box<Trail>>,
}

/// All that was done for a served request.
#[derive(Default)]
pub struct Found {
    pub work: Work,
    pub suspensions: Vec<Suspension>,
    /// `work` has the request's time, and not only the requests that were sent for it.
    pub is_timed: bool,
    /// The request came in one read with others, so this holds only if its reply went out alone.
    pub is_shared: bool,
}

impl Follower {
    /// Call this before the causes of an event are known. `interleaves` says that its thread may
    /// switch between jobs without a sign.
    #[inline]
    pub fn begin_event(
        &mut self,
        event: &Event<'_>,
        task: &Task,
        switch: Option<JobSwitch>,
        interleaves: bool,
    ) -> Charged<'_> {
        let (mut sign, now) = (Sign::None, event.ended);
        if let Kind::Syscall(syscall) = event.kind {
            (sign, self.has_waits) = (Sign::of(syscall), syscall.spent.off_cpu.is_some());
        }
        let thread = self.threads.of(task);
        let mut charged = Charged::default();
        let (mut job, mut lane) = (
            None,
            if interleaves {
                Lane::None
            } else {
                Lane::Thread
            },
        );
        let before = thread.last_task.take();
        if let Some(running) = event.runtime_task {
            let own = TaskKey::new(task.pid, running.runtime, &running.own);
            let (found, work) = self.tasks.running(task.pid, running, event.began);
            let goes_on = before.is_some_and(|it| it.0 == own && it.1.is_same(found));
            charged.is_after_switch = !(goes_on && work.is_on(task.tid));
            if charged.is_after_switch {
                work.resume(task.tid, event.began);
            }
            work.advance(event);
            (thread.last_task, thread.has_tasks, job) = (Some((own, found)), true, Some(found));
            charged.own[0] = Some(&mut work.own);
            if own.is_goroutine() {
                lane = Lane::GoProcess;
            }
        }
        self.current = Some(Current {
            pid: task.pid,
            tid: task.tid,
            now,
            sign,
            job,
            lane,
        });
        if lane != Lane::Thread {
            return charged;
        }
        thread.pending.manner = Manner::of(task);
        if let Kind::Wait(wait) = event.kind
            && wait.blocked.0 != 0
        {
            thread.waker = match &wait.waker {
                Some(Waker::Task(waker)) if waker.pid == task.pid => {
                    Some((waker.tid, event.began + wait.blocked))
                }
                _ => None,
            };
        }
        match (switch, sign) {
            (Some(JobSwitch::Poll { has_slept }), _) => {
                (thread.is_loop, thread.poll_waker) = (true, None);
                thread.pending.poll(has_slept);
            }
            (_, Sign::Read(inode)) => thread.pending.read(inode, now),
            (_, Sign::Accept | Sign::SignalRead(_)) => thread.pending.turn(now),
            _ => {}
        }
        if let Some(work) = thread.pending.running() {
            work.advance(event);
            charged.own[1] = Some(&mut work.own);
        }
        charged
    }

    /// Call this after the causes of a syscall have been charged. `is_on_futex` says that it was
    /// blocked on a futex that is not known to be a lock.
    #[inline]
    pub fn end_syscall(&mut self, event: &Event<'_>, task: &Task, is_on_futex: bool) -> Option<()> {
        let (
            Current {
                now,
                sign,
                job,
                lane,
                ..
            },
            Kind::Syscall(syscall),
        ) = (self.current?, event.kind)
        else {
            return None;
        };
        let (has_lent, waker) = self.threads.end_syscall(task.tid, job, now);
        match sign {
            Sign::Connect(inode) => {
                let trail = self.pending()?.send(now)?;
                *self.connecting.entry(inode) = Some((task.pid, now, trail));
            }
            Sign::Write(inode) => self.pending()?.write(inode),
            Sign::Read(inode) if lane == Lane::GoProcess => self.pending()?.read(inode, now),
            _ if lane != Lane::Thread || has_lent => {}
            Sign::Wake(address) => self.threads.wake(task, job, address, (event.began, now)),
            Sign::Woken(address) if is_on_futex => {
                let wait = FutexWait {
                    address,
                    has_timeout: syscall.registers[3] != 0,
                    waker,
                };
                self.threads.woken(task, &wait, now);
            }
            Sign::Signal(key) => self.threads.signal(task, key, now),
            Sign::SignalRead(key) => self.collect(task, key, now),
            _ => self.threads.of(task).poll_waker = Some(waker?.0),
        }
        Some(())
    }

    /// An event loop learns that workers have finished.
    fn collect(&mut self, task: &Task, key: u64, now: Nanos) {
        let trails = self.threads.collect(task, key, now);
        let pending = &mut self.threads.of(task).pending;
        if trails.is_empty() {
            pending.read(key, now);
        }
        for trail in trails {
            if let Some(work) = trail.task.and_then(|it| self.tasks.work_mut(it)) {
                work.own.merge(trail.work.own.clone());
                work.sent.unite(trail.work.sent.clone());
                work.has_worker = true;
            }
            pending.take_up(
                key,
                Trail {
                    task: None,
                    ..trail
                },
                task.tid,
                now,
            );
        }
    }

    /// Call this for the events that take no time. Some of them can begin or end requests too.
    pub fn observe_other(
        &mut self,
        event: &Event<'_>,
        task: &Task,
        interleaves: bool,
    ) -> Option<()> {
        let (pid, now) = (task.pid, event.ended);
        if let Kind::Fact(Fact::Finding(Finding::Suspended(found))) = event.kind {
            let key = TaskKey::new(pid, found.runtime, &found.label()?);
            self.tasks.suspended(key, CallSite::of(event.stack?)?, now);
        } else if let Kind::Fork { pid: child, tid } = event.kind {
            if child == pid && !interleaves {
                self.threads.spawn(task, tid, now);
            }
        } else if let Kind::Exit(exit) = event.kind {
            self.threads.forget(task.tid);
            if exit.ends_process {
                self.go_processes.remove(&pid);
            }
        } else {
            let last_task = self.threads.get_mut(task.tid)?.last_task;
            let lane = match last_task {
                Some((key, _)) if key.is_goroutine() => Lane::GoProcess,
                _ if interleaves => Lane::None,
                _ => Lane::Thread,
            };
            let job = last_task.map(|it| it.1);
            self.current = Some(Current {
                pid,
                tid: task.tid,
                now,
                sign: Sign::None,
                job,
                lane,
            });
        }
        Some(())
    }

    /// Call this after the steps of an event. Returns the socket that it wrote to, if that may have
    /// been for a request that is being followed.
    #[inline]
    pub fn written_socket(&mut self) -> Option<u64> {
        let Current {
            sign: Sign::Write(inode),
            job,
            ..
        } = self.current?
        else {
            return None;
        };
        (job.is_some() || !self.pending()?.is_empty()).then_some(inode)
    }

    /// The socket that the current event read from, if the request for that data is not known.
    #[inline]
    pub fn unexplained_read(&mut self) -> Option<u64> {
        let Sign::Read(inode) = self.current?.sign else {
            return None;
        };
        self.pending()?.fresh(inode).is_none().then_some(inode)
    }

    /// Starts again after a loss. What the open requests have of earlier trails cannot be completed.
    pub fn forget_all(&mut self) {
        self.sweep(&FxHashMap::default());
    }

    pub fn end_event(&mut self) {
        self.current = None;
    }

    pub fn is_loop(&mut self, tid: Tid) -> bool {
        self.threads.get_mut(tid).is_some_and(|it| it.is_loop)
    }

    fn pending(&mut self) -> Option<&mut PendingReads> {
        let current = self.current?;
        match current.lane {
            _ if matches!(current.sign, Sign::Signal(_) | Sign::SignalRead(_)) => None,
            Lane::Thread => Some(&mut self.threads.get_mut(current.tid)?.pending),
            Lane::GoProcess => {
                let pending = self.go_processes.entry(current.pid).or_default();
                pending.manner = Manner::OnAnyThread;
                Some(pending)
            }
            Lane::None => None,
        }
    }

    /// A served request was read at `read`. `has_socket` says that its connection carries no other.
    pub fn begin_served(
        &mut self,
        id: u64,
        inode: u64,
        event: &Event<'_>,
        read: Nanos,
        has_socket: bool,
    ) -> Followed {
        let mut followed = Followed {
            root: id,
            ..Followed::default()
        };
        let Some(Current { pid, tid, .. }) = self.current else {
            return followed;
        };
        if has_socket {
            let reader = event.runtime_task.map(|it| (pid, it));
            followed.job = self.tasks.begin(id, inode, reader, read);
        }
        match self.pending().and_then(|it| it.fresh(inode)) {
            Some(trail) => (followed.root, trail.is_shared) = (trail.root, true),
            None => self.continue_served(&followed, inode),
        }
        if let Some((job, thread)) = followed.job.zip(self.threads.get_mut(tid)) {
            thread.last_task.iter_mut().for_each(|it| it.1 = job);
            self.tasks
                .work_mut(job)
                .into_iter()
                .for_each(|it| it.resume(tid, read));
        }
        followed
    }

    /// The current event has read some of a served request.
    pub fn continue_served(&mut self, followed: &Followed, inode: u64) {
        if let Some((Current { tid, now, .. }, pending)) = self.current.zip(self.pending()) {
            let trail = Trail {
                root: followed.root,
                ..Trail::default()
            };
            pending.take_up(inode, trail, tid, now);
        }
    }

    pub fn begin_sent(&mut self, inode: u64) -> Followed {
        let connected = self.connecting.remove(&inode).flatten().map(|it| it.2);
        let now = self.current.map_or(Nanos(0), |it| it.now);
        let trail = connected.or_else(|| self.pending()?.send(now));
        Followed {
            root: 0,
            job: self.current.and_then(|it| it.job),
            trail: trail.map(Box::new),
        }
    }

    /// Whether a sent request may turn out to have a parent.
    pub fn may_have_parent(&mut self, followed: &Followed) -> bool {
        followed.trail.is_some()
            || followed
                .job
                .is_some_and(|it| self.tasks.work_mut(it).is_some())
    }

    /// The current event has read the reply to a sent request, or has given up on it. `inode` is its
    /// socket's.
    pub fn answered(&mut self, followed: &Followed, inode: u64, sent: &Arc<Sent>) {
        if let Some(work) = followed.job.and_then(|it| self.tasks.work_mut(it)) {
            work.sent.push(sent.clone());
        }
        if let Some(trail) = &followed.trail
            && let Some((Current { tid, now, .. }, pending)) = self.current.zip(self.pending())
        {
            let mut trail = Trail::clone(trail);
            trail.work.sent.push(sent.clone());
            pending.take_up(inode, trail, tid, now);
        }
    }

    /// The current event has written some of the reply to a served request, or all of it.
    pub fn replied(&mut self, followed: &mut Followed, is_whole: bool) {
        let Some(Current { now, job, .. }) = self.current else {
            return;
        };
        followed.job = followed.job.or(job);
        let trail = self
            .pending()
            .and_then(|it| it.reply(followed.root, is_whole, now));
        let sent = |it: &Trail| it.work.sent.iter().count();
        if let Some(trail) =
            trail.filter(|it| followed.trail.as_deref().map(sent) <= Some(sent(it)))
        {
            followed.trail = Some(trail.into());
        }
    }

    /// Ends a served request that was read at `read`.
    pub fn end_served(&mut self, followed: Followed, id: u64, inode: u64, read: Nanos) -> Found {
        let job = followed
            .job
            .and_then(|it| self.tasks.end(it, id, inode, read));
        let mut found = Found::default();
        if let Some(trail) = followed.trail {
            // Where the reply names a task, the thread's time may have been any task's.
            found.is_timed = followed.job.is_none() && !trail.is_shared;
            (found.work, found.is_shared) = (trail.work, trail.is_shared);
        }
        if let Some(job) = job {
            let sent = std::mem::replace(&mut found.work, job.work).sent;
            found.work.sent.unite(sent);
            (found.suspensions, found.is_timed) = (job.suspensions, true);
        }
        found.is_timed &= self.has_waits;
        found
    }

    /// Forgets what cannot be for an open request. `oldest` has the time at which each process read
    /// the oldest request that it still serves.
    pub fn sweep(&mut self, oldest: &FxHashMap<Pid, Nanos>) {
        let is_stale = |pid, time| oldest.get(&pid).is_none_or(|it| time < *it);
        self.tasks.sweep(is_stale);
        self.threads.sweep(is_stale);
        self.connecting
            .retain(|_, it| it.as_ref().is_some_and(|it| !is_stale(it.0, it.1)));
        for (pid, pending) in &mut self.go_processes {
            pending.sweep(|time| is_stale(*pid, time));
        }
    }
}
