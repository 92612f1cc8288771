//! The traits that connect the output formats with the writer.

use anyhow::Result;

use crate::{event::contract::TextContext, json::JsonStream};
use rtrace_model::{CallRenderer, Event, Nanos, Notice, RenderedCall};

/// The buffer to which a report appends its lines, with the state of the selected format.
pub enum ReportWriter<'a> {
    Timeline(&'a mut Vec<u8>, &'a TextContext),
    Strace(&'a mut Vec<u8>, &'a TextContext),
    Json(&'a mut Vec<u8>, &'a mut JsonStream),
}

/// An output format for events. Each method appends whole lines, or nothing.
pub trait Format {
    fn start(&mut self, _out: &mut Vec<u8>) {}

    fn event(&mut self, out: &mut Vec<u8>, event: &Event<'_>);

    /// Returns the writer for one part of a report.
    fn report_writer<'a>(&'a mut self, out: &'a mut Vec<u8>) -> ReportWriter<'a>;

    /// Whether [`Self::notice`] writes anything. Otherwise notices are only on stderr.
    fn has_notices(&self) -> bool {
        false
    }

    fn notice(&mut self, _out: &mut Vec<u8>, _wall: Nanos, _notice: &Notice) {}

    /// Appends the lines that were held back and are due, now that all events up to `now` have come.
    fn pause(&mut self, _out: &mut Vec<u8>, _now: Nanos) {}

    /// Whether any lines are held back.
    fn holds_lines(&self) -> bool {
        false
    }

    /// Tells the format the current width of its terminal.
    fn resize(&mut self, _width: usize) {}

    fn end(&mut self, _out: &mut Vec<u8>, _wall: Nanos) {}

    /// A renderer for worker threads, or `None` if a syscall's lines depend on earlier events.
    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        None
    }

    /// Appends a syscall's lines: the start of the first line, and then the renderer's text.
    fn rendered_call(&mut self, _out: &mut Vec<u8>, _call: &RenderedCall<'_>) {}

    /// Appends the header of a new file, after the output is rotated or reopened.
    fn start_again(&mut self, _out: &mut Vec<u8>, _wall: Nanos) {}

    /// Called when the lines just written did not fit in the current file. A format whose lines
    /// depend on their position undoes its state and returns true, and is then asked to write them
    /// again.
    fn take_back(&mut self) -> bool {
        false
    }
}

/// A destination for whole lines.
pub trait LineOutput {
    fn write(&mut self, lines: &[u8]) -> Result<()>;

    fn close(self: Box<Self>) -> Result<()>;
}
