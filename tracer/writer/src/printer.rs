//! The last event sink: it formats each event, and writes the lines to a destination.

use anyhow::Result;

use super::destination::Destination;
use rtrace_format::{Format, LineOutput, ReportWriter};
use rtrace_model::{
    CallRenderer, Event, EventSink, Nanos, NoticeReader, RenderedCall, Run, failure,
};

/// Lines are written when this many bytes are buffered, or at the next pause in the events.
const BATCH: usize = 64 << 10;

pub struct Printer {
    format: Box<dyn Format>,
    lines: Vec<u8>,
    /// How many bytes to buffer: `BATCH`, or less when the file is close to its rotation size.
    limit: usize,
    /// `None` after a write has failed or the destination has been closed.
    destination: Option<Destination>,
    /// The notices to write to this output. `None` if they are written elsewhere.
    notices: Option<NoticeReader>,
    /// The offset from the monotonic clock to the wall clock, as of the latest event.
    to_wall: u64,
    is_terminal: bool,
}

impl Printer {
    pub fn new(mut format: Box<dyn Format>, destination: Destination, run: &Run) -> Self {
        let mut lines = Vec::new();
        format.start(&mut lines);
        Self {
            notices: format.has_notices().then(NoticeReader::default),
            to_wall: run.wall.0.wrapping_sub(run.began.0),
            is_terminal: destination.is_terminal(),
            format,
            lines,
            limit: BATCH.min(destination.room()),
            destination: Some(destination),
        }
    }

    /// Turns off notices, for one of several output files when another file gets them.
    #[must_use]
    pub(crate) fn without_notices(self) -> Self {
        Self {
            notices: None,
            ..self
        }
    }

    /// Whether a later pause may write lines even if no event comes first.
    pub(crate) fn holds_lines(&self) -> bool {
        self.format.holds_lines()
    }

    fn write_notices(&mut self, wall: Nanos) -> Result<()> {
        let mut notices = self
            .notices
            .as_mut()
            .map(NoticeReader::take)
            .into_iter()
            .flatten();
        notices.try_for_each(|it| self.append(wall, |format, out| format.notice(out, wall, &it)))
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

    /// Writes the buffered lines. If they do not fit in the current file, the file is rotated and
    /// the bytes from offset `latest` go to the new one. `again` formats those bytes afresh, for a
    /// format whose output depends on what the file already holds.
    #[cold]
    fn flush_or_rotate(
        &mut self,
        latest: usize,
        wall: Nanos,
        again: impl FnOnce(&mut dyn Format, &mut Vec<u8>),
    ) -> Result<()> {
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
            Ok(()) => {
                let is_taken_back = self.format.take_back();
                self.format.start_again(&mut self.lines, wall);
                match is_taken_back {
                    true => again(&mut *self.format, &mut self.lines),
                    false => self.lines.extend(carried),
                }
            }
            // Rotation failed. The old file is still open, so the end of the trace goes there.
            Err(_) => self.lines.extend(carried),
        }
        rotated.and(self.flush())
    }

    /// Calls `write` to append part of a report. If the file is rotated, `write` may be called a
    /// second time.
    pub fn write_report(&mut self, wall: Nanos, write: impl Fn(ReportWriter<'_>)) -> Result<()> {
        self.append(wall, |format, out| write(format.report_writer(out)))
    }

    #[inline]
    fn append(&mut self, wall: Nanos, write: impl Fn(&mut dyn Format, &mut Vec<u8>)) -> Result<()> {
        let latest = self.lines.len();
        write(&mut *self.format, &mut self.lines);
        if self.lines.len() > self.limit {
            self.flush_or_rotate(latest, wall, write)
        } else {
            Ok(())
        }
    }

    fn reopen(&mut self) -> Result<()> {
        match self.destination.as_mut().map(Destination::reopen) {
            Some(Ok(true)) => {
                let wall = Nanos(jiff::Timestamp::now().as_nanosecond() as u64);
                self.format.start_again(&mut self.lines, wall);
            }
            Some(Err(error)) => failure::warn(failure::describe(
                &error.context("the trace continues in the old file"),
            )),
            Some(Ok(false)) | None => {}
        }
        self.flush()
    }
}

impl EventSink for Printer {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.to_wall = event.wall.0.wrapping_sub(event.began.0);
        self.append(event.wall, |format, out| format.event(out, event))
    }

    /// Gives no renderer when the file is rotated, because a rotation may need a line to be
    /// formatted again.
    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        self.format
            .call_renderer()
            .filter(|_| self.room() == usize::MAX)
    }

    #[inline]
    fn rendered_call(&mut self, call: &RenderedCall<'_>) -> Result<()> {
        self.to_wall = call.wall.0.wrapping_sub(call.began.0);
        self.format.rendered_call(&mut self.lines, call);
        if self.lines.len() > self.limit {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        let wall = Nanos(now.0.wrapping_add(self.to_wall));
        self.write_notices(wall)?;
        self.append(wall, |format, out| format.pause(out, now))?;
        self.flush()?;
        let terminal = self.destination.as_ref().filter(|_| self.is_terminal);
        if let Some(width) = terminal.and_then(Destination::width) {
            self.format.resize(width);
        }
        if self
            .destination
            .as_ref()
            .is_some_and(Destination::should_reopen)
        {
            self.reopen()?;
        }
        Ok(())
    }

    fn finish(&mut self, _: Nanos, wall: Nanos) -> Result<()> {
        self.write_notices(wall)?;
        let latest = self.lines.len();
        self.format.end(&mut self.lines, wall);
        self.flush_or_rotate(latest, wall, |format, out| format.end(out, wall))?;
        self.destination.take().map_or(Ok(()), Destination::close)
    }
}

impl LineOutput for Destination {
    fn write(&mut self, lines: &[u8]) -> Result<()> {
        Destination::write(self, lines)
    }

    fn close(self: Box<Self>) -> Result<()> {
        Destination::close(*self)
    }
}
