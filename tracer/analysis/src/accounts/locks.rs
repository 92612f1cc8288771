//! Who held a lock during a wait for it.
//!
//! The thread that wakes a waiter has just released the lock, but it may have held the lock for
//! only a microsecond, after waiting in the same queue. So the releases of each lock are kept, and a
//! wait is blamed only on a thread that held the lock for most of that wait.

use super::{causes::rank, generations::Generations};
use rtrace_model::{Nanos, OpenFile, Pid, Reason, Relation, Task, WaitObject};

const MOST_LOCKS: usize = 4096;
const MOST_TENURES: usize = 12;

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub enum LockKey {
    Mutex(Pid, u64),
    /// A file lock, by the file's inode.
    File(u64),
}

/// A period during which one thread held a lock.
struct Tenure {
    holder: Task,
    from: Nanos,
    to: Nanos,
    /// The holder released the lock at `to`. Otherwise it was seen to hold the lock at that time.
    is_released: bool,
}

/// The recent tenures of each contended lock, in order of time.
#[derive(Default)]
pub struct LockTenures(Generations<LockKey, Vec<Tenure>, MOST_LOCKS>);

impl LockKey {
    /// The lock that a thread of `pid` waits for, if its wait is for a lock.
    pub fn of(pid: Pid, wait: &Reason) -> Option<Self> {
        match (&wait.object, wait.call?) {
            (WaitObject::Lock(address), _) => Some(Self::Mutex(pid, *address)),
            (WaitObject::File(bytes), "flock" | "fcntl" | "fcntl64") => {
                Some(Self::File(OpenFile::parse(bytes)?.stat.inode))
            }
            _ => None,
        }
    }

    pub fn relation(self) -> Relation {
        match self {
            Self::Mutex(..) => Relation::Holder,
            Self::File(_) => Relation::Owner,
        }
    }
}

impl LockTenures {
    /// Notes that `holder` held the lock at `time`, during a wait that began at `waited_from`.
    pub fn add(
        &mut self,
        lock: LockKey,
        holder: &Task,
        (waited_from, time): (Nanos, Nanos),
        is_released: bool,
    ) {
        let tenures = self.0.entry(lock);
        // A waiter is reported when it runs again, which is not always in the order of the releases.
        let place = tenures.partition_point(|it| it.to <= time);
        let party = |task: &Task| lock.relation().party(task);
        if let Some(after) = tenures.get_mut(place) {
            after.from = after.from.max(time);
        }
        let is_first_holder = tenures.len() == 1;
        let from = match tenures[..place].last_mut() {
            Some(before) if before.is_released => before.to,
            // Each waiter's inspection finds the same holder, and all of those make one tenure.
            Some(before) if party(&before.holder) == party(holder) => {
                // The tenure goes back to the start of the oldest wait, whichever waiter was
                // inspected first.
                if is_first_holder {
                    before.from = before.from.min(waited_from);
                }
                (before.holder, before.to, before.is_released) =
                    (holder.clone(), time, is_released);
                return;
            }
            // The lock changed hands unseen, at some time since the earlier holder was seen.
            Some(before) if before.to > waited_from => time,
            _ => waited_from,
        };
        let tenure = Tenure {
            holder: holder.clone(),
            from,
            to: time,
            is_released,
        };
        tenures.insert(place, tenure);
        if tenures.len() > MOST_TENURES {
            // Drop the tenure that is shortest for its age.
            let worth = |it: &Tenure| (it.to - it.from).0 as f64 / (time - it.to).0 as f64;
            let older = tenures[..MOST_TENURES].iter().enumerate();
            let least = older.min_by_key(|(_, it)| worth(it).to_bits());
            tenures.remove(least.map_or(0, |(index, _)| index));
        }
    }

    /// Notes a release of a lock whose other releases may have gone unseen. So the releaser gets a
    /// tenure only if it was seen to hold the lock.
    pub fn add_lone_release(&mut self, lock: LockKey, releaser: &Task, time: Nanos) {
        let before = self
            .0
            .get(&lock)
            .and_then(|all| all.iter().rfind(|it| it.to <= time));
        if before.is_some_and(|it| !it.is_released) {
            self.add(lock, releaser, (Nanos(0), time), true);
        }
    }

    /// The thread that held the lock for at least half of the time between `from` and `to`.
    pub fn holder(&self, lock: LockKey, from: Nanos, to: Nanos) -> Option<&Task> {
        let tenures = self.0.get(&lock)?;
        let party = |tenure: &Tenure| lock.relation().party(&tenure.holder);
        let held = tenures.iter().enumerate().map(|(index, tenure)| {
            let is_still_held =
                index + 1 == tenures.len() && !tenure.is_released && tenure.to > from;
            let end = if is_still_held { to } else { tenure.to.min(to) };
            (party(tenure), end - tenure.from.max(from))
        });
        let mut sums = Vec::new();
        rank(&mut sums, held);
        let (most, time) = sums.into_iter().max_by_key(|(_, time)| *time)?;
        let tenure = tenures.iter().rfind(|it| party(it) == most)?;
        (time.0 != 0 && time.is_most_of(to - from)).then_some(&tenure.holder)
    }
}
