//! The numbers of `top`. Events are summed for one interval, handed on as [`ActivityTables`], and
//! forgotten.

mod callers;
mod calls;
mod files;
mod functions;
mod snapshot;
#[cfg(test)]
mod tests;
mod threads;

use anyhow::Result;

use self::{
    calls::CallActivity, files::FileActivity, functions::FunctionActivity, threads::ThreadLoads,
};
pub use self::{
    files::Naming,
    snapshot::{
        ActivityColumn, ActivityMeasure, ActivityRemark, ActivityRow, ActivityTable, ActivityTables,
    },
};
use crate::sockets::{PollTarget, PollTargets};
use rtrace_model::{Event, EventSink, Fact, Kind, Lost, Nanos};

/// Receives the tables of each interval. Any method may end the trace by returning an error.
pub trait Watcher {
    fn show(&mut self, snapshot: ActivityTables) -> Result<()>;

    /// Called many times a second.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }

    /// Receives the last, partial interval when the trace ends.
    fn finish(&mut self, rest: ActivityTables) -> Result<()>;
}

pub struct ActivityMonitor<W> {
    watcher: W,
    interval: Nanos,
    /// When the current interval began. `None` until the first event or pause.
    began: Option<Nanos>,
    losses: Vec<Lost>,
    functions: FunctionActivity,
    calls: CallActivity,
    files: FileActivity,
    threads: ThreadLoads,
    polls: PollTargets,
}

impl<W: Watcher> ActivityMonitor<W> {
    pub fn new(interval: Nanos, naming: Naming, watcher: W) -> Self {
        Self {
            watcher,
            interval,
            began: None,
            losses: Vec::new(),
            functions: FunctionActivity::default(),
            calls: CallActivity::default(),
            files: FileActivity::new(naming),
            threads: ThreadLoads::default(),
            polls: PollTargets::default(),
        }
    }

    fn take(&mut self, now: Nanos) -> ActivityTables {
        let began = self.began.replace(now).unwrap_or(now);
        let seconds = (now - began).0.max(1) as f64 / 1e9;
        ActivityTables {
            length: now - began,
            losses: std::mem::take(&mut self.losses),
            tables: vec![
                self.functions.take(),
                self.calls.take(seconds),
                self.files.take(seconds),
                self.threads.take(began, now),
            ],
        }
    }
}

/// The empty tables to show before the first interval ends.
pub fn blank() -> ActivityTables {
    ActivityTables {
        tables: vec![functions::TABLE, calls::TABLE, files::TABLE, threads::TABLE],
        ..ActivityTables::default()
    }
}

impl<W: Watcher> EventSink for ActivityMonitor<W> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.began.get_or_insert(event.ended);
        self.polls.observe(event);
        if let Kind::Fact(Fact::Finding(_)) = event.kind {
            return Ok(());
        }
        self.threads.add(event);
        if let Kind::Lost(lost) = event.kind {
            match self
                .losses
                .iter_mut()
                .find(|sum| (sum.kind, sum.cause) == (lost.kind, lost.cause))
            {
                Some(sum) => sum.count = sum.count.saturating_add(lost.count),
                None => self.losses.push(lost),
            }
        } else if let Kind::Sample(sample) = event.kind {
            self.functions.add(event.stack, sample.period);
        } else if let (Kind::Syscall(syscall), Some(task)) = (event.kind, event.task)
            && syscall.call.result.is_some()
        {
            self.calls.add(syscall, task, event.stack);
            let polled = match self.polls.of(task.pid, &syscall.call) {
                Some(PollTarget::File(file)) => Some(file),
                Some(PollTarget::Several) | None => None,
            };
            self.files.add(syscall, polled, task, event.stack);
        }
        Ok(())
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        if now - *self.began.get_or_insert(now) >= self.interval {
            let snapshot = self.take(now);
            self.watcher.show(snapshot)?;
        }
        self.watcher.check()
    }

    fn finish(&mut self, now: Nanos, _wall: Nanos) -> Result<()> {
        let rest = self.take(now);
        self.watcher.finish(rest)
    }
}
