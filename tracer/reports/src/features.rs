//! The things that a user can ask for beside a report, which the report may have to refuse.

use crate::view::View;
use rtrace_analysis::{filter::Filter, flight::Trigger, selection::Selection};

/// A group of flags that a report accepts or refuses as a whole.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Feature {
    /// A filter on syscalls' names, descriptors, paths or errors.
    CallFilter,
    /// A filter that applies to anything that lasts and may fail: `--duration`, `-Z`, `--max-events`.
    EventFilter,
    SignalFilter,
    /// `-e read=` and `-e write=`.
    Dumps,
    /// `-c` and `-C`.
    Summary,
    /// `--last`, and `--trigger` on a duration.
    FlightRecorder,
    /// `--trigger` on a crash, a signal or an errno.
    EventTriggers,
    RateLimit,
    /// `-ff`.
    FilePerThread,
    NoSyscalls,
    NoFollow,
    /// `--sched`, `--faults` and `--sample`, which an account of time can use.
    TimeSources,
    /// `-k`.
    Stacks,
    Uring,
    /// `--func` and `--usdt`.
    Probes,
    Guest,
    /// `script --pid` and `--tid`, which keep or drop whole threads.
    SomeThreads,
    /// `script --time`, `--comms` and `--dsos`, which can drop part of a thread's life.
    PartsOfThreads,
    /// `script -F`, which prints samples as `perf script` does.
    PerfFields,
}

/// The features that a report works with. It is refused with any other.
#[derive(Debug)]
pub enum Accepts {
    Everything,
    Only(&'static [Feature]),
}

/// A flag that the user gave, with the name that a refusal calls it by.
pub type GivenFlag = (Feature, &'static str);

impl Accepts {
    pub fn has(&self, feature: Feature) -> bool {
        match self {
            Self::Everything => true,
            Self::Only(features) => features.contains(&feature),
        }
    }
}

impl Feature {
    /// The flags whose condition holds, out of a table of conditions, features and names.
    pub fn given<const N: usize>(
        table: [(bool, Self, &'static str); N],
    ) -> impl Iterator<Item = GivenFlag> {
        let rows = table.into_iter();
        rows.filter_map(|(is_given, feature, flag)| is_given.then_some((feature, flag)))
    }

    #[rustfmt::skip]
    pub(crate) fn in_view(view: &View) -> impl Iterator<Item = GivenFlag> {
        let (filter, detail) = (&view.filter, &view.detail);
        let triggers = view.flight.as_ref().map_or(&[][..], |flight| &flight.triggers);
        let has_event_trigger = triggers.iter().any(|it| !matches!(it, Trigger::Longer(_)));
        Self::given([
            (filter.calls.is_some(), Self::CallFilter, "-e"),
            (filter.descriptors.is_some(), Self::CallFilter, "-e trace-fds"),
            (!filter.paths.is_empty(), Self::CallFilter, "-P"),
            (!filter.errors.is_empty(), Self::CallFilter, "--errno"),
            (filter.outcomes != Filter::OUTCOMES, Self::EventFilter, "-Z, -z or --status"),
            (filter.shortest.0 != 0, Self::EventFilter, "--duration"),
            (filter.max_events.is_some(), Self::EventFilter, "--max-events"),
            (filter.signals != u64::MAX, Self::SignalFilter, "-e signal"),
            (!detail.dump_reads.is_empty(), Self::Dumps, "-e read"),
            (!detail.dump_writes.is_empty(), Self::Dumps, "-e write"),
            (view.summary.is_some(), Self::Summary, if view.has_only_summary() { "-c" } else { "-C" }),
            (view.flight.is_some(), Self::FlightRecorder, if triggers.is_empty() { "--last" } else { "--trigger" }),
            (has_event_trigger, Self::EventTriggers, "a --trigger other than duration"),
            (view.rate_limit.is_some(), Self::RateLimit, "--rate-limit"),
            (view.split, Self::FilePerThread, "-ff"),
        ])
    }

    pub fn in_selection(selection: &Selection) -> Option<GivenFlag> {
        let part = selection
            .flag(false)
            .map(|flag| (Self::PartsOfThreads, flag));
        part.or_else(|| Some((Self::SomeThreads, selection.flag(true)?)))
    }
}
