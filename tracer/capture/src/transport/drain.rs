//! The thread that empties the sources. It only copies, so that it keeps up when the output cannot.

use std::{
    os::fd::OwnedFd,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::event::{EventfdFlags, eventfd};
use zerocopy::IntoBytes;

use super::{
    backlog::{Backlog, Batch},
    passed::PassedCounts,
};
use crate::{Losses, Source, source::DrainWaker};
use rtrace_kernel::{clock, priority::BoundedPriority};
use rtrace_model::{Frames, Nanos};

const BUSY_PERIOD: Duration = Duration::from_millis(5);
const IDLE_PERIOD: Duration = Duration::from_millis(50);
/// The time allowed between a record's timestamp and its arrival in a ring buffer. A slower record
/// is out of order among other threads' records, though never among its own thread's.
const IN_FLIGHT: Nanos = Nanos(15_000_000);

pub struct Drain {
    sources: Vec<DrainedSource>,
    waker: DrainWaker,
    end: Arc<RunEnd>,
    /// Counts of everything that was sent to the backlog.
    counts: PassedCounts,
    horizon: Nanos,
    losses_read: Nanos,
}

struct DrainedSource {
    source: Box<dyn Source>,
    /// If the last pass did not empty the source, the time of the last record that was read.
    behind_at: Option<Nanos>,
    last_time: Nanos,
}

/// The end of a run, shared between the session, the drain and the consumer.
pub struct RunEnd {
    instant: OnceLock<Nanos>,
    sources_are_off: AtomicBool,
    wakeup: OwnedFd,
}

impl RunEnd {
    #[inline]
    pub fn instant(&self) -> Option<Nanos> {
        self.instant.get().copied()
    }

    /// Sets the end of the run to now, unless it is already set, and returns it.
    pub fn mark(&self) -> Nanos {
        *self.instant.get_or_init(clock::now)
    }
}

/// A handle to the drain thread. Dropping it makes the drain empty the sources once more and exit.
pub struct DrainControl(pub(super) Arc<RunEnd>);

impl DrainControl {
    /// Makes this instant the end of every source, however long each then takes to stop.
    pub fn mark_end(&self) {
        self.0.mark();
    }
}

impl Drop for DrainControl {
    fn drop(&mut self) {
        self.0.sources_are_off.store(true, Ordering::Release);
        // Writing to an eventfd fails only if its count would overflow.
        _ = rustix::io::write(&self.0.wakeup, 1_u64.as_bytes());
    }
}

/// The drain thread's result.
pub struct DrainRemainder {
    pub counts: PassedCounts,
    /// Records of what was left in the eBPF maps. They bypass the backlog, so that they are shown
    /// even if the rest of the backlog is dropped.
    pub closing: Vec<u8>,
}

impl Drain {
    pub fn new(mut sources: Vec<Box<dyn Source>>) -> Result<(Self, DrainControl)> {
        let end = Arc::new(RunEnd {
            instant: OnceLock::new(),
            sources_are_off: AtomicBool::new(false),
            wakeup: eventfd(0, EventfdFlags::CLOEXEC)?,
        });
        let waker = DrainWaker::new()?;
        waker.add(&end.wakeup)?;
        sources
            .iter_mut()
            .try_for_each(|source| source.watch(&waker))?;
        let drained = |source| DrainedSource {
            source,
            behind_at: None,
            last_time: Nanos(0),
        };
        let drain = Self {
            sources: sources.into_iter().map(drained).collect(),
            waker,
            end: Arc::clone(&end),
            counts: PassedCounts::default(),
            horizon: Nanos(0),
            losses_read: Nanos(0),
        };
        Ok((drain, DrainControl(end)))
    }

    pub fn run(mut self, backlog: &Backlog) -> Result<DrainRemainder> {
        let drained = self.drain(backlog).context("cannot read the ring buffers");
        backlog.close();
        drained?;
        let mut closing = Vec::new();
        for DrainedSource { source, .. } in &mut self.sources {
            source.close(self.end.mark(), &mut closing)?;
        }
        Ok(DrainRemainder {
            counts: self.counts,
            closing,
        })
    }

    fn drain(&mut self, backlog: &Backlog) -> Result<()> {
        // If all CPUs are busy, waiting for one would lose records.
        let mut priority = BoundedPriority::raise();
        loop {
            priority.keep_within_bounds(clock::now());
            let stopping = self.end.sources_are_off.load(Ordering::Acquire);
            let mut batch = self.pass(stopping)?;
            let is_behind = self.sources.iter().any(|source| source.behind_at.is_some());
            if stopping && !is_behind {
                batch.horizon = Nanos(u64::MAX);
                backlog.push(batch);
                return Ok(());
            }
            let period = match batch.frames.len() {
                0 if is_behind => Duration::from_millis(1),
                _ if is_behind => Duration::ZERO,
                0 => IDLE_PERIOD,
                _ => BUSY_PERIOD,
            };
            backlog.push(batch);
            self.waker.sleep(period)?;
        }
    }

    fn pass(&mut self, stopping: bool) -> Result<Batch> {
        let now = clock::now();
        let mut frames = Vec::new();
        let slowest = self
            .sources
            .iter()
            .filter_map(|source| source.behind_at)
            .min();
        let mut horizon = now - IN_FLIGHT;
        for source in &mut self.sources {
            // Of the sources that are behind, only the slowest can move the horizon. Reading far
            // ahead in another would only fill memory.
            if source
                .behind_at
                .zip(slowest)
                .is_none_or(|(at, slowest)| at <= slowest)
            {
                source.read(now, &mut frames, &mut self.counts)?;
            }
            horizon = horizon.min(source.behind_at.map_or(horizon, |at| at - IN_FLIGHT));
        }
        if stopping || now - self.losses_read >= IDLE_PERIOD.into() {
            self.losses_read = now;
            self.report_losses(&mut frames)?;
        }
        self.horizon = self.horizon.max(horizon);
        let horizon = self.horizon;
        Ok(Batch { frames, horizon })
    }

    fn report_losses(&mut self, frames: &mut Vec<u8>) -> Result<()> {
        let mut losses = Losses::default();
        for DrainedSource { source, .. } in &mut self.sources {
            source.count_losses(&mut losses)?;
        }
        let start = frames.len();
        losses.report(&self.counts.0, clock::now(), frames);
        let rest = &frames[start..];
        Frames { rest }.for_each(|record| self.counts.enter(&record));
        Ok(())
    }
}

impl DrainedSource {
    fn read(&mut self, now: Nanos, frames: &mut Vec<u8>, counts: &mut PassedCounts) -> Result<()> {
        let start = frames.len();
        let is_empty = self.source.read(now, frames)?;
        let rest = &frames[start..];
        for record in (Frames { rest }) {
            counts.enter(&record);
            self.last_time = record.time();
        }
        self.behind_at = (!is_empty).then_some(self.last_time);
        Ok(())
    }
}
