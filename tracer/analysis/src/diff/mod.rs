//! What differs between two runs: by function, and by call, path and error.

mod behaviour;
mod contents;
mod differences;
mod paths;
mod temporary;

use std::{cmp::Reverse, collections::BTreeMap, process::ExitStatus};

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::behaviour::Behaviour;
pub use self::{
    contents::ContentChange,
    differences::{Difference, Differing, Weight},
    paths::{Divergence, Outcomes},
};
use super::{
    call_graph::{CallGraph, Key},
    call_totals::{CallTotals, UnknownCalls},
    profiler::Profiler,
};
use rtrace_model::{Event, EventSink, Kind, Nanos, Syscall, Task};

/// One row in both runs. Each pair has the first run's figure, and then the second's.
#[derive(Debug)]
pub struct RowChange {
    pub key: Key,
    pub own: [u64; 2],
    pub total: [u64; 2],
}

/// The rows of either graph, greatest change first. The first graph's values are multiplied by
/// `scale`.
pub fn changes(graphs: [&CallGraph; 2], scale: f64) -> Vec<RowChange> {
    let mut found = BTreeMap::<&Key, ([u64; 2], [u64; 2])>::new();
    for (side, graph) in graphs.into_iter().enumerate() {
        let scaled = |value: u64| match side {
            0 if scale != 1.0 => (value as f64 * scale).round() as u64,
            _ => value,
        };
        for row in &graph.rows {
            let (own, total) = found.entry(&row.key).or_default();
            (own[side], total[side]) = (scaled(row.own.value), scaled(row.total.value));
        }
    }
    let change = |(key, (own, total)): (&Key, _)| RowChange {
        key: key.clone(),
        own,
        total,
    };
    let mut changes: Vec<_> = found.into_iter().map(change).collect();
    changes.sort_by_key(|it| Reverse((gap(it.own), gap(it.total))));
    changes
}

fn gap([before, after]: [u64; 2]) -> u64 {
    before.abs_diff(after)
}

/// Collects everything about one run that `diff` compares.
pub struct ComparedRun {
    pub profiler: Profiler,
    pub calls: FxHashMap<String, CallTotals>,
    behaviour: Behaviour,
    unknown: UnknownCalls,
}

impl ComparedRun {
    /// `is_attached` says that the run traced processes that it did not start.
    pub fn new(profiler: Profiler, is_attached: bool) -> Self {
        Self {
            profiler,
            calls: FxHashMap::default(),
            behaviour: Behaviour::new(is_attached),
            unknown: UnknownCalls::default(),
        }
    }

    /// How the run's command ended, if that is known.
    pub fn status(&self) -> Option<ExitStatus> {
        self.behaviour.status
    }

    fn add_call(&mut self, syscall: &Syscall<'_>, event: &Event<'_>, task: &Task) {
        let (call, name) = (&syscall.call, self.unknown.name(&syscall.call));
        let totals = match self.calls.get_mut(name) {
            Some(totals) => totals,
            None => self.calls.entry(name.into()).or_default(),
        };
        totals.add(syscall);
        self.behaviour.add_call(name, call, event, task);
    }
}

impl EventSink for ComparedRun {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        if let Some(task) = event.task {
            self.behaviour.observe(event, task);
            if let Kind::Syscall(syscall) = event.kind {
                self.add_call(syscall, event, task);
            }
        }
        self.profiler.event(event)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        self.profiler.finish(now, wall)
    }
}

/// Replaces the names that differ in every run, such as those of temporary files. Call it once, when
/// both runs have been read.
pub fn settle(runs: &mut [ComparedRun; 2]) {
    behaviour::settle(runs.each_mut().map(|run| &mut run.behaviour));
}

/// How two settled runs differ in what they did, the likeliest causes of a failure first.
pub fn differences(runs: &[ComparedRun; 2]) -> Vec<Difference<'_>> {
    differences::differences(runs.each_ref().map(|run| &run.behaviour))
}

/// One call in both runs. Each pair has the first run's figure, and then the second's.
#[derive(Default)]
pub struct CallChange<'a> {
    pub name: &'a str,
    pub calls: [u64; 2],
    /// Errors, not counting restarts after a signal.
    pub errors: [u64; 2],
    pub nanos: [u64; 2],
}

/// The syscalls that either run made, ordered by the change in their errors and then in their
/// count.
pub fn call_changes(runs: &[ComparedRun; 2]) -> Vec<CallChange<'_>> {
    let mut found = BTreeMap::<&str, CallChange>::new();
    for (side, run) in runs.iter().enumerate() {
        for (name, totals) in &run.calls {
            let change = found.entry(name).or_default();
            change.name = name;
            change.calls[side] = totals.calls;
            change.errors[side] = totals.error_count();
            change.nanos[side] = totals.time.0.min(i64::MAX as u64);
        }
    }
    let mut changes: Vec<_> = found.into_values().collect();
    changes.sort_by_key(|it| Reverse([it.errors, it.calls, it.nanos].map(gap)));
    changes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{call_graph::Grouping, sketch::profile};

    #[test]
    fn the_greatest_change_comes_first_whichever_way_it_went() {
        let before = profile(&[("gone", 9), ("same", 50)]);
        let after = profile(&[("same", 50), ("new", 4)]);
        let graphs = CallGraph::of_two_runs([&before, &after], &Grouping::default());
        let changes = changes(graphs.each_ref(), 1.0);
        let found: Vec<_> = changes
            .iter()
            .map(|it| (it.key.symbol().unwrap(), it.own))
            .collect();
        assert_eq!(
            found,
            [("gone", [9, 0]), ("new", [0, 4]), ("same", [50, 50])]
        );
    }
}
