//! Adopts orphans: new tasks whose fork event never arrives, because the parent was killed during
//! the fork or clone.

use super::{TraceeMode, Tracer};
use crate::{settings::BLOCKED_AFTER, targets::Follow};
use rtrace_kernel::{processes, ptrace::Stop, status::TaskStatus};
use rtrace_model::{Nanos, Pid, Tid};

/// How often to check whether a new task's fork event can still arrive.
const PERIOD: Nanos = Nanos(2_000_000);

impl Tracer {
    /// Adopts the tasks whose fork event is overdue or cannot arrive. Returns when to check again.
    pub(super) fn adopt_orphans(&mut self, now: Nanos) -> Option<Nanos> {
        if self.unclaimed.is_empty() {
            return None;
        }
        if now >= self.next_adoption {
            self.next_adoption = now + PERIOD;
            let orphans = self.unclaimed.iter().filter(|&(&tid, &(_, since))| {
                now - since >= BLOCKED_AFTER || now - since >= PERIOD && !self.may_be_claimed(tid)
            });
            Vec::from_iter(orphans.map(|(tid, _)| *tid))
                .into_iter()
                .for_each(|tid| self.adopt(tid));
        }
        Some(self.next_adoption)
    }

    /// Call after an exec. It has killed the other threads of `pid`, so their fork events are lost.
    pub(super) fn adopt_children_of(&mut self, pid: Pid) {
        let children = self
            .unclaimed
            .keys()
            .filter(|tid| processes::parent_of(&Pid(tid.0)) == Some(pid));
        Vec::from_iter(children.copied())
            .into_iter()
            .for_each(|tid| self.adopt(tid));
    }

    /// Whether the fork event for `tid` may still arrive. A thread does not sleep between creating
    /// a task and stopping for that event, so some thread of the parent must be awake.
    fn may_be_claimed(&self, tid: Tid) -> bool {
        let status = TaskStatus::of(tid);
        let [Some(pid), Some(parent)] = ["Tgid", "PPid"].map(|key| status.numbers(key).next())
        else {
            return true;
        };
        let maker = Pid(if pid == tid.0 { parent } else { pid });
        self.tasks.iter().any(|(&other, task)| {
            task.identity.pid() == maker
                && TaskStatus::of(other)
                    .text("State")
                    .starts_with(['R', 'D', 't'])
        })
    }

    pub(super) fn adopt(&mut self, tid: Tid) {
        let pid = processes::process_of(Pid(tid.0)).unwrap_or(Pid(tid.0));
        let is_dying = matches!(
            self.unclaimed.get(&tid),
            Some((Stop::Exiting | Stop::Ended(_), _))
        );
        let mode = match self.rules.follow {
            // A thread that is killed with its process before its first instruction is not shown.
            _ if is_dying && pid.0 != tid.0 || !self.is_showing => TraceeMode::Hidden,
            Follow::Children => TraceeMode::Shown,
            Follow::Threads if pid.0 != tid.0 => TraceeMode::Shown,
            Follow::Nothing if pid.0 != tid.0 => TraceeMode::Bystander,
            Follow::Threads | Follow::Nothing => TraceeMode::Unwanted,
        };
        self.adopted.insert(tid);
        self.claim(pid, tid, mode, None);
    }
}
