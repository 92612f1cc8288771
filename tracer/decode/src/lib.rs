//! Turns records into events, in two steps. A [`RecordJoiner`] adds what earlier records said, and
//! must see all of them in order. A [`RecordDecoder`] then needs no memory, and can run on any thread.
//!
//! Neither reads anything but records, so a recording replays alike anywhere.

#![forbid(unsafe_code)]

mod batch;
mod calls;
mod events;
mod facts;
mod join;
mod parts;
mod pool;
mod probe;
mod wall;

use anyhow::Result;
use rtrace_ebpf::record::{Header, kind};

use self::pool::{MOST_HELPERS, RenderPool};
pub use self::{
    events::RecordDecoder,
    join::{JoinedRecord, RecordJoiner},
    probe::{VM_TRACEPOINTS, VmExitPairer},
};
use rtrace_model::{Detail, Event, EventSink, Kind, Lost, Nanos, Record, RecordSink, Run};

/// So many bytes of records between two pauses are worth sharing out.
const BUSY: usize = 128 << 10;

/// Both steps: on the caller's thread, unless it may have helpers and the load needs them.
pub struct EventDecoder<S> {
    joiner: RecordJoiner,
    decoder: RecordDecoder,
    sink: S,
    most_helpers: usize,
    bytes_since_pause: usize,
    /// While records come fast.
    pool: Option<Box<RenderPool>>,
}

impl<S: EventSink> EventDecoder<S> {
    pub fn new(run: &Run, detail: Detail, sink: S) -> Self {
        Self {
            joiner: RecordJoiner::new(run),
            decoder: RecordDecoder::new(run, detail),
            sink,
            most_helpers: 0,
            bytes_since_pause: 0,
            pool: None,
        }
    }

    /// Lets it start up to so many threads.
    #[must_use]
    pub fn with_helpers(mut self, most: usize) -> Self {
        self.most_helpers = most.min(MOST_HELPERS);
        self
    }

    /// Moves the pool's work on. With `waits_for_all`, the sink then has had every record.
    fn advance(&mut self, waits_for_all: bool) -> Result<()> {
        let Some(pool) = &mut self.pool else {
            return Ok(());
        };
        pool.advance(
            self.joiner.clock(),
            &mut self.decoder,
            &mut self.sink,
            waits_for_all,
        )
        .inspect_err(|_| self.pool = None)
    }

    fn share_out(&mut self, record: &Record<'_>) -> Result<()> {
        let Some(pool) = &mut self.pool else {
            return Ok(());
        };
        self.joiner.join(record, |joined| {
            pool.filling.push(joined);
            Some(())
        });
        if pool.filling.is_full() || record.header.kind == kind::CLOCK {
            self.advance(false)?;
        }
        Ok(())
    }

    /// Tells the sink that the records stop at `time`, before their run did.
    pub fn cut_off(&mut self, time: Nanos) -> Result<()> {
        self.advance(true)?;
        let wall = self.joiner.wall(time);
        self.sink.event(&Event::about_the_trace(
            time,
            wall,
            Kind::Lost(Lost::CUT_OFF),
        ))
    }

    pub fn into_sink(self) -> S {
        self.sink
    }
}

impl<S: EventSink> RecordSink for EventDecoder<S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.bytes_since_pause += size_of::<Header>() + record.body.len();
        if self.pool.is_some() {
            return self.share_out(record);
        }
        let sent = self.joiner.join(record, |joined| {
            self.decoder.decode(joined, |event| self.sink.event(event))
        });
        sent.unwrap_or(Ok(()))
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        let is_busy = std::mem::take(&mut self.bytes_since_pause) >= BUSY;
        let Some(pool) = &mut self.pool else {
            if is_busy && self.most_helpers > 0 {
                self.pool = RenderPool::new(self.most_helpers, self.joiner.clock(), &self.sink)
                    .map(Box::new);
            }
            return self.sink.pause(now);
        };
        // While it is busy the next pause is near, and to wait for the helpers would leave them idle.
        pool.filling.pause = Some(now);
        self.advance(!is_busy)?;
        self.pool.take_if(|_| !is_busy);
        Ok(())
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        let delivered = self.advance(true);
        delivered.and(self.sink.finish(now, self.joiner.wall(now)))
    }
}
