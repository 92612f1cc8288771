//! How an analysis passes a finished result, such as a table or a tree, to the output.

use anyhow::Result;

use super::{EventSink, Nanos, Stack, Task};

/// One part of a report: a result, and the time and task that it is about.
pub struct ReportPart<'a, B: ?Sized> {
    pub began: Nanos,
    pub ended: Nanos,
    /// The wall-clock time at `began`, since the Unix epoch.
    pub wall: Nanos,
    pub task: Option<&'a Task>,
    pub stack: Option<&'a Stack>,
    pub body: &'a B,
}

impl<'a, B: ?Sized> ReportPart<'a, B> {
    /// Creates a part with no task and no duration.
    pub fn at(time: Nanos, wall: Nanos, body: &'a B) -> Self {
        Self {
            began: time,
            ended: time,
            wall,
            task: None,
            stack: None,
            body,
        }
    }

    /// Returns a part with this one's times, task and stack, and a different body.
    pub fn with_body<C: ?Sized>(&self, body: &'a C) -> ReportPart<'a, C> {
        ReportPart {
            began: self.began,
            ended: self.ended,
            wall: self.wall,
            task: self.task,
            stack: self.stack,
            body,
        }
    }
}

/// A sink that accepts results of type `B`, in order with its events.
pub trait ReportSink<B: ?Sized>: EventSink {
    fn report(&mut self, part: &ReportPart<'_, B>) -> Result<()>;
}

impl<B: ?Sized, S: ReportSink<B> + ?Sized> ReportSink<B> for Box<S> {
    fn report(&mut self, part: &ReportPart<'_, B>) -> Result<()> {
        (**self).report(part)
    }
}
