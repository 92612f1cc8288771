//! The deadlocks that the inspector found, with each thread's syscall and stack from the trace.

use crate::accounts::WaitExplainer;
use rtrace_model::{
    Deadlock, Event, Fact, Finding, Kind, Reason, StuckThread, Suspect, Task, ThreadActivity, Tid,
};

const MOST: usize = 64;

#[derive(Default)]
pub struct Deadlocks(Vec<Deadlock>);

impl Deadlocks {
    /// Call this for every event, after `explainer` has observed it.
    pub fn observe(&mut self, event: &Event<'_>, explainer: &WaitExplainer) {
        if let Kind::Fact(Fact::Finding(Finding::Deadlock(cycle))) = event.kind {
            let member = |(relation, thread): &(_, _)| {
                let mut stuck = StuckThread {
                    task: Task::from(thread),
                    reason: Reason::plain(ThreadActivity::Blocked),
                    symbol: None,
                    stack: None,
                };
                describe(&mut stuck, explainer);
                (stuck, *relation)
            };
            if self.0.len() < MOST
                && !cycle.is_empty()
                && !cycle.iter().all(|(_, it)| self.has(Tid(it.tid)))
            {
                self.0.push(cycle.iter().map(member).collect());
            }
        } else if let (Kind::Blocked(_), Some(task)) = (event.kind, event.task) {
            let members = self.0.iter_mut().flatten().map(|(stuck, _)| stuck);
            members
                .filter(|it| it.task.tid == task.tid && it.reason.call.is_none())
                .for_each(|it| describe(it, explainer));
        } else if let (Kind::Syscall(syscall), Some(task)) = (event.kind, event.task)
            && syscall
                .call
                .errno()
                .is_some_and(|it| [libc::ETIMEDOUT, libc::EAGAIN].contains(&it.0.into()))
        {
            // A thread gave up its wait, so its cycle was not a deadlock. A Java thread cannot give
            // up a monitor, though the JVM waits for it in steps that time out.
            let has_given_up = |it: &StuckThread| {
                it.task.tid == task.tid && it.reason.suspect() != Some(Suspect::Monitor)
            };
            self.0
                .retain(|cycle| !cycle.iter().any(|(it, _)| has_given_up(it)));
        }
    }

    pub fn has(&self, tid: Tid) -> bool {
        self.0.iter().flatten().any(|(it, _)| it.task.tid == tid)
    }

    pub fn close(mut self, explainer: &WaitExplainer) -> Vec<Deadlock> {
        for (stuck, _) in self.0.iter_mut().flatten() {
            stuck.symbol = explainer.symbol(stuck.task.pid, &stuck.reason.object);
        }
        self.0
    }
}

fn describe(stuck: &mut StuckThread, explainer: &WaitExplainer) {
    if let Some((episode, stack)) = explainer.current(stuck.task.tid) {
        (stuck.reason, stuck.stack) = (episode.doing.reason.clone(), stack.cloned());
    }
}
