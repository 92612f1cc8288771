//! How an analysis hands over a finished result, such as a table or a tree.

use anyhow::Result;

use super::{EventSink, Nanos, Stack, Task};

/// One part of a report: a result, and the time and task that it is about.
pub struct ReportPart<'a, B: ?Sized> {
    pub began: Nanos,
    pub ended: Nanos,
    /// The wall clock at `began`, since 1970.
    pub wall: Nanos,
    pub task: Option<&'a Task>,
    pub stack: Option<&'a Stack>,
    pub body: &'a B,
}

impl<'a, B: ?Sized> ReportPart<'a, B> {
    /// A part that is about no single task, and dated at one instant.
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

    /// The same time, task and stack, with another body.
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

/// A sink that takes results of type `B`, in order with the events that it is given.
pub trait ReportSink<B: ?Sized>: EventSink {
    fn report(&mut self, part: &ReportPart<'_, B>) -> Result<()>;
}

impl<B: ?Sized, S: ReportSink<B> + ?Sized> ReportSink<B> for Box<S> {
    fn report(&mut self, part: &ReportPart<'_, B>) -> Result<()> {
        (**self).report(part)
    }
}
