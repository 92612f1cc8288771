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

use rtrace_kernel::{clock, memory::MemoryImage, status::started_at, threads};
use rtrace_model::{Nanos, Pid};

/// Memory is copied only in this first part of a process's life.
const YOUTH: Duration = Duration::from_secs(5);
/// The unwinder is behind if it has not reached the events of this long ago.
const BEHIND: Nanos = Nanos(100_000_000);
/// A copy is dropped once the unwinder has passed its time by this much.
const OUTDATED: Nanos = Nanos(1_000_000_000);
const PERIOD: Duration = Duration::from_millis(50);
/// A script can start and end before its first event reaches the unwinder. So in this first part of
/// a process's life, copies are made more often, and whether or not the unwinder is behind.
const INFANCY: Duration = Duration::from_millis(300);
const INFANT_PERIOD: Duration = Duration::from_millis(10);
/// The limits on memory: how many processes are kept at once, and the bytes for each. A small Java
/// program fits whole. A larger one loses its heap of objects first, which frames never point into.
const PROCESSES_LIMIT: usize = 4;
const BYTES_LIMIT: u64 = 64 << 20;

/// Clones share their copies. The threads end soon after the last clone is dropped.
#[derive(Clone, Default)]
pub struct MemoryKeeper(Arc<Kept>);

#[derive(Default)]
struct Kept {
    /// The time of the events that the unwinder has reached.
    reached: AtomicU64,
    /// An entry for each process that has a thread.
    images: Mutex<FxHashMap<Pid, Option<Arc<MemoryImage>>>>,
}

impl Kept {
    fn images(&self) -> MutexGuard<'_, FxHashMap<Pid, Option<Arc<MemoryImage>>>> {
        self.images.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl MemoryKeeper {
    /// Tells the keeper how far the unwinder has got.
    #[inline]
    pub fn reach(&self, time: Nanos) {
        self.0.reached.store(time.0, Ordering::Relaxed);
    }

    /// The latest copy of the process's memory.
    pub fn image(&self, pid: Pid) -> Option<Arc<MemoryImage>> {
        self.0.images().get(&pid)?.clone()
    }

    /// Starts to look after a process that has mapped a virtual machine, if it is young.
    pub fn keep(&self, pid: Pid) {
        let age = started_at(pid).map(|it| it.elapsed().unwrap_or_default());
        let Some(left) = age.and_then(|age| YOUTH.checked_sub(age)) else {
            return;
        };
        let mut images = self.0.images();
        if images.len() < PROCESSES_LIMIT && !images.contains_key(&pid) {
            let (kept, until) = (Arc::downgrade(&self.0), clock::now() + left.into());
            let work = move || look_after(pid, until, &kept);
            if threads::named("keeper").spawn(work).is_ok() {
                images.insert(pid, None);
            }
        }
    }
}

fn look_after(pid: Pid, mut until: Nanos, kept: &Weak<Kept>) -> Option<()> {
    let (mut pause, mut taken) = (INFANT_PERIOD, Nanos(0));
    let infancy_ends = until - (YOUTH - INFANCY).into();
    loop {
        thread::sleep(pause);
        let (kept, now) = (kept.upgrade()?, clock::now());
        let reached = Nanos(kept.reached.load(Ordering::Relaxed));
        let is_infant = now < infancy_ends;
        pause = if is_infant { INFANT_PERIOD } else { PERIOD };
        if now < until && (is_infant || now - reached > BEHIND) {
            match MemoryImage::take(pid, BYTES_LIMIT) {
                Ok(image) if !image.is_empty() => {
                    taken = image.taken;
                    kept.images().insert(pid, Some(image.into()));
                }
                // The process has exited, or may not be read.
                _ => until = now,
            }
            // Copy for at most a third of the time.
            pause = pause.max(2 * Duration::from_nanos((clock::now() - now).0));
        } else if reached - taken > OUTDATED {
            if now >= until || started_at(pid).is_none() {
                kept.images().remove(&pid);
                return None;
            }
            kept.images().insert(pid, None);
        }
    }
}
