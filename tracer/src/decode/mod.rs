//! Turns records into events, in two steps. A [`RecordJoiner`] adds what earlier records said, and
//! must see all of them in order. A [`RecordDecoder`] then needs no memory, and can run on any thread.
//!
//! Neither reads anything but records, so a recording replays alike anywhere.

mod calls;
mod events;
mod join;
mod parts;
mod wall;

use anyhow::Result;

pub use self::{
    events::RecordDecoder,
    join::{JoinedRecord, RecordJoiner},
};
use crate::{
    model::{Event, EventSink, Kind, Lost, Nanos, Record, RecordSink, Run},
    syscall::Detail,
};

const _: () = {
    const fn can_change_threads<T: Send>() {}
    can_change_threads::<RecordDecoder>();
    can_change_threads::<JoinedRecord<'_>>();
};

/// Both steps, on one thread.
pub struct EventDecoder<S> {
    joiner: RecordJoiner,
    decoder: RecordDecoder,
    sink: S,
}

impl<S: EventSink> EventDecoder<S> {
    pub fn new(run: &Run, detail: Detail, sink: S) -> Self {
        Self {
            joiner: RecordJoiner::new(run),
            decoder: RecordDecoder::new(run, detail),
            sink,
        }
    }

    /// Tells the sink that the records stop at `time`, before their run did.
    pub fn cut_off(&mut self, time: Nanos) -> Result<()> {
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
        let sent = self.joiner.join(record, |joined| {
            self.decoder.decode(joined, |event| self.sink.event(event))
        });
        sent.unwrap_or(Ok(()))
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.sink.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        self.sink.finish(now, self.joiner.wall(now))
    }
}
