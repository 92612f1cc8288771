//! Reads a recording one chunk at a time, up to its end or the first damage.

use std::io::{Read, Seek};

use anyhow::{Context, Result, anyhow};
use rtrace_ebpf::record::{Header, kind};
use zerocopy::{FromZeros, IntoBytes};

use super::{
    chunk::{ChunkReader, ReadStop, VERSION},
    entry::{FieldReader, MALFORMED, tag},
    facts::{self, CapturedDetail},
    stacks::StackReader,
};
use rtrace_model::{
    LateNames, MOST_NOTICES, Nanos, Notice, Pid, Record, RecordSink, Run, failure::Failure,
};

pub struct Recording<R> {
    pub run: Run,
    /// `None` if no calls were recorded.
    pub captured: Option<CapturedDetail>,
    /// The time of the latest record read so far.
    pub reached: Nanos,
    /// The names from [`late_names`]. Empty if the file is not seekable.
    pub late: LateNames,
    /// The notices that were raised during the run, as far as the file has been read.
    pub notices: Vec<Notice>,
    chunks: ChunkReader<R>,
    stacks: StackReader,
    time: u64,
}

/// The result of reading one entry.
enum EntryOutcome<'a> {
    Record(Record<'a>),
    Nothing,
    End,
}

impl<R: Read> Recording<R> {
    pub fn open(input: R) -> Result<Self> {
        Self::try_open(input).map_err(|stop| match stop {
            ReadStop::Cut => anyhow!("it ends before its first whole chunk"),
            ReadStop::Corrupt(why) => anyhow!("it is corrupt: {why}"),
            ReadStop::Foreign => anyhow!("it is not a recording"),
            ReadStop::Version(found) => {
                let cause =
                    format!("it has format version {found}, and this rtrace reads up to {VERSION}");
                Failure::new(cause).remedy("a newer rtrace").into()
            }
            ReadStop::Io(error) => error.into(),
        })
    }

    fn try_open(input: R) -> Result<Self, ReadStop> {
        let (mut chunks, mut first) = (ChunkReader::new(input)?, Vec::new());
        chunks.next(&mut first)?;
        let (tag::RUN, body) = FieldReader(&first).entry()? else {
            return Err(MALFORMED);
        };
        let (run, captured) = facts::read(body.0).ok_or(MALFORMED)?;
        Ok(Self {
            time: run.began.0,
            reached: run.began,
            run,
            captured,
            late: LateNames::default(),
            notices: Vec::new(),
            chunks,
            stacks: StackReader::default(),
        })
    }

    /// Passes every record to `consumer`, without calling its `finish`. If the file is truncated or
    /// corrupt, returns a description of the damage, worded to follow the file's name.
    pub fn feed(&mut self, consumer: &mut impl RecordSink) -> Result<Option<String>> {
        let mut chunk = Vec::new();
        let stop = 'chunks: loop {
            if let Err(stop) = self.chunks.next(&mut chunk) {
                break stop;
            }
            let mut entries = FieldReader(&chunk);
            while !entries.0.is_empty() {
                match self.step(&mut entries) {
                    Ok(EntryOutcome::Record(record)) => consumer.record(&record)?,
                    Ok(EntryOutcome::Nothing) => {}
                    Ok(EntryOutcome::End) => return Ok(None),
                    Err(stop) => break 'chunks stop,
                }
            }
            consumer.pause(self.reached)?;
        };
        let what = match stop {
            ReadStop::Io(error) => {
                return Err(error).context("cannot read the rest of the recording");
            }
            ReadStop::Corrupt(why) => format!("is corrupt ({why})"),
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

    fn step<'a, 'b: 'a>(
        &'a mut self,
        entries: &mut FieldReader<'b>,
    ) -> Result<EntryOutcome<'a>, ReadStop> {
        let (tag, mut body) = entries.entry()?;
        match tag {
            tag::RECORD => {
                let (header, stack) = record_head(&mut body, self.time)?;
                let mut stack = self.stacks.stack(stack)?;
                if !self.late.is_empty() {
                    stack = stack.map(|stack| self.late.apply(Pid(header.task.pid), stack));
                }
                self.time = header.time;
                self.reached = self.reached.max(Nanos(header.time));
                let body = body.0;
                if header.kind == Notice::KIND {
                    // A real run never raises this many notices, or one this long.
                    if self.notices.len() > MOST_NOTICES || body.len() > 16 << 10 {
                        return Err(MALFORMED);
                    }
                    self.notices
                        .push(serde_json::from_slice(body).map_err(|_| MALFORMED)?);
                    return Ok(EntryOutcome::Nothing);
                }
                return Ok(EntryOutcome::Record(Record {
                    header,
                    body,
                    stack,
                }));
            }
            tag::END => {
                self.reached = Nanos(body.number()?);
                return Ok(EntryOutcome::End);
            }
            _ => self.stacks.define(tag, body)?,
        }
        Ok(EntryOutcome::Nothing)
    }
}

/// A record's header and the number of its stack. `before` is the time of the previous record.
fn record_head(body: &mut FieldReader<'_>, before: u64) -> Result<(Header, u64), ReadStop> {
    let mut header = Header::new_zeroed();
    header.time = body.difference(before)?;
    let stack = body.number()?;
    let rest = &mut header.as_mut_bytes()[size_of::<u64>()..];
    rest.copy_from_slice(body.raw(rest.len())?);
    if header.kind == kind::FURTHER_SAMPLE {
        header.kind = kind::SAMPLE;
    }
    Ok((header, stack))
}

/// Reads ahead for the symbol names that were found after their stacks were written, which are in
/// the last chunk. Damage is ignored here, since `Recording::feed` reports it.
pub fn late_names(file: impl Read + Seek) -> LateNames {
    let (mut late, mut chunk) = (LateNames::default(), Vec::new());
    if ChunkReader::new(file)
        .and_then(|chunks| chunks.last(&mut chunk))
        .is_ok()
    {
        let mut entries = FieldReader(&chunk);
        while let Ok((tag, mut body)) = entries.entry() {
            if let (tag::RECORD, Ok((header, _))) = (tag, record_head(&mut body, 0)) {
                late.observe(&Record::new(header, body.0));
            }
        }
    }
    late
}
