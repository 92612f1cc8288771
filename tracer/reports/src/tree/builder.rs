//! Tracks processes through a trace, and builds the tree when the trace ends.

use anyhow::Result;

use super::{
    critical_path, folding,
    forest::Forest,
    lives::{self, ProcessTracker},
    process::{ProcessLife, ProcessTotals, ProcessTree},
};
use rtrace_model::{Event, EventSink, Kind, Nanos, ReportPart, ReportSink, Run};

#[derive(Clone, Copy, Debug, Default)]
pub struct TreeSettings {
    /// Give every process its own row, without folding.
    pub is_whole: bool,
    pub hides_arguments: bool,
}

/// Reports each process and then the tree at the end of the trace, when the critical path is known.
/// Processes that are evicted to limit memory are reported earlier.
pub struct TreeBuilder<S> {
    settings: TreeSettings,
    tracker: ProcessTracker,
    /// The offset from the monotonic clock to the wall clock, as of the latest event.
    to_wall: u64,
    evicted: ProcessTotals,
    pub(super) sink: S,
}

impl<S: ReportSink<ProcessLife> + ReportSink<ProcessTree>> TreeBuilder<S> {
    pub fn new(run: &Run, settings: TreeSettings, sink: S) -> Self {
        Self {
            settings,
            tracker: ProcessTracker::new(!settings.hides_arguments),
            to_wall: run.wall.0.wrapping_sub(run.began.0),
            evicted: ProcessTotals::default(),
            sink,
        }
    }

    fn report_process(&mut self, life: &ProcessLife) -> Result<()> {
        let wall = Nanos(life.began.0.wrapping_add(self.to_wall));
        self.sink.report(&ReportPart {
            began: life.began,
            task: Some(&life.task),
            ..ReportPart::at(life.ended, wall, life)
        })
    }

    fn conclude(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let has_gaps = self.tracker.has_gaps();
        let mut forest = Forest::new(std::mem::take(&mut self.tracker).close(now));
        critical_path::mark(&mut forest);
        let mut totals = self.evicted;
        for life in &forest.lives {
            totals.add(life);
            self.report_process(life)?;
        }
        let lives = forest.lives.iter();
        let tree = ProcessTree {
            rows: folding::rows(&forest, self.settings.is_whole),
            began: lives.clone().map(|life| life.began).min().unwrap_or(now),
            ended: lives.map(|life| life.ended).max().unwrap_or(now),
            totals,
            evicted: self.evicted,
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
        self.tracker.observe(event);
        for life in self.tracker.evict() {
            self.evicted.add(&life);
            self.report_process(&life)?;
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
