//! Writes a recording as its records come.

use std::io::Write;

use anyhow::Result;
use rtrace_ebpf::record::{Lost, kind};
use zerocopy::IntoBytes;

use super::{
    chunk::ChunkWriter,
    entry::{Entries, tag},
    facts::{self, CapturedDetail},
    stacks::StackWriter,
};
use rtrace_model::{EventType, LateNames, Nanos, Notice, NoticeReader, Record, RecordSink, Run};

/// A chunk is written at this size or at `MAX_CHUNK_AGE`, which limits the loss if rtrace is
/// killed.
const CHUNK_SIZE: usize = 1 << 20;
const MAX_CHUNK_AGE: Nanos = Nanos(500_000_000);

pub struct Recorder<W> {
    chunks: ChunkWriter<W>,
    entries: Entries,
    stacks: StackWriter,
    notices: NoticeReader,
    /// The time of the last record. `flushed` is the time of the last timed flush.
    time: u64,
    flushed: Nanos,
    /// A write failed. Nothing more is written, since a reader could not get past that point.
    is_broken: bool,
    pub samples: u64,
    /// The number of events of all kinds, including samples.
    pub events: u64,
    pub lost: u64,
    /// Some symbol names were found only after their stacks were written.
    pub has_late_names: bool,
}

impl<W: Write> Recorder<W> {
    /// `captured` is `None` if no calls are recorded.
    pub fn new(out: W, run: &Run, captured: Option<CapturedDetail>) -> Result<Self> {
        let mut recorder = Self {
            chunks: ChunkWriter::new(out)?,
            entries: Entries::default(),
            stacks: StackWriter::default(),
            notices: NoticeReader::default(),
            time: run.began.0,
            flushed: run.began,
            is_broken: false,
            samples: 0,
            events: 0,
            lost: 0,
            has_late_names: false,
        };
        let facts = facts::write(run, captured);
        recorder
            .entries
            .push(tag::RUN, |body| body.raw(facts.as_bytes()));
        recorder.flush()?;
        Ok(recorder)
    }

    pub fn bytes_written(&self) -> u64 {
        self.chunks.written
    }

    fn flush(&mut self) -> Result<()> {
        if !self.entries.bytes.is_empty() && !self.is_broken {
            self.chunks
                .write(&self.entries.bytes)
                .inspect_err(|_| self.is_broken = true)?;
        }
        self.entries.bytes.clear();
        Ok(())
    }

    fn write_notices(&mut self, now: Nanos) -> Result<()> {
        self.notices.take().iter().try_for_each(|notice| {
            let body = serde_json::to_vec(notice)?;
            self.record(&Record::about_the_trace(now, Notice::KIND, &body))
        })
    }

    fn count(&mut self, record: &Record<'_>) {
        let kind = record.header.kind;
        self.has_late_names |= kind == LateNames::KIND;
        self.samples += u64::from(kind == kind::SAMPLE);
        self.events += u64::from(EventType::of_record(kind).is_some());
        if kind == kind::LOST
            && let Some((Lost { count }, _)) = record.split()
        {
            self.lost = self.lost.saturating_add(count);
        }
    }
}

impl<W: Write> RecordSink for Recorder<W> {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.count(record);
        let stack = record
            .stack
            .map_or(0, |stack| self.stacks.stack(stack, &mut self.entries));
        self.entries.push(tag::RECORD, |body| {
            body.difference(record.header.time, self.time);
            body.number(stack);
            body.raw(&record.header.as_bytes()[size_of::<u64>()..]);
            body.raw(record.body);
        });
        self.time = record.header.time;
        // Late names all go in the last chunk, where a reader looks for them first.
        if self.entries.bytes.len() >= CHUNK_SIZE && !self.has_late_names {
            self.flush()?;
        }
        Ok(())
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.write_notices(now)?;
        if now - self.flushed >= MAX_CHUNK_AGE {
            self.flushed = now;
            self.flush()?;
        }
        Ok(())
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        self.write_notices(now)?;
        self.entries.push(tag::END, |body| body.number(now.0));
        self.flush()
    }
}
