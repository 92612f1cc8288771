//! `--why`: adds up calls, waits and faults into an account of each thread's time.

mod causes;
mod objects;
mod occupation;
mod thread;

use std::{cmp::Reverse, mem};

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::{causes::TimeByCause, thread::ThreadHistory};
use crate::model::{
    AccountedCause, Event, EventSink, EventType, Kind, LossCause, Lost, Nanos, Occupation, Pid,
    Run, Tid, TimeAccount, Verdict, WaitObject,
};

/// How many threads the verdict shows one by one.
const LEADERS: usize = 4;
/// How many of the waiting threads it knows by name.
const WAITING: usize = 4096;
/// A thread that has just ended may still be the object of a join.
const RECENT: usize = 256;

/// Passes on an account as each thread ends, and a verdict at the end. Memory goes by the number of
/// threads alive at once.
pub struct Why<S> {
    began: Nanos,
    /// What to add to a time for the wall clock, as of the latest event.
    to_wall: u64,
    threads: FxHashMap<Tid, ThreadHistory>,
    recent: Vec<(Pid, Tid)>,
    verdict: Verdict,
    busy: TimeByCause,
    idle: TimeByCause,
    sink: S,
}

impl<S: EventSink> Why<S> {
    pub fn new(run: &Run, sink: S) -> Self {
        Self {
            began: run.began,
            to_wall: run.wall.0.wrapping_sub(run.began.0),
            threads: FxHashMap::default(),
            recent: Vec::new(),
            verdict: Verdict::default(),
            busy: TimeByCause::default(),
            idle: TimeByCause::default(),
            sink,
        }
    }

    fn close(&mut self, thread: ThreadHistory, now: Nanos) -> Result<()> {
        let began = thread.first();
        let (task, account) = thread.close(now);
        let wall = Nanos(began.0.wrapping_add(self.to_wall));
        let event = Event::about_the_trace(now, wall, Kind::Account(&account));
        self.sink.event(&Event {
            began,
            task: Some(&task),
            ..event
        })?;
        if self.recent.len() == RECENT {
            self.recent.remove(0);
        }
        self.recent.push((task.pid, task.tid));
        let verdict = &mut self.verdict;
        if let Occupation::Waiting(reason) = account.occupation {
            verdict.waiting_threads += 1;
            if verdict.waiting.len() == WAITING {
                verdict.waiting.drain(..WAITING / 2);
            }
            verdict.waiting.push((task, reason));
        } else if account.occupation == Occupation::Idle {
            verdict.idle_threads += 1;
            account
                .items
                .iter()
                .for_each(|item| self.idle.add_item(item));
        } else {
            verdict.busy_threads += 1;
            own_items(&account).for_each(|item| self.busy.add_item(item));
            verdict.leaders.push((task, account));
            let own_time = |account: &TimeAccount| {
                own_items(account).fold(Nanos(0), |sum, item| sum + item.time)
            };
            verdict
                .leaders
                .sort_by_cached_key(|(_, account)| Reverse(own_time(account)));
            verdict.leaders.truncate(LEADERS);
        }
        Ok(())
    }

    fn add_loss(&mut self, lost: Lost) {
        use EventType::{Exit, Fault, Syscall, Task, Wait};
        self.verdict.is_cut_off |= lost == Lost::CUT_OFF;
        // A task that has lost its perf events still has its calls and waits traced.
        let sum = if lost.kind == Task && lost.cause != LossCause::Unfollowed {
            &mut self.verdict.unfollowed
        } else if [Syscall, Wait, Fault, Exit].contains(&lost.kind) {
            &mut self.verdict.lost
        } else {
            return;
        };
        *sum = sum.saturating_add(lost.count);
    }

    fn conclude(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let mut threads: Vec<(Tid, ThreadHistory)> = self.threads.drain().collect();
        threads.sort_by_key(|(tid, _)| *tid);
        let ended = mem::take(&mut self.verdict.waiting);
        for (_, thread) in threads {
            // A call or a wait is recorded as it ends, so the one in progress at a cut is missing.
            let end = if self.verdict.is_cut_off {
                thread.known_until
            } else {
                now
            };
            self.close(thread, end)?;
        }
        self.verdict.waiting.extend(ended);
        let sum = |causes: &mut TimeByCause| TimeAccount {
            wall: causes.total(),
            items: mem::take(causes).into_items(),
            ..TimeAccount::default()
        };
        (self.verdict.busy, self.verdict.idle) = (sum(&mut self.busy), sum(&mut self.idle));
        self.verdict.elapsed = now - self.began;
        self.sink.event(&Event::about_the_trace(
            now,
            wall,
            Kind::Verdict(&self.verdict),
        ))
    }
}

/// A wait for a child is explained by the child's own account.
fn own_items(account: &TimeAccount) -> impl Iterator<Item = &AccountedCause> {
    account
        .items
        .iter()
        .filter(|item| !matches!(item.reason.object, WaitObject::Child(_)))
}

impl<S: EventSink> EventSink for Why<S> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        if let Kind::Lost(lost) = event.kind {
            self.add_loss(lost);
            return self.sink.event(event);
        }
        let Some(task) = event.task else {
            return Ok(());
        };
        self.to_wall = event.wall.0.wrapping_sub(event.began.0);
        if let Kind::Exec {
            former: Some(former),
            ..
        } = event.kind
            && let Some(thread) = self.threads.remove(&former)
        {
            self.threads.insert(task.tid, thread);
        }
        // It is out of the table while the others are looked up.
        let mut thread = match self.threads.remove(&task.tid) {
            Some(thread) => thread,
            // These can come after their thread's exit.
            None if matches!(event.kind, Kind::Signal(_) | Kind::Uring(_)) => return Ok(()),
            None => ThreadHistory::new(task, event.began),
        };
        thread.see(task, event.began);
        if matches!(
            event.kind,
            Kind::Wait(_) | Kind::Fault(_) | Kind::Syscall(_) | Kind::Sample(_)
        ) {
            thread.known_until = event.ended;
        }
        if let Kind::Wait(wait) = event.kind {
            thread.wait(event, wait);
        } else if let Kind::Fault(fault) = event.kind {
            thread.fault(event, fault);
        } else if let Kind::Syscall(syscall) = event.kind {
            let is_sibling = |tid| {
                self.threads
                    .get(&tid)
                    .is_some_and(|other| other.task.pid == task.pid)
                    || self.recent.contains(&(task.pid, tid))
            };
            thread.call(event, syscall, || {
                objects::of_call(&syscall.call, task, is_sibling)
            });
        } else if let Kind::Exit(_) = event.kind {
            return self.close(thread, event.ended);
        }
        self.threads.insert(task.tid, thread);
        Ok(())
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.sink.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let concluded = self.conclude(now, wall);
        concluded.and(self.sink.finish(now, wall))
    }
}
