//! Keeps the memory of young virtual machines, in case they exit before their stacks are unwound.
//!
//! A virtual machine's frames are named from its memory. At the start of a run, the unwinder spends
//! up to a second on loading symbols, and a short program is over by then. So while the unwinder is
//! behind, a thread for each young virtual machine keeps a recent copy of its memory.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use rustc_hash::FxHashMap;

use rtrace_kernel::{
    clock,
    memory::MemoryImage,
    status::{TaskStatus, started_at},
    threads,
};
use rtrace_model::{Nanos, Pid, Tid};

/// Memory is copied only in this first part of a process's life.
const YOUTH: Duration = Duration::from_secs(5);
/// The unwinder is behind if it has not reached the events of this long ago.
const BEHIND: Nanos = Nanos(100_000_000);
/// A copy is dropped once the unwinder has passed its time by this much.
const OUTDATED: Nanos = Nanos(1_000_000_000);
const PERIOD: Duration = Duration::from_millis(50);
/// A script can start and end before its first event reaches the unwinder. So in this first part of
/// a process's life, eager copies are made more often, and whether or not the unwinder is behind.
const INFANCY: Duration = Duration::from_millis(300);
const INFANT_PERIOD: Duration = Duration::from_millis(10);
/// The limits on memory: how many processes are kept at once, and the bytes for each. A small Java
/// program fits whole. A larger one loses its heap of objects first, which frames never point into.
const PROCESSES_LIMIT: usize = 4;
const BYTES_LIMIT: u64 = 64 << 20;
/// The limit on the earlier copies of all processes together. See [`MemoryKeeper::keep`].
const EARLIER_BYTES_LIMIT: u64 = 128 << 20;

/// Clones share their copies. The threads end soon after the last clone is dropped.
#[derive(Clone, Default)]
pub struct MemoryKeeper(Arc<Kept>);

/// The copies of a process's memory that can help to unwind one event's stack.
#[derive(Default)]
pub struct EventImages {
    pub latest: Option<Arc<MemoryImage>>,
    /// The earliest copy that was made after the event.
    pub next: Option<Arc<MemoryImage>>,
}

/// One process's copies, oldest first, each with its approximate size.
type Copies = Vec<(Arc<MemoryImage>, u64)>;

#[derive(Default)]
struct Kept {
    /// Eager copies only serve to name frames, so they are made only if stacks are shown.
    shows_stacks: bool,
    /// The time of the events that the unwinder has reached.
    reached: AtomicU64,
    /// An entry for each process that has a thread.
    images: Mutex<FxHashMap<Pid, Copies>>,
}

impl Kept {
    fn images(&self) -> MutexGuard<'_, FxHashMap<Pid, Copies>> {
        self.images.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a copy. Of the earlier ones, keeps as many as fit of those made after `needed_from`.
    fn add(&self, pid: Pid, copy: (Arc<MemoryImage>, u64), needed_from: Nanos) {
        let mut all = self.images();
        let mut own = all.remove(&pid).unwrap_or_default();
        own.retain(|it| it.0.taken >= needed_from);
        own.push(copy);
        let earlier = |copies: &Copies| copies.iter().rev().skip(1).map(|it| it.1).sum::<u64>();
        let room = EARLIER_BYTES_LIMIT.saturating_sub(all.values().map(earlier).sum());
        while earlier(&own) > room {
            let times = Vec::from_iter(own.iter().map(|it| it.0.taken));
            own.remove(least_needed(&times));
        }
        all.insert(pid, own);
    }
}

/// The index of the copy, other than the last, that the next one follows soonest.
fn least_needed(times: &[Nanos]) -> usize {
    let gaps = times.windows(2).map(|it| it[1] - it[0]).enumerate();
    gaps.min_by_key(|it| it.1).map_or(0, |it| it.0)
}

impl MemoryKeeper {
    pub fn new(shows_stacks: bool) -> Self {
        Self(Arc::new(Kept {
            shows_stacks,
            ..Kept::default()
        }))
    }

    /// Tells the keeper how far the unwinder has got.
    #[inline]
    pub fn reach(&self, time: Nanos) {
        self.0.reached.store(time.0, Ordering::Relaxed);
    }

    /// The copies of a process's memory for its event at `time`.
    pub fn images(&self, pid: Pid, time: Nanos) -> EventImages {
        let all = self.0.images();
        let images = || all.get(&pid).into_iter().flatten().map(|it| &it.0);
        EventImages {
            latest: images().next_back().cloned(),
            next: images().find(|it| it.taken >= time).cloned(),
        }
    }

    /// Starts to look after a process that has mapped a virtual machine, if it is young.
    ///
    /// `is_eager` is for a virtual machine that starts quickly and whose frames point into its heap of
    /// objects. Its copies begin at once, are made only while they can be whole, and do not replace
    /// those that the unwinder has not reached.
    pub fn keep(&self, pid: Pid, is_eager: bool) {
        if is_eager && !self.0.shows_stacks {
            return;
        }
        let age = started_at(pid).map(|it| it.elapsed().unwrap_or_default());
        let Some(left) = age.and_then(|age| YOUTH.checked_sub(age)) else {
            return;
        };
        let mut images = self.0.images();
        if images.len() < PROCESSES_LIMIT && !images.contains_key(&pid) {
            let (kept, until) = (Arc::downgrade(&self.0), clock::now() + left.into());
            let work = move || look_after(pid, until, is_eager, &kept);
            if threads::named("keeper").spawn(work).is_ok() {
                images.insert(pid, Copies::new());
            }
        }
    }
}

fn look_after(pid: Pid, mut until: Nanos, is_eager: bool, kept: &Weak<Kept>) -> Option<()> {
    let born = until - YOUTH.into();
    let (mut pause, mut taken) = (if is_eager { INFANT_PERIOD } else { PERIOD }, Nanos(0));
    loop {
        thread::sleep(pause);
        let (kept, now) = (kept.upgrade()?, clock::now());
        let reached = Nanos(kept.reached.load(Ordering::Relaxed));
        let age = Duration::from_nanos((now - born).0);
        let is_infant = is_eager && age < INFANCY;
        pause = if is_infant {
            INFANT_PERIOD.max(age / 6)
        } else {
            PERIOD
        };
        if now < until && (is_infant || now - reached > BEHIND) {
            let size = if is_eager { private_bytes(pid) } else { 0 };
            match (size <= BYTES_LIMIT).then(|| MemoryImage::take(pid, BYTES_LIMIT)) {
                Some(Ok(image)) if !image.is_empty() => {
                    taken = image.taken;
                    kept.add(
                        pid,
                        (image.into(), size),
                        if is_eager { reached } else { now },
                    );
                }
                // The process has exited, may not be read, or has outgrown a whole copy.
                _ => until = now,
            }
            // Copy for at most a third of the time.
            pause = pause.max(2 * Duration::from_nanos((clock::now() - now).0));
        } else if reached - taken > OUTDATED {
            if now >= until || started_at(pid).is_none() {
                kept.images().remove(&pid);
                return None;
            }
            kept.images().insert(pid, Copies::new());
        }
    }
}

/// About how large a whole copy of the process would be.
fn private_bytes(pid: Pid) -> u64 {
    let kib = TaskStatus::of(Tid(pid.0)).numbers("RssAnon").next();
    u64::from(kib.unwrap_or(0)) << 10
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_gets_the_first_copy_after_it_until_the_unwinder_has_passed_that() {
        let (keeper, own) = (MemoryKeeper::default(), Pid(std::process::id()));
        let add = |needed_from| {
            let image = MemoryImage::take(own, 0).unwrap();
            let taken = image.taken;
            keeper.0.add(own, (image.into(), 0), needed_from);
            taken
        };
        let next = |time| keeper.images(own, time).next.map(|it| it.taken);
        let times = [add(Nanos(0)), add(Nanos(0))];
        assert_eq!([next(Nanos(0)), next(times[0] + Nanos(1))], times.map(Some));
        assert_eq!(next(times[1] + Nanos(1)), None);
        add(times[1]);
        assert_eq!(next(Nanos(0)), Some(times[1]));
    }

    #[test]
    fn copies_are_thinned_where_they_are_closest() {
        assert_eq!(least_needed(&[0, 50, 60, 100].map(Nanos)), 1);
    }
}
