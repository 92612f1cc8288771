//! Where events go.

use std::fmt;

use anyhow::Result;

use super::{Event, Nanos};

/// A filter, an analysis or an output. Events come in the order in which they finished.
pub trait EventSink {
    fn event(&mut self, event: &Event<'_>) -> Result<()>;

    /// All events up to `now` have come. A live trace says so many times a second, busy or not.
    fn pause(&mut self, _now: Nanos) -> Result<()> {
        Ok(())
    }

    /// The trace ended at `now`, which is `wall` since 1970.
    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()>;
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
}
