//! What inspections have shown of a database backend's waits for row locks.
//!
//! The waker of such a wait proves nothing. A timer wakes the backend to check for a deadlock, and one
//! that is not first in line is woken by the waiter before it.

use crate::accounts::history::{Episode, ThreadHistory};
use rtrace_model::{
    Nanos, Relation, RowWait, Suspect, Task, ThreadActivity, WaitObject, WaitPurpose,
};

/// The inspections of a thread since its last syscall returned. A syscall that began during an
/// inspection may be a wait for something else, so only one that spans an inspection counts.
#[derive(Default)]
pub struct RowWaits {
    /// The start and the end of the last inspection.
    seen: Option<(Nanos, Nanos)>,
    /// The longest time for which one backend is known to have held the row.
    longest: Option<Tenure>,
}

struct Tenure {
    holder: Task,
    from: Nanos,
    to: Nanos,
    /// When the inspection that showed this began.
    read_from: Nanos,
}

impl RowWaits {
    /// Notes an inspection that ended at `time`, and updates the thread's `history`.
    pub fn add(&mut self, history: &mut ThreadHistory, wait: &RowWait, time: Nanos) {
        // An inspection after the end of the trace has the time of that end, and may be of a later wait.
        let Some(since) = wait.since_ns.map(Nanos).filter(|it| *it < time) else {
            return;
        };
        if history.since.is_none() {
            return add_untraced(history, wait, since, time);
        }
        let read_from = Nanos(wait.read_from_ns);
        // Only a long syscall is known while it lasts.
        let current = history.current.as_mut();
        let began = current.as_ref().map_or(Nanos(0), |it| it.from);
        if read_from < began {
            return;
        }
        self.seen = Some((read_from, time));
        let tenure = wait.holder.as_ref().map(|it| {
            let (from, to) = match it.ends_wait {
                true => (Nanos(0), Nanos(u64::MAX)),
                false => (began.max(Nanos(it.since_ns)), time),
            };
            let holder = Task::from(&it.process);
            Tenure {
                holder,
                from,
                to,
                read_from,
            }
        });
        let earlier = self.longest.take().filter(|it| it.read_from >= began);
        self.longest = earlier
            .into_iter()
            .chain(tenure)
            .max_by_key(|it| it.to - it.from);
        if let Some(current) = current {
            current.doing.reason.object = WaitObject::Suspect(Suspect::RowLock);
            current.purpose = WaitPurpose::CurrentWork;
            current.other = self.holder(began, time);
        }
    }

    /// Call this when the thread's syscall has returned.
    #[inline]
    pub fn clear(&mut self) {
        if self.seen.take().is_some() {
            self.longest = None;
        }
    }

    /// Whether the thread's latest syscall, which has lasted from `began` to `ended`, waited for a row.
    pub fn is_seen_within(&self, began: Nanos, ended: Nanos) -> bool {
        self.seen
            .is_some_and(|(from, to)| began <= from && to <= ended)
    }

    /// The backend that held the row for most of that syscall, which was blocked from `from` to `to`.
    pub fn holder(&self, from: Nanos, to: Nanos) -> Option<(Relation, Task)> {
        let tenure = self.longest.as_ref().filter(|it| it.read_from >= from)?;
        let held = to.min(tenure.to) - from.max(tenure.from);
        let is_most = held.0 != 0 && held.is_most_of(to - from);
        is_most.then(|| (Relation::Holder, tenure.holder.clone()))
    }
}

/// The backend's own record says since when it has waited, so even a late look covers the whole wait.
fn add_untraced(history: &mut ThreadHistory, wait: &RowWait, since: Nanos, time: Nanos) {
    let holder = wait.holder.map(|it| (it, since.max(Nanos(it.since_ns))));
    let holder = holder.filter(|(_, from)| (time - *from).is_most_of(time - since));
    let from = holder.map_or(since, |(_, from)| from);
    let mut period = Episode::plain(ThreadActivity::Blocked, from, time);
    let call = wait.call.as_deref().and_then(rtrace_syscall::by_name);
    period.doing.reason.call = call.map(|row| row.name);
    period.doing.reason.object = WaitObject::Suspect(Suspect::RowLock);
    period.other = holder.map(|(it, _)| (Relation::Holder, Task::from(&it.process)));
    history.add_period(period);
}
