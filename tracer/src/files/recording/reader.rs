//! Reads a recording, a chunk at a time, as far as it is sound.

use std::io::Read;

use anyhow::{Context, Result, anyhow};
use rtrace_ebpf::record::Header;
use zerocopy::{FromZeros, IntoBytes};

use super::{
    chunk::{ChunkReader, Stop, VERSION},
    entry::{Fields, MALFORMED, tag},
    facts::{self, Captured},
    stacks::StackReader,
};
use crate::{
    failure::Failure,
    model::{Consumer, Nanos, Record, Run},
};

pub struct Recording<R> {
    pub run: Run,
    /// `None` if no calls were recorded.
    pub captured: Option<Captured>,
    /// How far the records that were read go.
    pub reached: Nanos,
    chunks: ChunkReader<R>,
    stacks: StackReader,
    time: u64,
}

/// What an entry came to.
enum Step<'a> {
    Record(Record<'a>),
    Nothing,
    End,
}

impl<R: Read> Recording<R> {
    pub fn open(input: R) -> Result<Self> {
        Self::try_open(input).map_err(|stop| match stop {
            Stop::Cut => anyhow!("it ends before its first whole chunk"),
            Stop::Corrupt(why) => anyhow!("it is corrupt: {why}"),
            Stop::Foreign => anyhow!("it is not a recording"),
            Stop::Version(found) => {
                let cause =
                    format!("it is of version {found}, and this rtrace reads up to {VERSION}");
                Failure::new(cause).remedy("a newer rtrace").into()
            }
            Stop::Io(error) => error.into(),
        })
    }

    fn try_open(input: R) -> Result<Self, Stop> {
        let (mut chunks, mut first) = (ChunkReader::new(input)?, Vec::new());
        chunks.next(&mut first)?;
        let (tag::RUN, body) = Fields(&first).entry()? else {
            return Err(MALFORMED);
        };
        let (run, captured) = facts::read(body.0).ok_or(MALFORMED)?;
        Ok(Self {
            time: run.began.0,
            reached: run.began,
            run,
            captured,
            chunks,
            stacks: StackReader::default(),
        })
    }

    /// Passes on every record, but does not finish the consumer. If the file stops short, this
    /// returns what is wrong with it, as words to follow its name.
    pub fn feed(&mut self, consumer: &mut impl Consumer) -> Result<Option<String>> {
        let mut chunk = Vec::new();
        let stop = 'chunks: loop {
            if let Err(stop) = self.chunks.next(&mut chunk) {
                break stop;
            }
            let mut entries = Fields(&chunk);
            while !entries.0.is_empty() {
                match self.step(&mut entries) {
                    Ok(Step::Record(record)) => consumer.record(&record)?,
                    Ok(Step::Nothing) => {}
                    Ok(Step::End) => return Ok(None),
                    Err(stop) => break 'chunks stop,
                }
            }
            consumer.pause(self.reached)?;
        };
        let what = match stop {
            Stop::Io(error) => return Err(error).context("cannot read the rest of the recording"),
            Stop::Corrupt(why) => format!("is corrupt ({why})"),
            _ => "is unfinished or cut short".into(),
        };
        let (byte, seconds) = (
            self.chunks.start,
            (self.reached - self.run.began).0 as f64 / 1e9,
        );
        Ok(Some(format!(
            "{what}: read up to byte {byte}, {seconds:.3} s into the run"
        )))
    }

    fn step<'a, 'b: 'a>(&'a mut self, entries: &mut Fields<'b>) -> Result<Step<'a>, Stop> {
        let (tag, mut body) = entries.entry()?;
        match tag {
            tag::RECORD => {
                let mut header = Header::new_zeroed();
                header.time = body.difference(self.time)?;
                let stack = self.stacks.stack(body.number()?)?;
                let rest = &mut header.as_mut_bytes()[size_of::<u64>()..];
                rest.copy_from_slice(body.raw(rest.len())?);
                self.time = header.time;
                self.reached = self.reached.max(Nanos(header.time));
                let body = body.0;
                return Ok(Step::Record(Record {
                    header,
                    body,
                    stack,
                }));
            }
            tag::END => {
                self.reached = Nanos(body.number()?);
                return Ok(Step::End);
            }
            tag::OPTIONAL.. => {}
            _ => self.stacks.define(tag, body)?,
        }
        Ok(Step::Nothing)
    }
}
