//! Follows processes through a trace, and makes the tree at its end.

use anyhow::Result;

use super::{
    critical_path, folding,
    forest::Forest,
    lives::{self, Lives},
    process::{ProcessLife, ProcessTotals, ProcessTree},
};
use rtrace_model::{Event, EventSink, Kind, Nanos, ReportPart, ReportSink, Run};

#[derive(Clone, Copy, Debug, Default)]
pub struct TreeSettings {
    /// A row for each process.
    pub is_whole: bool,
    pub hides_arguments: bool,
}

/// Passes on each process and then the tree, at the end, when the critical path is known. Those
/// for which there is no room go on earlier.
pub struct TreeBuilder<S> {
    settings: TreeSettings,
    lives: Lives,
    /// What to add to a time for the wall clock, as of the latest event.
    to_wall: u64,
    forgotten: ProcessTotals,
    pub(super) sink: S,
}

impl<S: ReportSink<ProcessLife> + ReportSink<ProcessTree>> TreeBuilder<S> {
    pub fn new(run: &Run, settings: TreeSettings, sink: S) -> Self {
        Self {
            settings,
            lives: Lives::new(!settings.hides_arguments),
            to_wall: run.wall.0.wrapping_sub(run.began.0),
            forgotten: ProcessTotals::default(),
            sink,
        }
    }

    fn pass_on(&mut self, life: &ProcessLife) -> Result<()> {
        let wall = Nanos(life.began.0.wrapping_add(self.to_wall));
        self.sink.report(&ReportPart {
            began: life.began,
            task: Some(&life.task),
            ..ReportPart::at(life.ended, wall, life)
        })
    }

    fn conclude(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let has_gaps = self.lives.has_gaps();
        let mut forest = Forest::new(std::mem::take(&mut self.lives).close(now));
        critical_path::mark(&mut forest);
        let mut totals = self.forgotten;
        for life in &forest.lives {
            totals.add(life);
            self.pass_on(life)?;
        }
        let lives = forest.lives.iter();
        let tree = ProcessTree {
            rows: folding::rows(&forest, self.settings.is_whole),
            began: lives.clone().map(|life| life.began).min().unwrap_or(now),
            ended: lives.map(|life| life.ended).max().unwrap_or(now),
            totals,
            forgotten: self.forgotten,
            has_gaps,
            is_whole: self.settings.is_whole,
        };
        self.sink.report(&ReportPart::at(now, wall, &tree))
    }
}

impl<S: ReportSink<ProcessLife> + ReportSink<ProcessTree>> EventSink for TreeBuilder<S> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.to_wall = event.wall.0.wrapping_sub(event.began.0);
        if let Kind::Lost(lost) = event.kind
            && lives::AFFECTED_BY.contains(&lost.kind)
        {
            self.sink.event(event)?;
        }
        self.lives.observe(event);
        for life in self.lives.make_room() {
            self.forgotten.add(&life);
            self.pass_on(&life)?;
        }
        Ok(())
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.sink.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let concluded = self.conclude(now, wall);
        concluded.and(self.sink.finish(now, wall))
    }
}
