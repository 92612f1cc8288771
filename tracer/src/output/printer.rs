//! The last sink: it has a format write each event, and sends the lines to a destination.

use anyhow::Result;

use super::destination::Destination;
use crate::event::{Event, Nanos, Sink};

/// Lines are written when this many bytes have gathered, or at the next pause.
const BATCH: usize = 64 << 10;

/// A way to write events. Each method appends whole lines, or nothing.
pub trait Format {
    fn start(&mut self, _out: &mut Vec<u8>) {}

    fn event(&mut self, out: &mut Vec<u8>, event: &Event<'_>);

    fn end(&mut self, _out: &mut Vec<u8>, _wall: Nanos) {}
}

pub struct Printer {
    format: Box<dyn Format>,
    lines: Vec<u8>,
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
            destination: Some(destination),
        }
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
        written
    }
}

impl Sink for Printer {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.format.event(&mut self.lines, event);
        if self.lines.len() >= BATCH {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn pause(&mut self, _: Nanos) -> Result<()> {
        self.flush()
    }

    fn finish(&mut self, _: Nanos, wall: Nanos) -> Result<()> {
        self.format.end(&mut self.lines, wall);
        self.flush()?;
        self.destination.take().map_or(Ok(()), Destination::close)
    }
}
