//! Decides which events are shown, for a live trace and a replay alike. The kernel applies the same
//! tests where it can, but only to save work.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::paths::PathFilter;
use rtrace_kernel::perf::matches_glob;
use rtrace_model::{
    CallOutcome, CallRenderer, Errno, Event, EventSink, EventType, Fact, FdSet, Kind, Nanos,
    Notice, Operation, RenderedCall, Rendering, StopTrace, Syscall, failure::Failure,
};

#[derive(Clone, Debug)]
pub struct Filter {
    /// The syscalls to show. `None` shows all of them.
    pub calls: Option<CallSet>,
    /// Globs. If `calls` is given, only tracepoints that match one are shown.
    pub tracepoints: Vec<String>,
    /// The signals to show, as a mask in which bit 0 is signal 1.
    pub signals: u64,
    pub outcomes: Vec<CallOutcome>,
    /// If this is not empty, only syscalls that fail with one of these errors are shown.
    pub errors: Vec<Errno>,
    /// An event that has a duration is shown only if it lasts at least this long.
    pub shortest: Nanos,
    pub descriptors: Option<FdSet>,
    pub paths: Vec<PathBuf>,
    pub max_events: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct CallSet {
    pub names: FxHashSet<&'static str>,
    /// The set includes the syscall numbers that have no name.
    pub unknown: bool,
}

impl Filter {
    pub const OUTCOMES: [CallOutcome; 4] = [
        CallOutcome::Succeeded,
        CallOutcome::Failed,
        CallOutcome::Unfinished,
        CallOutcome::Detached,
    ];

    pub fn wants(&self, known_as: Option<&str>) -> bool {
        self.calls
            .as_ref()
            .is_none_or(|calls| known_as.map_or(calls.unknown, |name| calls.names.contains(name)))
    }

    pub fn wants_tracepoint(&self, name: &str) -> bool {
        self.calls.is_none() || self.tracepoints.iter().any(|glob| matches_glob(glob, name))
    }

    /// Whether `-e` has named tracepoints, and no syscall.
    pub fn has_only_tracepoints(&self) -> bool {
        !self.tracepoints.is_empty()
            && self
                .calls
                .as_ref()
                .is_some_and(|calls| calls.names.is_empty() && !calls.unknown)
    }

    /// For a trace with tracepoints and no syscalls: refuses a condition that no event in it can be
    /// tested for. `has_timed` and `has_uring` say what other events there are.
    pub fn check_without_calls(&self, has_timed: bool, has_uring: bool) -> Result<(), Failure> {
        let unused = [
            (
                self.shortest.0 != 0 && !has_timed && !has_uring,
                "--duration",
                "duration",
            ),
            (
                self.outcomes != Self::OUTCOMES && !has_uring,
                "-Z, -z or --status",
                "result",
            ),
            (!self.errors.is_empty() && !has_uring, "--errno", "result"),
            (
                self.descriptors.is_some() && !has_uring,
                "--trace-fds",
                "descriptor",
            ),
            (!self.paths.is_empty(), "-P", "path"),
        ];
        match unused.into_iter().find(|(is_unused, ..)| *is_unused) {
            None => Ok(()),
            Some((_, flag, what)) => Err(Failure::usage(format!(
                "{flag} cannot filter tracepoints, since a hit has no {what}"
            ))
            .remedy("--json, and jq to choose hits by their fields")),
        }
    }

    /// Whether the filter lets every syscall, wait and fault through.
    pub fn passes_all(&self) -> bool {
        self.calls.is_none()
            && self.outcomes == Self::OUTCOMES
            && self.errors.is_empty()
            && self.shortest.0 == 0
            && self.needs_no_decoding()
    }

    /// Whether the filter shows some syscalls, but not all of them.
    pub fn chooses_among_calls(&self) -> bool {
        let wants_none = self
            .calls
            .as_ref()
            .is_some_and(|calls| calls.names.is_empty() && !calls.unknown);
        let without_limit = Self {
            max_events: None,
            ..self.clone()
        };
        !wants_none && !without_limit.passes_all()
    }

    /// The notice for a `-P` that matched nothing.
    fn unmatched(&self, path: &Path) -> Notice {
        let others = Self {
            paths: Vec::new(),
            descriptors: None,
            ..self.clone()
        };
        let calls = match others.chooses_among_calls() {
            true => "no syscall that passed the other filters",
            false => "no syscall",
        };
        let message = format!("-P '{}' matched {calls}", path.display());
        let notice = Notice::new("path_unmatched", message);
        match path.file_name().and_then(|name| name.to_str()) {
            Some(name) if !name.contains('*') => {
                notice.remedy(format!("-P '*{name}*', for such a name in any folder"))
            }
            Some(name) if !name.ends_with('*') => notice.remedy(format!("-P '{name}*'")),
            _ => notice,
        }
    }

    /// Whether the kernel side alone can decide which syscalls pass.
    pub fn needs_no_decoding(&self) -> bool {
        self.paths.is_empty()
            && self.descriptors.is_none()
            && self.max_events.is_none()
            && self.errors.iter().all(|errno| errno.0 < 256)
    }
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            calls: None,
            tracepoints: Vec::new(),
            signals: u64::MAX,
            outcomes: Self::OUTCOMES.to_vec(),
            errors: Vec::new(),
            shortest: Nanos(0),
            descriptors: None,
            paths: Vec::new(),
            max_events: None,
        }
    }
}

pub struct Filtered<S> {
    filter: Filter,
    paths: Option<PathFilter>,
    shown: u64,
    tracepoints: FxHashMap<Arc<str>, bool>,
    sink: S,
}

impl<S> Filtered<S> {
    pub fn new(filter: Filter, sink: S) -> Self {
        Self {
            paths: (!filter.paths.is_empty()).then(|| PathFilter::new(&filter.paths)),
            filter,
            shown: 0,
            tracepoints: FxHashMap::default(),
            sink,
        }
    }

    /// Tests an event that succeeds or fails but is not a syscall, such as an io_uring operation.
    fn passes_operation(&self, Operation { outcome, errno, fd }: Operation) -> bool {
        let filter = &self.filter;
        filter.outcomes.contains(&outcome)
            && (filter.errors.is_empty()
                || errno.is_some_and(|errno| filter.errors.contains(&errno)))
            && filter
                .descriptors
                .as_ref()
                .is_none_or(|set| fd.is_some_and(|fd| set.contains(fd)))
    }

    #[inline]
    fn passes(&mut self, syscall: &Syscall<'_>) -> bool {
        let (filter, call) = (&self.filter, &syscall.call);
        let has_descriptor = |set: &FdSet| {
            call.descriptors()
                .any(|used| used.fd.0 >= 0 && set.contains(used.fd))
        };
        filter.outcomes.contains(&syscall.outcome)
            && filter.wants(call.known_as)
            // A call whose start was not seen may have been long.
            && syscall.took.is_none_or(|took| took >= filter.shortest)
            && (filter.errors.is_empty() || call.errno().is_some_and(|errno| filter.errors.contains(&errno)))
            // As in strace, a syscall passes if it touches any of the descriptors or any of the
            // paths.
            && match (&filter.descriptors, &mut self.paths) {
                (None, None) => true,
                (descriptors, paths) => {
                    paths.as_mut().is_some_and(|paths| paths.are_touched_by(call))
                        || descriptors.as_ref().is_some_and(has_descriptor)
                }
            }
    }
}

impl<S: EventSink> EventSink for Filtered<S> {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let kind = &event.kind;
        let passes = if let Kind::Syscall(syscall) | Kind::Blocked(syscall) = kind {
            self.passes(syscall)
        } else if let Kind::Signal(signal) = kind {
            self.filter.signals >> (signal.number.wrapping_sub(1) % 64) & 1 != 0
        } else if let Kind::Fact(Fact::FunctionEntry(_)) = kind {
            self.filter.shortest.0 == 0
        } else if let Kind::Probe(probe) = kind
            && !probe.is_in_user_code
        {
            *self
                .tracepoints
                .entry(probe.name.clone())
                .or_insert_with(|| self.filter.wants_tracepoint(&probe.name))
        } else if let Some(event_type) = kind.event_type() {
            (!event_type.has_duration() || event.ended - event.began >= self.filter.shortest)
                && kind.operation().is_none_or(|it| self.passes_operation(it))
        } else {
            !matches!(
                kind,
                Kind::Fact(Fact::Finding(_))
                    | Kind::Fact(Fact::TaskExists)
                    | Kind::Fact(Fact::Process(_))
                    | Kind::Fact(Fact::RequestSteps(_))
            )
        };
        if !passes {
            return Ok(());
        }
        self.sink.event(event)?;
        if let Some(most) = self.filter.max_events
            && is_counted(event)
        {
            self.shown += 1;
            if self.shown >= most {
                return Err(StopTrace::Events.into());
            }
        }
        Ok(())
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.sink.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        for path in self.paths.iter().flat_map(PathFilter::unmatched) {
            self.filter.unmatched(path).raise();
        }
        self.sink.finish(now, wall)
    }

    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        let next = self
            .sink
            .call_renderer()
            .filter(|_| self.filter.max_events.is_none())?;
        Some(Box::new(Filtered {
            filter: self.filter.clone(),
            paths: self.paths.clone(),
            shown: 0,
            tracepoints: FxHashMap::default(),
            sink: next,
        }))
    }

    #[inline]
    fn rendered_call(&mut self, call: &RenderedCall<'_>) -> Result<()> {
        self.sink.rendered_call(call)
    }
}

impl CallRenderer for Filtered<Box<dyn CallRenderer>> {
    fn render(&mut self, out: &mut Vec<u8>, event: &Event<'_>) -> Rendering {
        if let Kind::Syscall(syscall) = event.kind
            && !self.passes(syscall)
        {
            return Rendering::FilteredOut;
        }
        self.sink.render(out, event)
    }
}

/// Whether an event counts towards `--max-events`. Forks, execs and exits do not, since no filter
/// removes them. A syscall in progress counts when it ends.
fn is_counted(event: &Event<'_>) -> bool {
    use EventType::{Blocked, Exec, Exit, Fork};
    let event_type = event.kind.event_type();
    event_type.is_some_and(|it| ![Blocked, Fork, Exec, Exit].contains(&it))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sketch::{Collected, call, file, ms, play, thread};

    /// Changes the default filter, and returns when each event that passes it ended.
    fn with(change: impl FnOnce(&mut Filter)) -> Vec<u64> {
        let mut filter = Filter::default();
        change(&mut filter);
        let (main, data, mut shown) = (thread(1, 1), file("data"), Collected::default());
        play(Filtered::new(filter, &mut shown), 100, |trace| {
            trace.fork(&main, 1, &thread(2, 2));
            trace.call(&main, 5..10, call("read").on(3, &data));
            trace.call(&main, 10..20, call("write").failing(libc::EBADF));
            trace.call(&main, 29..30, call("read").failing(libc::EINTR));
            trace.preempt(&main, 38..40);
        });
        shown.events.iter().map(|(_, ended)| *ended).collect()
    }

    #[test]
    fn each_condition_removes_only_the_events_that_it_applies_to() {
        let reads = CallSet {
            names: ["read"].into_iter().collect(),
            unknown: false,
        };
        assert_eq!(with(|_| {}), [1, 10, 20, 30, 40]);
        assert_eq!(with(|it| it.calls = Some(reads)), [1, 10, 30, 40]);
        assert_eq!(
            with(|it| it.outcomes = vec![CallOutcome::Failed]),
            [1, 20, 30, 40]
        );
        assert_eq!(
            with(|it| it.errors = vec![Errno(libc::EINTR as u16)]),
            [1, 30, 40]
        );
        assert_eq!(with(|it| it.shortest = ms(5)), [1, 10, 20]);
    }

    #[test]
    fn a_fork_does_not_count_towards_max_events() {
        assert_eq!(with(|it| it.max_events = Some(2)), [1, 10, 20]);
    }
}
