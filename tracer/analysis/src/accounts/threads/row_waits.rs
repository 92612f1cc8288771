//! What inspections have shown of a database backend's waits for row locks.
//!
//! The waker of such a wait proves nothing. A timer wakes the backend to check for a deadlock, and one
//! that is not first in line is woken by the waiter before it.

use crate::accounts::history::{Episode, ThreadHistory};
use rtrace_model::{
    Nanos, Relation, RowWait, Suspect, Task, ThreadActivity, WaitObject, WaitPurpose,
};

/// One look at a backend that is not traced names a holder only if that has had the row this long.
/// The holders of a busy row change too fast for a look to stand for any of them.
const SETTLED: Nanos = Nanos(40_000_000);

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
            return history.add_look(look(wait, time));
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

fn look(wait: &RowWait, time: Nanos) -> Episode {
    let mut look = Episode::plain(ThreadActivity::Blocked, time, time);
    let call = wait.call.as_deref().and_then(rtrace_syscall::by_name);
    look.doing.reason.call = call.map(|row| row.name);
    look.doing.reason.object = WaitObject::Suspect(Suspect::RowLock);
    let holder = wait
        .holder
        .filter(|it| time - Nanos(it.since_ns) >= SETTLED);
    look.other = holder.map(|it| (Relation::Holder, Task::from(&it.process)));
    look
}
