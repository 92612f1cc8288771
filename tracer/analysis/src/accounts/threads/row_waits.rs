//! What inspections have shown of a database backend's waits for row locks.
//!
//! The waker of such a wait proves nothing. A timer wakes the backend to check for a deadlock, and one
//! that is not first in line is woken by the waiter before it.

use crate::accounts::history::{Episode, ThreadHistory};
use rtrace_model::{
    Nanos, Relation, RowWait, Suspect, Task, ThreadActivity, WaitObject, WaitPurpose,
};

/// The latest syscall in which a thread was seen to wait for a row.
#[derive(Default)]
pub struct RowWaits {
    /// When the thread was last seen waiting.
    seen: Option<Nanos>,
    /// The longest time for which one backend is known to have held the row in that syscall.
    longest: Option<(Task, Nanos, Nanos)>,
}

impl RowWaits {
    /// Notes an inspection that ended at `time`, and updates the thread's `history`.
    pub fn add(&mut self, history: &mut ThreadHistory, wait: &RowWait, time: Nanos) {
        if history.since.is_none() {
            return add_untraced(history, wait, time);
        }
        // A syscall that began during the inspection may be a wait for something else.
        let current = history.current.as_mut();
        let Some(current) = current.filter(|it| it.from.0 <= wait.read_from_ns) else {
            return;
        };
        if !self.is_seen_since(current.from) {
            self.longest = None;
        }
        self.seen = Some(time);
        let tenure = wait.holder.as_ref().map(|it| match it.ends_wait {
            true => (Task::from(&it.process), Nanos(0), Nanos(u64::MAX)),
            false => (
                Task::from(&it.process),
                current.from.max(Nanos(it.since_ns)),
                time,
            ),
        });
        let tenures = self.longest.take().into_iter().chain(tenure);
        self.longest = tenures.max_by_key(|(_, from, to)| *to - *from);
        current.doing.reason.object = WaitObject::Suspect(Suspect::RowLock);
        current.purpose = WaitPurpose::CurrentWork;
        current.other = self.holder(current.from, time);
    }

    /// Call this when the thread's syscall has returned.
    #[inline]
    pub fn clear(&mut self) {
        self.seen = None;
    }

    /// Whether the syscall that began at `began`, and is the thread's latest, waited for a row.
    pub fn is_seen_since(&self, began: Nanos) -> bool {
        self.seen.is_some_and(|it| it >= began)
    }

    /// The backend that held the row for most of that syscall, which was blocked from `from` to `to`.
    pub fn holder(&self, from: Nanos, to: Nanos) -> Option<(Relation, Task)> {
        let (holder, first, last) = self.longest.as_ref()?;
        let held = to.min(*last) - from.max(*first);
        (held.0 != 0 && held.is_most_of(to - from)).then(|| (Relation::Holder, holder.clone()))
    }
}

/// The backend's own record says since when it has waited, so even a late look covers the whole wait.
fn add_untraced(history: &mut ThreadHistory, wait: &RowWait, time: Nanos) {
    let Some(since) = wait.since_ns.map(Nanos).filter(|it| *it < time) else {
        return;
    };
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
