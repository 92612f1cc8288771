//! Drops the entry event of a function that returns before any other event, so that the call takes
//! one line and not two.

use anyhow::Result;

use rtrace_model::{Event, EventSink, Fact, Function, Kind, Nanos, ReportPart, ReportSink, Task};

pub struct MergedEntries<S> {
    /// The entry that is being held back, with its task, its time and its wall-clock time.
    held: Option<(Function, Option<Task>, Nanos, Nanos)>,
    sink: S,
}

impl<S: EventSink> MergedEntries<S> {
    pub fn new(sink: S) -> Self {
        Self { held: None, sink }
    }

    fn release(&mut self) -> Result<()> {
        let Some((function, task, time, wall)) = self.held.take() else {
            return Ok(());
        };
        self.sink.event(&Event {
            task: task.as_ref(),
            ..Event::about_the_trace(time, wall, Kind::Fact(Fact::FunctionEntry(&function)))
        })
    }
}

impl<S: EventSink> EventSink for MergedEntries<S> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.held.take_if(|(_, task, time, _)| {
            matches!(event.kind, Kind::Function(_))
                && (task.as_ref(), *time) == (event.task, event.began)
        });
        self.release()?;
        let Kind::Fact(Fact::FunctionEntry(function)) = event.kind else {
            return self.sink.event(event);
        };
        self.held = Some((
            function.clone(),
            event.task.cloned(),
            event.began,
            event.wall,
        ));
        Ok(())
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.release()?;
        self.sink.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let released = self.release();
        released.and(self.sink.finish(now, wall))
    }
}

impl<B: ?Sized, S: ReportSink<B>> ReportSink<B> for MergedEntries<S> {
    fn report(&mut self, part: &ReportPart<'_, B>) -> Result<()> {
        self.release()?;
        self.sink.report(part)
    }
}
