//! The thread that empties the rings. It only copies, so that it keeps up when the output cannot.

use std::{
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use rtrace_ebpf::record::{Clock, kind};
use rustix::{
    event::{EventfdFlags, Timespec, epoll, eventfd},
    io::Errno,
};
use zerocopy::IntoBytes;

use super::{
    ledger::{Ledger, Losses},
    operations::Operations,
    probes::Probes,
    tallies::Tallies,
};
use crate::{
    kernel::{clock, ebpf::EbpfRing},
    model::{Frames, Nanos, Record, push_frame},
    transport::backlog::{Backlog, Batch},
};

const BUSY_PERIOD: Duration = Duration::from_millis(5);
const IDLE_PERIOD: Duration = Duration::from_millis(50);
/// A record gets its time before it reaches its ring. One that takes longer than this to get there
/// comes out of order among other threads' records, though never among its own thread's.
const IN_FLIGHT: Nanos = Nanos(15_000_000);
/// The most that one pass takes from one ring.
const SHARE: usize = 256 << 10;
/// A change in the wall clock's offset that is more than reading it can explain.
const CLOCK_STEP: u64 = 100_000;
const PRIORITY: i32 = -10;
const STOP: u64 = 1;

pub struct Drain {
    rings: Vec<Source>,
    events: OwnedFd,
    stop: Arc<OwnedFd>,
    steps: clock::Steps,
    probes: Arc<Probes>,
    tallies: Option<Tallies>,
    operations: Option<Operations>,
    /// All that went to the backlog.
    ledger: Ledger,
    to_wall: i64,
    horizon: Nanos,
    losses_read: Nanos,
}

struct Source {
    ring: EbpfRing,
    /// If the last pass left records in it, the time that it got to.
    behind_at: Option<Nanos>,
    last_time: Nanos,
}

/// Tells the drain to empty the rings once more, and end.
pub struct Stop(Arc<OwnedFd>);

impl Drop for Stop {
    fn drop(&mut self) {
        // An eventfd refuses only a count that would overflow.
        _ = rustix::io::write(&self.0, 1_u64.as_bytes());
    }
}

/// What the drain knows at its end.
pub struct Drained {
    pub ledger: Ledger,
    /// What was left in the kernel's tables. It bypasses the backlog, as even a hurried end shows it.
    pub closing: Vec<u8>,
    pub ended: Nanos,
}

impl Drain {
    pub fn new(
        rings: Vec<EbpfRing>,
        probes: Arc<Probes>,
        tallies: Option<Tallies>,
        operations: Option<Operations>,
    ) -> Result<(Self, Stop)> {
        let events = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        // By edge, since a ring counts as readable whenever it holds anything.
        let watch = |fd, token| {
            let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
            epoll::add(&events, fd, epoll::EventData::new_u64(token), flags)
        };
        let steps = clock::Steps::watch()?;
        watch(stop.as_fd(), STOP)?;
        watch(steps.as_fd(), 0)?;
        rings.iter().try_for_each(|ring| watch(ring.as_fd(), 0))?;
        let source = |ring| Source {
            ring,
            behind_at: None,
            last_time: Nanos(0),
        };
        let drain = Self {
            rings: rings.into_iter().map(source).collect(),
            events,
            stop,
            steps,
            probes,
            operations,
            tallies,
            ledger: Ledger::default(),
            to_wall: 0,
            horizon: Nanos(0),
            losses_read: Nanos(0),
        };
        let stop = Stop(Arc::clone(&drain.stop));
        Ok((drain, stop))
    }

    pub fn run(mut self, backlog: &Backlog) -> Result<Drained> {
        // On a machine whose CPUs are all busy, waiting for one would cost records. On Linux this
        // sets only the calling thread, and without the privilege we do without.
        _ = rustix::process::setpriority_process(None, PRIORITY);
        let drained = self.drain(backlog).context("cannot read the rings");
        backlog.close();
        drained?;
        let (mut closing, ended) = (
            Vec::new(),
            self.probes.detached().unwrap_or_else(clock::now),
        );
        if let Some(tallies) = &mut self.tallies {
            tallies.report(ended, &mut closing)?;
        }
        if let Some(operations) = &self.operations {
            operations.report(ended, &mut closing)?;
        }
        let ledger = self.ledger;
        Ok(Drained {
            ledger,
            closing,
            ended,
        })
    }

    fn drain(&mut self, backlog: &Backlog) -> Result<()> {
        let mut stopping = false;
        loop {
            let mut batch = self.pass(stopping)?;
            let is_behind = self.rings.iter().any(|source| source.behind_at.is_some());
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
            stopping |= self.sleep(period)?;
        }
    }

    /// Says whether it was told to stop.
    fn sleep(&self, period: Duration) -> Result<bool> {
        let mut room = [MaybeUninit::uninit(); 16];
        match epoll::wait(&self.events, &mut room, Some(&Timespec::try_from(period)?)) {
            Ok((ready, _)) => Ok(ready.iter().any(|event| { event.data }.u64() == STOP)),
            Err(Errno::INTR) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn pass(&mut self, stopping: bool) -> Result<Batch> {
        let now = clock::now();
        let mut frames = Vec::new();
        self.tell_clock(&mut frames);
        let slowest = self
            .rings
            .iter()
            .filter_map(|source| source.behind_at)
            .min();
        let mut horizon = now - IN_FLIGHT;
        for source in &mut self.rings {
            // Of the rings that are behind, only the slowest can move the horizon. Reading far
            // ahead in another would only fill memory.
            if source
                .behind_at
                .zip(slowest)
                .is_none_or(|(at, slowest)| at <= slowest)
            {
                source.read(&mut frames, &mut self.ledger);
            }
            horizon = horizon.min(source.behind_at.map_or(horizon, |at| at - IN_FLIGHT));
        }
        if stopping || now - self.losses_read >= IDLE_PERIOD.into() {
            self.losses_read = now;
            self.tell_losses(&self.probes.losses()?, &mut frames);
        }
        if let Some(tallies) = &mut self.tallies {
            tallies.report_if_due(now, &mut frames)?;
        }
        self.horizon = self.horizon.max(horizon);
        let horizon = self.horizon;
        Ok(Batch { frames, horizon })
    }

    fn tell_losses(&mut self, losses: &Losses, frames: &mut Vec<u8>) {
        let start = frames.len();
        losses.report(&self.ledger.counts, clock::now(), frames);
        let rest = &frames[start..];
        Frames { rest }.for_each(|record| self.ledger.enter(&record));
    }

    fn tell_clock(&mut self, frames: &mut Vec<u8>) {
        let to_wall = clock::to_wall();
        if to_wall.abs_diff(self.to_wall) > CLOCK_STEP {
            let time = if self.to_wall == 0 {
                Nanos(0)
            } else {
                clock::now()
            };
            self.to_wall = to_wall;
            self.steps.acknowledge();
            let clock = Clock { to_wall };
            push_frame(
                frames,
                &Record::about_the_trace(time, kind::CLOCK, clock.as_bytes()),
            );
        }
    }
}

impl Source {
    fn read(&mut self, frames: &mut Vec<u8>, ledger: &mut Ledger) {
        let start = frames.len();
        let is_empty = self.ring.drain(frames, SHARE);
        for record in (Frames {
            rest: &frames[start..],
        }) {
            ledger.enter(&record);
            self.last_time = record.time();
        }
        self.behind_at = (!is_empty).then_some(self.last_time);
    }
}
