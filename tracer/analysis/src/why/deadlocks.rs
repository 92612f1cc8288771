//! The deadlocks that the inspector found, with each thread's syscall and stack from the trace.

use rustc_hash::FxHashSet;

use crate::accounts::WaitExplainer;
use rtrace_model::{
    Deadlock, Event, Fact, Finding, FoundThread, Kind, Reason, Relation, StuckThread, Suspect,
    Task, ThreadActivity, Tid, WaitObject,
};

const MOST: usize = 64;
const MOST_AT_MONITORS: usize = 1 << 16;

#[derive(Default)]
pub struct Deadlocks {
    cycles: Vec<Deadlock>,
    /// The threads that waited for a Java monitor when they were last inspected. The JVM waits in
    /// steps that time out, so the trace alone may not show this when a cycle is found.
    at_monitors: FxHashSet<Tid>,
    /// The thread of the last finding, if that was `AwaitsMonitor`. The inspector sends the thread's
    /// `Blocked` finding next.
    just_seen_at_monitor: Option<Tid>,
}

impl Deadlocks {
    /// Call this for every event, after `explainer` has observed it.
    pub fn observe(&mut self, event: &Event<'_>, explainer: &WaitExplainer) {
        let Some(&Task { tid, .. }) = event.task else {
            return;
        };
        if let Kind::Fact(Fact::Finding(finding)) = event.kind {
            self.add_finding(tid, finding, explainer);
        } else if let Kind::Blocked(_) = event.kind {
            let members = self.cycles.iter_mut().flatten().map(|(stuck, _)| stuck);
            members
                .filter(|it| it.task.tid == tid && it.reason.call.is_none())
                .for_each(|it| describe(it, explainer));
        } else if let Kind::Syscall(syscall) = event.kind
            && syscall
                .call
                .errno()
                .is_some_and(|it| [libc::ETIMEDOUT, libc::EAGAIN].contains(&it.0.into()))
        {
            // A thread gave up its wait, so its cycle was not a deadlock. A Java thread cannot give
            // up a monitor.
            let has_given_up = |it: &StuckThread| {
                it.task.tid == tid && it.reason.suspect() != Some(Suspect::Monitor)
            };
            self.cycles
                .retain(|cycle| !cycle.iter().any(|(it, _)| has_given_up(it)));
        }
    }

    fn add_finding(&mut self, tid: Tid, finding: &Finding, explainer: &WaitExplainer) {
        let is_at_monitor = self.just_seen_at_monitor.take() == Some(tid);
        match finding {
            Finding::AwaitsMonitor { .. } => self.just_seen_at_monitor = Some(tid),
            Finding::Blocked { .. } if is_at_monitor => {
                if self.at_monitors.len() == MOST_AT_MONITORS {
                    self.at_monitors.clear();
                }
                self.at_monitors.insert(tid);
            }
            Finding::Blocked { .. } => _ = self.at_monitors.remove(&tid),
            Finding::Deadlock(cycle) => self.add_cycle(cycle, explainer),
            _ => {}
        }
    }

    fn add_cycle(&mut self, cycle: &[(Relation, FoundThread)], explainer: &WaitExplainer) {
        if self.cycles.len() == MOST || cycle.iter().all(|(_, it)| self.has(Tid(it.tid))) {
            return;
        }
        let member = |(relation, thread): &(_, FoundThread)| {
            let mut stuck = StuckThread {
                task: Task::from(thread),
                reason: match self.at_monitors.contains(&Tid(thread.tid)) {
                    true => Reason::due_to(ThreadActivity::Blocked, Suspect::Monitor),
                    false => Reason::plain(ThreadActivity::Blocked),
                },
                symbol: None,
                stack: None,
            };
            describe(&mut stuck, explainer);
            (stuck, *relation)
        };
        self.cycles.push(cycle.iter().map(member).collect());
    }

    pub fn has(&self, tid: Tid) -> bool {
        self.cycles
            .iter()
            .flatten()
            .any(|(it, _)| it.task.tid == tid)
    }

    pub fn close(mut self, explainer: &WaitExplainer) -> Vec<Deadlock> {
        for (stuck, _) in self.cycles.iter_mut().flatten() {
            stuck.symbol = explainer.symbol(stuck.task.pid, &stuck.reason.object);
        }
        self.cycles
    }
}

fn describe(stuck: &mut StuckThread, explainer: &WaitExplainer) {
    if let Some((episode, stack)) = explainer.current(stuck.task.tid) {
        let is_at_monitor = stuck.reason.suspect() == Some(Suspect::Monitor);
        (stuck.reason, stuck.stack) = (episode.doing.reason.clone(), stack.cloned());
        if is_at_monitor {
            stuck.reason.object = WaitObject::Suspect(Suspect::Monitor);
        }
    }
}
