//! The traits of the stages that consume events.

use std::fmt;

use anyhow::Result;

use super::{Event, Nanos, Task};

/// A filter, an analysis or an output. Events arrive in the order in which they ended.
pub trait EventSink {
    fn event(&mut self, event: &Event<'_>) -> Result<()>;

    /// Called when all events up to `now` have been delivered. A live trace calls this many times a
    /// second, even when it is idle.
    fn pause(&mut self, _now: Nanos) -> Result<()> {
        Ok(())
    }

    /// Called when the trace has ended. `wall` is the wall-clock time at `now`, since the Unix
    /// epoch.
    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()>;

    /// Returns a renderer that does the work of this sink and the later ones for a finished
    /// syscall. That work must not depend on other events, because it runs on another thread.
    /// `None` if any of the sinks must see every syscall itself.
    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        None
    }

    /// Receives the output of [`Self::call_renderer`] for one syscall, in order with the events.
    fn rendered_call(&mut self, _call: &RenderedCall<'_>) -> Result<()> {
        anyhow::bail!("this output takes no rendered calls")
    }
}

pub trait CallRenderer: Send {
    /// Appends the text for `event`, which is a finished syscall with no stack.
    fn render(&mut self, out: &mut Vec<u8>, event: &Event<'_>) -> Rendering;
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Rendering {
    Written,
    FilteredOut,
    /// Nothing was written, and the event must be passed to the sink itself.
    Declined,
}

pub struct RenderedCall<'a> {
    pub began: Nanos,
    /// The wall-clock time at `began`, since the Unix epoch.
    pub wall: Nanos,
    pub task: Option<&'a Task>,
    /// The call's lines, without the time and thread that begin the first line.
    pub text: &'a [u8],
}

/// Returned by a sink as an error to end the trace early, although nothing has failed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum StopTrace {
    /// The number of events that the user asked for has been reached.
    Events,
    /// The reader of the output has closed it.
    ReaderGone,
}

impl fmt::Display for StopTrace {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Events => "enough events were shown",
            Self::ReaderGone => "the reader of the output is gone",
        })
    }
}

impl std::error::Error for StopTrace {}

impl<S: EventSink + ?Sized> EventSink for Box<S> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        (**self).event(event)
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        (**self).pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        (**self).finish(now, wall)
    }

    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        (**self).call_renderer()
    }

    fn rendered_call(&mut self, call: &RenderedCall<'_>) -> Result<()> {
        (**self).rendered_call(call)
    }
}
