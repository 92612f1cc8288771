//! Turns records into events, in two steps. A [`RecordJoiner`] adds context from earlier records,
//! and must see every record in order. A [`RecordDecoder`] then needs no state, and can run on any
//! thread.
//!
//! Both read nothing but records, so a recording gives the same events on any machine.

#![forbid(unsafe_code)]

mod batch;
mod calls;
mod current_task;
mod events;
mod facts;
mod join;
mod parts;
mod pool;
mod probe;
mod wall;

use anyhow::Result;
use rtrace_ebpf::record::{Header, kind};

use self::pool::{MAX_WORKERS, RenderPool};
pub use self::{
    events::RecordDecoder,
    join::{JoinedRecord, RecordJoiner},
    probe::{VM_TRACEPOINTS, VmExitPairer},
};
use rtrace_model::{Detail, Event, EventSink, Kind, Lost, Nanos, Record, RecordSink, Run};

/// Worker threads are used when at least this many bytes of records arrive between two pauses.
const BUSY_BYTES: usize = 128 << 10;

/// Joins and decodes records, and passes the events to a sink. It works on the caller's thread, and
/// under load also on worker threads if [`Self::with_workers`] allows them.
pub struct EventDecoder<S> {
    joiner: RecordJoiner,
    decoder: RecordDecoder,
    sink: S,
    max_workers: usize,
    bytes_since_pause: usize,
    /// Present only while the rate of records is high.
    pool: Option<Box<RenderPool>>,
}

impl<S: EventSink> EventDecoder<S> {
    pub fn new(run: &Run, detail: Detail, sink: S) -> Self {
        Self {
            joiner: RecordJoiner::new(run),
            decoder: RecordDecoder::new(run, detail),
            sink,
            max_workers: 0,
            bytes_since_pause: 0,
            pool: None,
        }
    }

    /// Allows up to `most` worker threads.
    #[must_use]
    pub fn with_workers(mut self, most: usize) -> Self {
        self.max_workers = most.min(MAX_WORKERS);
        self
    }

    /// Submits the current batch and delivers finished ones. With `waits_for_all`, blocks until the
    /// sink has received every record.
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

    fn add_to_batch(&mut self, record: &Record<'_>) -> Result<()> {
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

    /// Tells the sink that the recording is truncated at `time`.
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
            return self.add_to_batch(record);
        }
        let sent = self.joiner.join(record, |joined| {
            self.decoder.decode(joined, |event| self.sink.event(event))
        });
        sent.unwrap_or(Ok(()))
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        let is_busy = std::mem::take(&mut self.bytes_since_pause) >= BUSY_BYTES;
        let Some(pool) = &mut self.pool else {
            if is_busy && self.max_workers > 0 {
                self.pool = RenderPool::new(self.max_workers, self.joiner.clock(), &self.sink)
                    .map(Box::new);
            }
            return self.sink.pause(now);
        };
        // Under load the next pause comes soon, and draining the workers here would leave them
        // idle.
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
