//! A record, and the framing used to store records in the ring buffers, the spool and batches.

use anyhow::Result;
use rtrace_ebpf::record::{Header, Identity};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::{Nanos, Stack};

/// The size of the length and padding before each record, as in an eBPF ring buffer.
pub const FRAME_HEADER: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub header: Header,
    pub body: &'a [u8],
    /// The event's stack, once it has been unwound.
    pub stack: Option<&'a Stack>,
}

/// A stage that consumes records. To end the trace early, it returns
/// [`StopTrace`](crate::StopTrace) as its error.
pub trait RecordSink {
    fn record(&mut self, record: &Record<'_>) -> Result<()>;

    /// Called when all records up to `now` have been delivered.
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

    /// Creates a record that belongs to no task.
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

    /// Reads a `T` from the start of the body, and returns it with the remaining bytes.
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

/// Iterates over framed records. Iteration stops at a damaged frame, which stays in `rest`.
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
