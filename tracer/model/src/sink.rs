//! Where events go.

use std::fmt;

use anyhow::Result;

use super::{Event, Nanos, Task};

/// A filter, an analysis or an output. Events come in the order in which they finished.
pub trait EventSink {
    fn event(&mut self, event: &Event<'_>) -> Result<()>;

    /// All events up to `now` have come. A live trace says so many times a second, busy or not.
    fn pause(&mut self, _now: Nanos) -> Result<()> {
        Ok(())
    }

    /// The trace ended at `now`, which is `wall` since 1970.
    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()>;

    /// What this sink and those after it do with a finished call, as far as that depends on no other
    /// event and so can be done on another thread. `None` if any of them must see each call itself.
    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        None
    }

    /// Takes what its [`Self::call_renderer`] wrote, in the call's place among the events.
    fn rendered_call(&mut self, _call: &RenderedCall<'_>) -> Result<()> {
        anyhow::bail!("this output takes no rendered calls")
    }
}

pub trait CallRenderer: Send {
    /// `event` is a finished call with no stack.
    fn render(&mut self, out: &mut Vec<u8>, event: &Event<'_>) -> Rendering;
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Rendering {
    Written,
    FilteredOut,
    /// Nothing was written: the sink must see this one itself.
    Declined,
}

pub struct RenderedCall<'a> {
    pub began: Nanos,
    /// What the wall clock read then.
    pub wall: Nanos,
    pub task: Option<&'a Task>,
    /// Its lines, but for the start of the first.
    pub text: &'a [u8],
}

/// The "error" with which a sink ends a trace early, though nothing is wrong.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum StopTrace {
    /// It has all the events that were asked for.
    Events,
    /// Nobody reads the output any more.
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
