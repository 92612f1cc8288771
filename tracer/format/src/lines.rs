//! Where formats meet the writer.

use anyhow::Result;

use crate::{event::contract::TextContext, json::JsonStream};
use rtrace_model::{CallRenderer, Event, Nanos, Notice, RenderedCall};

/// Where a report appends its lines, with what it needs to write them in the user's format.
pub enum ReportWriter<'a> {
    Timeline(&'a mut Vec<u8>, &'a TextContext),
    Strace(&'a mut Vec<u8>, &'a TextContext),
    Json(&'a mut Vec<u8>, &'a mut JsonStream),
}

/// A way to write events. Each method appends whole lines, or nothing.
pub trait Format {
    fn start(&mut self, _out: &mut Vec<u8>) {}

    fn event(&mut self, out: &mut Vec<u8>, event: &Event<'_>);

    /// Prepares for the lines of one part of a report.
    fn report_writer<'a>(&'a mut self, out: &'a mut Vec<u8>) -> ReportWriter<'a>;

    /// Whether [`Self::notice`] writes anything. Otherwise notices are only on stderr.
    fn has_notices(&self) -> bool {
        false
    }

    fn notice(&mut self, _out: &mut Vec<u8>, _wall: Nanos, _notice: &Notice) {}

    fn end(&mut self, _out: &mut Vec<u8>, _wall: Nanos) {}

    /// `None` if a call's lines depend on the events before it.
    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        None
    }

    /// Appends a call's lines, of which its renderer has written the most.
    fn rendered_call(&mut self, _out: &mut Vec<u8>, _call: &RenderedCall<'_>) {}

    /// Begins another file.
    fn start_again(&mut self, _out: &mut Vec<u8>, _wall: Nanos) {}

    /// The lines of the last `event` or `end` did not fit in their file. A format whose lines depend
    /// on their place forgets that it wrote them, and returns true to be asked for them again.
    fn take_back(&mut self) -> bool {
        false
    }
}

/// A place for whole lines.
pub trait LineOutput {
    fn write(&mut self, lines: &[u8]) -> Result<()>;

    fn close(self: Box<Self>) -> Result<()>;
}
