//! The queue of records that have left the ring buffers and wait for a slower output. It is kept in
//! memory at first, and overflows to the spool file. When both are full the drain waits, the rings
//! fill, and the kernel drops records and counts them. So records are lost in only one place, and
//! the traced program never waits.

use std::{
    collections::VecDeque,
    sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError},
};

use anyhow::{Context, Result};
use zerocopy::IntoBytes;

use super::spool::Spool;
use rtrace_model::{Nanos, Notice};

const MEMORY: usize = 4 << 20;
/// The most bytes that are left in the spool by choice.
const MOST_WAITING: u64 = 256 << 20;
/// The header of a batch in the spool: its horizon and its length.
type SpoolHeader = [u64; 2];

pub struct Batch {
    pub frames: Vec<u8>,
    /// No later batch has a record from before this.
    pub horizon: Nanos,
}

/// A queue of batches, for one producer thread and one consumer thread.
pub struct Backlog {
    queue: Mutex<BacklogState>,
    changed: Condvar,
    spool_size: u64,
    /// Created on first use. `None` if that failed, or if `spool_size` is 0.
    spool: OnceLock<Option<Spool>>,
}

#[derive(Default)]
struct BacklogState {
    /// The batches in memory. All are older than those in the spool.
    batches: VecDeque<Batch>,
    bytes: usize,
    /// `read` and `written` are positions in the spool.
    read: u64,
    written: u64,
    spool_failed: bool,
    closed: bool,
    /// The drain has had to wait for room.
    has_been_full: bool,
}

impl Backlog {
    pub fn new(spool_size: u64) -> Self {
        Self {
            queue: Mutex::default(),
            changed: Condvar::new(),
            spool_size,
            spool: OnceLock::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, BacklogState> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait<'a>(&self, queue: MutexGuard<'a, BacklogState>) -> MutexGuard<'a, BacklogState> {
        let woken = self.changed.wait(queue);
        woken.unwrap_or_else(PoisonError::into_inner)
    }

    fn spool(&self) -> Option<&Spool> {
        let create = || {
            Spool::create(self.spool_size)
                .inspect_err(warn_of_spool)
                .ok()
        };
        let spool = self
            .spool
            .get_or_init(|| (self.spool_size != 0).then(create)?);
        spool.as_ref()
    }

    /// Adds a batch, and blocks while the backlog is full. Drops the batch if the backlog is
    /// closed.
    pub fn push(&self, batch: Batch) {
        let mut queue = self.lock();
        let len = (size_of::<SpoolHeader>() + batch.frames.len()) as u64;
        while !queue.closed {
            let spooled = queue.written - queue.read;
            // An empty batch only advances the horizon, so only an idle consumer needs it. The
            // final batch is always sent, since it flushes the sorter.
            let is_idle = batch.frames.is_empty() && batch.horizon != Nanos(u64::MAX);
            if is_idle && (spooled != 0 || !queue.batches.is_empty()) {
                return;
            }
            if spooled == 0 && queue.bytes < MEMORY {
                queue.bytes += batch.frames.capacity();
                queue.batches.push_back(batch);
                break;
            }
            let fits = |spool: &&Spool| !queue.spool_failed && spooled + len <= spool.capacity();
            let Some(spool) = self.spool().filter(fits) else {
                queue.has_been_full = true;
                queue = self.wait(queue);
                continue;
            };
            if spooled == 0 {
                // Starting over keeps the file as small as the longest backlog.
                (queue.read, queue.written) = (0, 0);
            }
            let position = queue.written;
            drop(queue);
            let label: SpoolHeader = [batch.horizon.0, batch.frames.len() as u64];
            let written = spool
                .write(position, label.as_bytes())
                .and_then(|()| {
                    spool.write(position + size_of::<SpoolHeader>() as u64, &batch.frames)
                })
                .inspect_err(warn_of_spool);
            queue = self.lock();
            if written.is_ok() {
                queue.written += len;
                break;
            }
            queue.spool_failed = true;
        }
        self.changed.notify_all();
    }

    /// Waits for the oldest batch. `None` once the backlog is closed and empty.
    pub fn pop(&self) -> Result<Option<Batch>> {
        let mut queue = self.lock();
        loop {
            if let Some(batch) = queue.batches.pop_front() {
                queue.bytes -= batch.frames.capacity();
                self.changed.notify_all();
                return Ok(Some(batch));
            }
            if queue.read != queue.written
                && let Some(spool) = self.spool()
            {
                let position = queue.read;
                drop(queue);
                let batch = read(spool, position).context("cannot read the spool file")?;
                self.lock().read += (size_of::<SpoolHeader>() + batch.frames.len()) as u64;
                self.changed.notify_all();
                return Ok(Some(batch));
            }
            if queue.closed {
                return Ok(None);
            }
            queue = self.wait(queue);
        }
    }

    /// Whether records may be left to pile up. Most of the spool is kept for what cannot be helped.
    pub fn has_room_to_wait(&self) -> bool {
        // Nothing has been lost yet, so failing to make the spool here is worth no notice.
        if self.spool_size != 0
            && self.spool.get().is_none()
            && let Ok(spool) = Spool::create(self.spool_size)
        {
            _ = self.spool.set(Some(spool));
        }
        let capacity = self
            .spool
            .get()
            .and_then(Option::as_ref)
            .map(Spool::capacity);
        let queue = self.lock();
        capacity.is_some_and(|capacity| {
            let most = (capacity / 4).min(MOST_WAITING);
            !queue.spool_failed && most >= MEMORY as u64 && queue.written - queue.read < most
        })
    }

    pub fn has_been_full(&self) -> bool {
        self.lock().has_been_full
    }

    /// Closes the backlog. Either the producer or the consumer may call this.
    pub fn close(&self) {
        self.lock().closed = true;
        self.changed.notify_all();
    }
}

fn read(spool: &Spool, position: u64) -> std::io::Result<Batch> {
    let mut label = SpoolHeader::default();
    spool.read(position, label.as_mut_bytes())?;
    let [horizon, len] = label;
    let mut frames = vec![0; len as usize];
    spool.read(position + size_of::<SpoolHeader>() as u64, &mut frames)?;
    let horizon = Nanos(horizon);
    Ok(Batch { frames, horizon })
}

fn warn_of_spool(error: &std::io::Error) {
    Notice::new(
        "cannot_spool",
        format!(
            "cannot buffer records on disk for the slow output, so some may be lost: {}",
            error.kind()
        ),
    )
    .remedy("another TMPDIR")
    .raise();
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn batch(number: u64) -> Batch {
        let frames = vec![number as u8; 100_000 + number as usize * 997];
        let horizon = Nanos(number);
        Batch { frames, horizon }
    }

    #[test]
    fn batches_keep_their_order_through_a_spool_that_wraps() {
        for spool_size in [0, 1_000_000] {
            let backlog = Backlog::new(spool_size);
            thread::scope(|scope| {
                scope.spawn(|| {
                    (0..200).for_each(|number| backlog.push(batch(number)));
                    backlog.close();
                });
                while spool_size != 0 && backlog.lock().written == 0 {
                    thread::yield_now();
                }
                for number in 0..200 {
                    let got = backlog.pop().unwrap().unwrap();
                    assert_eq!(got.horizon, Nanos(number));
                    assert!(got.frames == batch(number).frames);
                }
                assert!(backlog.pop().unwrap().is_none());
            });
        }
    }
}
