//! What differs between two runs: by function, and by call, path and error.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{
    call_graph::{CallGraph, Key},
    profiler::Profiler,
};
use crate::model::{Call, Errno, Event, EventSink, EventType, Kind, Nanos};

/// Each pair has the first run's figure, and then the second's.
#[derive(Debug)]
pub struct Change {
    pub key: Key,
    pub own: [u64; 2],
    pub total: [u64; 2],
}

/// The rows of either graph, greatest change first. The first one's are multiplied by `scale`.
pub fn changes(graphs: [&CallGraph; 2], scale: f64) -> Vec<Change> {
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
    let change = |(key, (own, total)): (&Key, _)| Change {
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

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct DiffTotals {
    pub calls: u64,
    pub errors: u64,
    pub nanos: u64,
}

/// How many calls had each result. `None` is success.
pub type Outcomes = BTreeMap<Option<u16>, u64>;

/// All that is compared of one run.
pub struct Observed {
    pub profiler: Profiler,
    pub behaviour: Behaviour,
    pub lost_calls: u64,
}

impl Observed {
    pub fn new(profiler: Profiler) -> Self {
        Self {
            profiler,
            behaviour: Behaviour::default(),
            lost_calls: 0,
        }
    }
}

impl EventSink for Observed {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        if let (Kind::Syscall(syscall), Some(task)) = (event.kind, event.task) {
            let (pid, tid) = task.inner.unwrap_or((task.pid, task.tid));
            let took = syscall.took.unwrap_or_default();
            self.behaviour.add(&syscall.call, took.0, [pid.0, tid.0]);
        } else if let Kind::Lost(lost) = event.kind
            && lost.kind == EventType::Syscall
        {
            self.lost_calls = self.lost_calls.saturating_add(lost.count);
        }
        self.profiler.event(event)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        self.profiler.finish(now, wall)
    }
}

/// What one run's syscalls did.
#[derive(Default)]
pub struct Behaviour {
    by_name: FxHashMap<String, DiffTotals>,
    /// By the call's name, a NUL, and the path if it has one.
    by_path: FxHashMap<Vec<u8>, Outcomes>,
    key: Vec<u8>,
}

impl Behaviour {
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// `ids` are those of the calling process and thread.
    fn add(&mut self, call: &Call, nanos: u64, ids: [u32; 2]) {
        let errno = call.errno().filter(|errno| !errno.restarts());
        let paths = call.paths().map(|path| path.bytes);
        self.count(call.name, paths, errno, nanos, ids);
    }

    fn count<'a>(
        &mut self,
        name: &str,
        paths: impl Iterator<Item = &'a [u8]>,
        errno: Option<Errno>,
        nanos: u64,
        ids: [u32; 2],
    ) {
        let tally = match self.by_name.get_mut(name) {
            Some(tally) => tally,
            None => self.by_name.entry(name.into()).or_default(),
        };
        tally.calls += 1;
        tally.errors += u64::from(errno.is_some());
        tally.nanos = tally.nanos.saturating_add(nanos).min(i64::MAX as u64);
        let mut paths = paths.filter(|path| !path.is_empty()).peekable();
        let pathless = paths.peek().is_none().then_some(&[][..]);
        for path in paths.chain(pathless) {
            self.key.clear();
            self.key.extend(name.bytes().chain([0]));
            push_without_ids(&mut self.key, path, ids);
            let outcomes = match self.by_path.get_mut(&self.key) {
                Some(outcomes) => outcomes,
                None => self.by_path.entry(self.key.clone()).or_default(),
            };
            *outcomes.entry(errno.map(|errno| errno.0)).or_default() += 1;
        }
    }
}

/// A task's own id differs in every run, and says nothing about what went wrong.
fn push_without_ids(out: &mut Vec<u8>, path: &[u8], [pid, tid]: [u32; 2]) {
    for run in path.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let number = str::from_utf8(run)
            .ok()
            .and_then(|digits| digits.parse::<u32>().ok());
        // In a container ids are small, and `libc.so.6` is no pid.
        match number.filter(|&number| number >= 100 || out.ends_with(b"\0/proc/")) {
            Some(number) if number == pid => out.extend(b"<pid>"),
            Some(number) if number == tid => out.extend(b"<tid>"),
            _ => out.extend(run),
        }
    }
}

/// The calls that either run made, by the change in their errors, then in their number.
pub fn call_changes(runs: [&Behaviour; 2]) -> Vec<(&str, [DiffTotals; 2])> {
    let mut found = BTreeMap::<&str, [DiffTotals; 2]>::new();
    for (side, run) in runs.into_iter().enumerate() {
        for (name, &tally) in &run.by_name {
            found.entry(name).or_default()[side] = tally;
        }
    }
    let mut changes: Vec<_> = found.into_iter().collect();
    changes.sort_by_key(|(_, [a, b])| {
        Reverse([[a.errors, b.errors], [a.calls, b.calls], [a.nanos, b.nanos]].map(gap))
    });
    changes
}

/// A call, on one path, that ended in a way in one run that it never did in the other.
#[derive(Debug)]
pub struct Divergence<'a> {
    pub name: &'a str,
    /// Empty for a call that names none.
    pub path: &'a [u8],
    pub outcomes: [Outcomes; 2],
}

/// The likeliest causes come first: new errors, above all on a path that both runs tried.
pub fn divergences(runs: [&Behaviour; 2]) -> Vec<Divergence<'_>> {
    let mut found = BTreeMap::<&[u8], [Outcomes; 2]>::new();
    for (side, run) in runs.into_iter().enumerate() {
        for (key, outcomes) in &run.by_path {
            found.entry(key).or_default()[side] = outcomes.clone();
        }
    }
    found.retain(|_, [before, after]| !before.keys().eq(after.keys()));
    let divergences = found.into_iter().filter_map(|(key, outcomes)| {
        let (name, path) = key.split_at(memchr::memchr(0, key)?);
        Some(Divergence {
            name: str::from_utf8(name).ok()?,
            path: &path[1..],
            outcomes,
        })
    });
    let mut divergences: Vec<_> = divergences.collect();
    divergences.sort_by_key(
        |Divergence {
             outcomes: [before, after],
             path,
             ..
         }| {
            let is_new_error = |errno: &Option<u16>| errno.is_some() && !before.contains_key(errno);
            let in_both = !before.is_empty() && !after.is_empty();
            Reverse((after.keys().any(is_new_error), !path.is_empty(), in_both))
        },
    );
    divergences
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::{call_graph::Grouping, profile::sketch::profile};

    #[test]
    fn the_greatest_change_comes_first_whichever_way_it_went() {
        let graph = |stacks| CallGraph::new(&profile(stacks), Grouping::default());
        let (before, after) = (&[("gone", 9), ("same", 50)], &[("same", 50), ("new", 4)]);
        let changes = changes([&graph(before), &graph(after)], 1.0);
        let found: Vec<_> = changes
            .iter()
            .map(|it| (it.key.symbol.as_deref().unwrap(), it.own))
            .collect();
        assert_eq!(
            found,
            [("gone", [9, 0]), ("new", [0, 4]), ("same", [50, 50])]
        );
    }

    #[test]
    fn a_new_error_outranks_a_new_path_and_own_ids_do_not_count() {
        let run = |pid: u32, calls: &[(&str, Option<u16>)]| {
            let mut run = Behaviour::default();
            let own = format!("/proc/{pid}/maps");
            for (path, errno) in calls.iter().chain([&(&*own, None)]) {
                run.count(
                    "openat",
                    [path.as_bytes()].into_iter(),
                    errno.map(Errno),
                    1,
                    [pid; 2],
                );
            }
            run
        };
        let good = run(6, &[("/z.conf", None), ("libc.so.6", None)]);
        let bad = run(
            812,
            &[("/a.log", None), ("/z.conf", Some(13)), ("libc.so.6", None)],
        );
        let paths: Vec<_> = divergences([&good, &bad])
            .iter()
            .map(|it| it.path)
            .collect();
        assert_eq!(paths, [&b"/z.conf"[..], b"/a.log"]);
    }
}
