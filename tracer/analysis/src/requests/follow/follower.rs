//! Gives each event to the task and the trail that it belongs to.

use rustc_hash::FxHashMap;

use super::{
    charging::Charged,
    signs::{Sign, deadline},
    tasks::{Reader, TaskJob, TaskKey, Tasks},
    threads::{FollowedThreads, FutexWait},
    trails::{Manner, PendingReads, Trail},
};
use crate::accounts::{Generations, JobSwitch};
use rtrace_model::{CallSite, Event, Fact, Finding, Kind, Nanos, Pid, Task, Tid, Waker};

const MOST_CONNECTING: usize = 1 << 13;

#[derive(Default)]
pub struct Follower {
    pub(super) tasks: Tasks,
    pub(super) threads: FollowedThreads,
    go_processes: FxHashMap<Pid, PendingReads>,
    /// The trail in which each socket was connected, until its first request.
    pub(super) connecting: Generations<u64, Option<(Pid, Nanos, Trail)>, MOST_CONNECTING>,
    /// `None` between events.
    pub(super) current: Option<Current>,
    /// The scheduler is traced, so time that is not in a wait was on a CPU.
    pub(super) has_waits: bool,
}

/// What is known of the event that is being processed.
#[derive(Clone, Copy)]
pub(super) struct Current {
    pub(super) pid: Pid,
    pub(super) tid: Tid,
    pub(super) now: Nanos,
    sign: Sign,
    pub(super) job: Option<TaskJob>,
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
                thread.pending.poll(has_slept, deadline(event), now);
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
            Sign::Read(inode) if lane == Lane::GoProcess => {
                self.tasks
                    .note_read(inode, Reader::new(task.pid, event.runtime_task?));
                self.pending()?.read(inode, now);
            }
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
            Sign::TimedOut(address) => self.threads.note_timed_wait(task.pid, address),
            Sign::Signal(key) => {
                let mut trail = self.threads.take_loan(task.tid, now).unwrap_or_default();
                self.tasks.credit(&mut trail.task, &trail.work);
                self.threads.signal(task, key, trail, now);
            }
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
        for mut trail in trails {
            self.tasks.credit(&mut trail.task, &trail.work);
            pending.take_up(key, trail, task.tid, now);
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
            self.tasks
                .suspended(pid, found, CallSite::of(event.stack?)?, now);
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

    pub(super) fn pending(&mut self) -> Option<&mut PendingReads> {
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
