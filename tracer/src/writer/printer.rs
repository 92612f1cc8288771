//! The last sink: it has a format write each event, and sends the lines to a destination.

use anyhow::Result;

use super::destination::Destination;
use crate::{
    failure,
    model::{Event, EventSink, Nanos},
};

/// Lines are written when this many bytes have gathered, or at the next pause.
const BATCH: usize = 64 << 10;

/// A way to write events. Each method appends whole lines, or nothing.
pub trait Format {
    fn start(&mut self, _out: &mut Vec<u8>) {}

    fn event(&mut self, out: &mut Vec<u8>, event: &Event<'_>);

    /// Begins another file, with `carried`: its latest lines, which did not fit in the last one.
    fn start_again(&mut self, out: &mut Vec<u8>, _wall: Nanos, carried: &[u8]) {
        out.extend_from_slice(carried);
    }

    fn end(&mut self, _out: &mut Vec<u8>, _wall: Nanos) {}
}

pub struct Printer {
    format: Box<dyn Format>,
    lines: Vec<u8>,
    /// How many bytes may gather: a batch, or less when the file is nearly full.
    limit: usize,
    /// `None` once it has failed or is closed.
    destination: Option<Destination>,
}

impl Printer {
    pub fn new(mut format: Box<dyn Format>, destination: Destination) -> Self {
        let mut lines = Vec::new();
        format.start(&mut lines);
        Self {
            format,
            lines,
            limit: BATCH.min(destination.room()),
            destination: Some(destination),
        }
    }

    fn room(&self) -> usize {
        self.destination
            .as_ref()
            .map_or(usize::MAX, Destination::room)
    }

    fn flush(&mut self) -> Result<()> {
        let written = match &mut self.destination {
            Some(destination) if self.lines.is_empty() => destination.check(),
            Some(destination) => destination.write(&self.lines),
            None => Ok(()),
        };
        self.lines.clear();
        if written.is_err() {
            self.destination = None;
        }
        self.limit = BATCH.min(self.room());
        written
    }

    /// Writes all lines. Those from `latest` on go to a new file if they do not fit in this one.
    #[cold]
    fn flush_or_rotate(&mut self, latest: usize, wall: Nanos) -> Result<()> {
        if self.lines.len() <= self.room() || latest == self.lines.len() {
            return self.flush();
        }
        let carried = self.lines.split_off(latest);
        self.flush()?;
        let rotated = self
            .destination
            .as_mut()
            .map_or(Ok(()), Destination::rotate);
        match rotated {
            Ok(()) => self.format.start_again(&mut self.lines, wall, &carried),
            // The old file is still open, and takes the end of the trace.
            Err(_) => self.lines.extend(carried),
        }
        rotated.and(self.flush())
    }

    fn reopen(&mut self) -> Result<()> {
        match self.destination.as_mut().map(Destination::reopen) {
            Some(Ok(true)) => {
                let wall = Nanos(jiff::Timestamp::now().as_nanosecond() as u64);
                self.format.start_again(&mut self.lines, wall, &[]);
            }
            Some(Err(error)) => failure::warn(failure::describe(
                &error.context("the trace goes on in the old file"),
            )),
            Some(Ok(false)) | None => {}
        }
        self.flush()
    }
}

impl EventSink for Printer {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let latest = self.lines.len();
        self.format.event(&mut self.lines, event);
        if self.lines.len() > self.limit {
            self.flush_or_rotate(latest, event.wall)
        } else {
            Ok(())
        }
    }

    fn pause(&mut self, _: Nanos) -> Result<()> {
        self.flush()?;
        if self
            .destination
            .as_ref()
            .is_some_and(Destination::takes_reopen_request)
        {
            self.reopen()?;
        }
        Ok(())
    }

    fn finish(&mut self, _: Nanos, wall: Nanos) -> Result<()> {
        let latest = self.lines.len();
        self.format.end(&mut self.lines, wall);
        self.flush_or_rotate(latest, wall)?;
        self.destination.take().map_or(Ok(()), Destination::close)
    }
}
