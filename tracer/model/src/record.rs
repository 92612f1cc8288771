//! A record, and the framing in which the rings, the spool and batches all hold records.

use anyhow::Result;
use rtrace_ebpf::record::{Header, Identity};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::{Nanos, Stack};

/// The length and padding before each record, as in an eBPF ring.
pub const FRAME_HEADER: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub header: Header,
    pub body: &'a [u8],
    /// The event's stack, once an `Unwinder` has made it.
    pub stack: Option<&'a Stack>,
}

/// The stage after a source. It stops the source early with [`Enough`](crate::StopTrace).
pub trait RecordSink {
    fn record(&mut self, record: &Record<'_>) -> Result<()>;

    /// All records up to `now` have come.
    fn pause(&mut self, now: Nanos) -> Result<()>;

    fn finish(&mut self, now: Nanos) -> Result<()>;
}

impl<'a> Record<'a> {
    #[inline]
    pub fn new(header: Header, body: &'a [u8]) -> Self {
        Self {
            header,
            body,
            stack: None,
        }
    }

    /// A record that is about no task.
    pub fn about_the_trace(time: Nanos, kind: u16, body: &'a [u8]) -> Self {
        let header = Header {
            time: time.0,
            task: Identity::new_zeroed(),
            kind,
            flags: 0,
            code: 0,
        };
        Self::new(header, body)
    }

    pub fn time(&self) -> Nanos {
        Nanos(self.header.time)
    }

    /// The fixed part of the body, and what follows it.
    pub fn split<T: FromBytes>(&self) -> Option<(T, &'a [u8])> {
        T::read_from_prefix(self.body).ok()
    }
}

pub fn push_frame(frames: &mut Vec<u8>, record: &Record<'_>) {
    let len = size_of::<Header>() + record.body.len();
    frames.extend_from_slice((len as u64).as_bytes());
    frames.extend_from_slice(record.header.as_bytes());
    frames.extend_from_slice(record.body);
    frames.resize(frames.len() + len.next_multiple_of(8) - len, 0);
}

/// The records in some frames. It stops at one that is damaged, and leaves it in `rest`.
pub struct Frames<'a> {
    pub rest: &'a [u8],
}

impl<'a> Iterator for Frames<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        let len = u32::from_ne_bytes(*self.rest.first_chunk()?) as usize;
        let (frame, rest) = self
            .rest
            .split_at_checked(FRAME_HEADER + len.next_multiple_of(8))?;
        let (header, body) = Header::read_from_prefix(&frame[FRAME_HEADER..][..len]).ok()?;
        self.rest = rest;
        Some(Record::new(header, body))
    }
}
