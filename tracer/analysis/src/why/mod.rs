//! `--why`: an account of each thread's whole life, and a diagnosis of them all.

mod deadlocks;
mod diagnosis;
mod lifetime;
mod occupation;
mod stalls;
#[cfg(test)]
mod tests;

use std::mem;

use anyhow::Result;
use rustc_hash::FxHashSet;

use self::{
    deadlocks::Deadlocks,
    diagnosis::DiagnosisDraft,
    lifetime::{StuckWait, ThreadLifetime},
    stalls::Stalls,
};
use crate::{
    accounts::{Account, Accounts, Attribution, WaitExplainer},
    runner::Runner,
    sockets::Sockets,
};
use rtrace_model::{
    Diagnosis, Event, EventSink, EventType, Fact, Finding, Kind, LossCause, Lost, Nanos, Pid,
    ReportPart, ReportSink, Run, Suspect, Task, TimeAccount, WaitObject, WaitPurpose,
};

/// The most stuck threads that the diagnosis lists.
const STUCK: usize = 256;

/// Reports an account when each thread exits, and a diagnosis at the end of the trace. Memory use
/// is proportional to the number of threads that are alive at once.
pub struct Why<S> {
    began: Nanos,
    has_commands: bool,
    /// The wall clock minus the monotonic clock, as of the latest event.
    to_wall: u64,
    accounts: Accounts<RunnerDetail>,
    sockets: Sockets,
    /// The processes that have had more than one thread.
    threaded: FxHashSet<Pid>,
    explainer: WaitExplainer,
    deadlocks: Deadlocks,
    draft: DiagnosisDraft,
    sink: S,
}

struct RunnerDetail {
    attribution: Attribution,
    lifetime: ThreadLifetime,
    stalls: Stalls,
}

impl<S: ReportSink<TimeAccount> + ReportSink<Diagnosis>> Why<S> {
    pub fn new(run: &Run, has_commands: bool, sink: S) -> Self {
        Self {
            began: run.began,
            has_commands,
            to_wall: run.wall.0.wrapping_sub(run.began.0),
            accounts: Accounts::default(),
            sockets: Sockets::new(true),
            threaded: FxHashSet::default(),
            explainer: WaitExplainer::default(),
            deadlocks: Deadlocks::default(),
            draft: DiagnosisDraft::default(),
            sink,
        }
    }

    pub fn into_sink(self) -> S {
        self.sink
    }

    /// Reports a runner's account, and adds it to the diagnosis.
    fn close(&mut self, open: Account<RunnerDetail>, now: Nanos, has_ended: bool) -> Result<()> {
        let Account {
            task,
            clock,
            detail,
        } = open;
        let RunnerDetail {
            mut attribution,
            mut lifetime,
            stalls,
        } = detail;
        attribution.finish(&task, &mut lifetime, &self.explainer);
        let (began, stuck) = (lifetime.began, lifetime.stuck.take());
        let mut account = lifetime.close(now, &task, &clock, &self.explainer);
        account.stall = stalls.close((!has_ended).then_some(now), &task, &self.explainer);
        let is_deadlocked = self.deadlocks.has(task.tid);
        let stuck = stuck.filter(|it| is_deadlocked || it.time.0 >= account.wall.0 / 2);
        let wall = Nanos(began.0.wrapping_add(self.to_wall));
        self.sink.report(&ReportPart {
            began,
            task: Some(&task),
            stack: stuck.as_ref().and_then(|it| it.thread.stack.as_ref()),
            ..ReportPart::at(now, wall, &account)
        })?;
        if let Some(StuckWait {
            thread, purpose, ..
        }) = stuck
            && matches!(
                thread.reason.object,
                WaitObject::Futex(_) | WaitObject::Lock(_) | WaitObject::Suspect(Suspect::Monitor)
            )
            && !is_deadlocked
        {
            let all = &mut self.draft.diagnosis.stuck;
            match purpose {
                WaitPurpose::CurrentWork => all.insert(0, thread),
                WaitPurpose::Unknown => all.push(thread),
                WaitPurpose::Background | WaitPurpose::NewWork => {}
            }
            all.truncate(STUCK);
        }
        let is_alone = !self.threaded.contains(&task.pid);
        self.draft.add(task, account, is_alone);
        Ok(())
    }

    fn add_loss(&mut self, lost: Lost) {
        use EventType::{Exit, Fault, Syscall, Task, Wait};
        self.draft.diagnosis.is_cut_off |= lost == Lost::CUT_OFF;
        // `Unfollowed` means that a task lost only its perf events: its syscalls and waits are
        // traced.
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
        let ended = mem::take(&mut self.draft.diagnosis.waiting);
        for account in self.accounts.take_all() {
            // A syscall or a wait is recorded when it ends, so a truncated file lacks the last one.
            let end = if self.draft.diagnosis.is_cut_off {
                account.detail.lifetime.known_until
            } else {
                now
            };
            self.close(account, end, false)?;
        }
        self.draft.diagnosis.waiting.extend(ended);
        self.draft.diagnosis.deadlocks = mem::take(&mut self.deadlocks).close(&self.explainer);
        let diagnosis = self.draft.close(now - self.began);
        self.sink.report(&ReportPart::at(now, wall, diagnosis))
    }

    fn add(&mut self, event: &Event<'_>, task: &Task) {
        let new = || RunnerDetail {
            attribution: Attribution::default(),
            lifetime: ThreadLifetime::new(event.began),
            stalls: Stalls::default(),
        };
        let Some(Account { detail, .. }) = self.accounts.charge(event, new) else {
            return;
        };
        detail.lifetime.observe(event);
        if let Kind::Syscall(syscall) = event.kind {
            detail.stalls.call(event, task, syscall, &self.explainer);
        }
        let (explainer, sockets) = (&mut self.explainer, &self.sockets);
        detail
            .attribution
            .add(event, &mut detail.lifetime, explainer, sockets);
        if !task.is_main() {
            self.threaded.insert(task.pid);
        }
    }
}

impl<S: ReportSink<TimeAccount> + ReportSink<Diagnosis>> EventSink for Why<S> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        // Signals and io_uring completions can arrive after their thread's exit.
        if matches!(event.kind, Kind::Signal(_) | Kind::Uring(_))
            || !self.has_commands && matches!(event.kind, Kind::Fact(Fact::Process(_)))
        {
            return Ok(());
        }
        if let Kind::Fact(Fact::Finding(Finding::Parked(_))) = event.kind {
            return self.sink.event(event);
        }
        self.sockets.observe(event);
        self.explainer.observe(event, &self.sockets);
        self.deadlocks.observe(event, &self.explainer);
        if let Kind::Lost(lost) = event.kind {
            self.add_loss(lost);
            return self.sink.event(event);
        }
        let Some((runner, task)) = Runner::of(event)
            .zip(event.task)
            .filter(|_| !matches!(event.kind, Kind::Fact(Fact::Finding(_))))
        else {
            return Ok(());
        };
        self.to_wall = event.wall.0.wrapping_sub(event.began.0);
        if let Kind::Exec {
            former: Some(former),
            ..
        } = event.kind
            && let Some(account) = self.accounts.remove(Runner::Thread(former))
        {
            self.accounts.insert(runner, account);
        }
        self.add(event, task);
        if let Kind::Exit(exit) = event.kind
            && let Some(account) = self.accounts.remove(runner)
        {
            self.close(account, event.ended, true)?;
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
