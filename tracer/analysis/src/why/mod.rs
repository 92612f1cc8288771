//! `--why`: adds up calls, waits and faults into an account of each thread's time.

pub(super) mod causes;
pub(super) mod clients;
mod deadlocks;
mod diagnosis;
pub(super) mod explainer;
mod objects;
mod occupation;
mod purpose;
mod stalls;
#[cfg(test)]
mod tests;
pub(super) mod thread;
mod timeline;

use std::mem;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use self::{
    deadlocks::Deadlocks, diagnosis::DiagnosisDraft, explainer::Explainer, stalls::Stalls,
    thread::ThreadHistory,
};
use rtrace_model::{
    Diagnosis, Event, EventSink, EventType, Fact, Kind, LossCause, Lost, Nanos, Pid, ReportPart,
    ReportSink, Run, Task, Tid, TimeAccount, WaitObject, WaitPurpose,
};

/// How many stuck threads the diagnosis has.
const STUCK: usize = 256;

/// Passes on an account as each thread ends, and a diagnosis at the end. Memory goes by the number of
/// threads alive at once.
pub struct Why<S> {
    began: Nanos,
    has_commands: bool,
    /// What to add to a time for the wall clock, as of the latest event.
    to_wall: u64,
    threads: FxHashMap<Tid, (ThreadHistory, Stalls)>,
    /// The processes that have had more than one thread.
    threaded: FxHashSet<Pid>,
    explainer: Explainer,
    deadlocks: Deadlocks,
    draft: DiagnosisDraft,
    sink: S,
}

impl<S: ReportSink<TimeAccount> + ReportSink<Diagnosis>> Why<S> {
    pub fn new(run: &Run, has_commands: bool, sink: S) -> Self {
        Self {
            began: run.began,
            has_commands,
            to_wall: run.wall.0.wrapping_sub(run.began.0),
            threads: FxHashMap::default(),
            threaded: FxHashSet::default(),
            explainer: Explainer::default(),
            deadlocks: Deadlocks::default(),
            draft: DiagnosisDraft::default(),
            sink,
        }
    }

    fn close(&mut self, tid: Tid, now: Nanos, has_ended: bool) -> Result<()> {
        let Some((mut thread, stalls)) = self.threads.remove(&tid) else {
            return Ok(());
        };
        let (began, stuck) = (thread.first(), thread.stuck.take());
        let (task, mut account) = thread.close(now, &self.explainer);
        account.stall = stalls.close((!has_ended).then_some(now), &task, &self.explainer);
        let is_deadlocked = self.deadlocks.has(tid);
        let stuck = stuck.filter(|(_, time, _)| is_deadlocked || time.0 >= account.wall.0 / 2);
        let wall = Nanos(began.0.wrapping_add(self.to_wall));
        self.sink.report(&ReportPart {
            began,
            task: Some(&task),
            stack: stuck.as_ref().and_then(|(it, ..)| it.stack.as_ref()),
            ..ReportPart::at(now, wall, &account)
        })?;
        if let Some((stuck, _, purpose @ (WaitPurpose::InHand | WaitPurpose::Unknown))) = stuck
            && matches!(
                stuck.reason.object,
                WaitObject::Futex(_) | WaitObject::Lock(_)
            )
            && !is_deadlocked
        {
            let all = &mut self.draft.diagnosis.stuck;
            all.insert(
                if purpose == WaitPurpose::InHand {
                    0
                } else {
                    all.len()
                },
                stuck,
            );
            all.truncate(STUCK);
        }
        let is_alone = !self.threaded.contains(&task.pid);
        self.draft.add(task, account, is_alone);
        Ok(())
    }

    fn add_loss(&mut self, lost: Lost) {
        use EventType::{Exit, Fault, Syscall, Task, Wait};
        self.draft.diagnosis.is_cut_off |= lost == Lost::CUT_OFF;
        // A task that has lost its perf events still has its calls and waits traced.
        let sum = if lost.kind == Task && lost.cause != LossCause::Unfollowed {
            &mut self.draft.diagnosis.unfollowed
        } else if [Syscall, Wait, Fault, Exit].contains(&lost.kind) {
            &mut self.draft.diagnosis.lost
        } else {
            return;
        };
        *sum = sum.saturating_add(lost.count);
    }

    fn conclude(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let mut ends = Vec::from_iter(
            self.threads
                .iter()
                .map(|(tid, (thread, _))| (*tid, thread.known_until)),
        );
        ends.sort_unstable();
        let ended = mem::take(&mut self.draft.diagnosis.waiting);
        for (tid, known_until) in ends {
            // A call or a wait is recorded as it ends, so the one in progress at a cut is missing.
            let end = if self.draft.diagnosis.is_cut_off {
                known_until
            } else {
                now
            };
            self.close(tid, end, false)?;
        }
        self.draft.diagnosis.waiting.extend(ended);
        self.draft.diagnosis.deadlocks = mem::take(&mut self.deadlocks).close(&self.explainer);
        let diagnosis = self.draft.close(now - self.began);
        self.sink.report(&ReportPart::at(now, wall, diagnosis))
    }

    fn add(&mut self, event: &Event<'_>, task: &Task) {
        let new = || (ThreadHistory::new(task, event.began), Stalls::default());
        let (thread, stalls) = self.threads.entry(task.tid).or_insert_with(new);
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
        } else if let Kind::Sample(sample) = &event.kind {
            thread.sample(event, sample);
        } else if let Kind::Syscall(syscall) = event.kind {
            stalls.call(event, task, syscall, &self.explainer);
            thread.call(event, syscall, &mut self.explainer);
        }
        if task.pid.0 != task.tid.0 {
            self.threaded.insert(task.pid);
        }
    }
}

impl<S: ReportSink<TimeAccount> + ReportSink<Diagnosis>> EventSink for Why<S> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        // Signals and io_uring operations can come after their thread's exit.
        if matches!(event.kind, Kind::Signal(_) | Kind::Uring(_))
            || !self.has_commands && matches!(event.kind, Kind::Fact(Fact::Process(_)))
        {
            return Ok(());
        }
        self.explainer.observe(event);
        self.deadlocks.observe(event, &self.explainer);
        if let Kind::Lost(lost) = event.kind {
            self.add_loss(lost);
            return self.sink.event(event);
        }
        let Some(task) = event
            .task
            .filter(|_| !matches!(event.kind, Kind::Fact(Fact::Finding(_))))
        else {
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
        self.add(event, task);
        if let Kind::Exit(exit) = event.kind {
            self.close(task.tid, event.ended, true)?;
            if exit.ends_process {
                self.threaded.remove(&task.pid);
            }
        }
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
