//! The user's choices of which events to show, how, and where.

use std::time::Duration;

use rtrace_analysis::{
    filter::Filter,
    flight::{FlightSettings, Trigger},
};
use rtrace_format::{columns::LineOptions, json::Labels, timeline::TimelineOptions};
use rtrace_model::{Detail, Nanos, Notice, failure::Failure};
use rtrace_writer::{destination::OutputName, rotation::Rotation};

/// The settings that all reports share, for a live trace and a recording alike.
#[derive(Debug, Default)]
pub struct View {
    pub filter: Filter,
    /// How much of each syscall is captured and decoded. `look` may show less of the descriptors.
    pub detail: Detail,
    pub look: LineOptions,
    pub always_show_ids: bool,
    pub format: FormatName,
    pub place: OutputName,
    /// `-ff`: a file for each thread.
    pub split: bool,
    pub rotation: Option<Rotation>,
    pub labels: Labels,
    pub rate_limit: Option<u64>,
    pub color: Color,
    pub summary: Option<SummarySettings>,
    /// `-v`: a report shortens and folds nothing.
    pub is_verbose: bool,
    /// `--no-fold`: the timeline has a line for every fault and every frame.
    pub is_unfolded: bool,
    /// `-e signal=` was given, even if it names them all.
    pub names_signals: bool,
    /// `-s 0`: a report shows no request's name and no command line.
    pub hides_data: bool,
    pub flight: Option<FlightSettings>,
    /// `-q`: say nothing about attaching.
    pub quiet: bool,
    /// A notice to raise before the trace, if the filter looks like a mistake.
    pub hint: Option<Notice>,
    /// A refusal for each flag that would change nothing.
    pub idle_flags: Vec<Failure>,
}

impl View {
    /// Refuses the first of `idle_flags`. With `is_lenient` each gets a notice instead, since the
    /// scripts that wrap strace count on it to carry on.
    pub fn refuse_idle_flags(&mut self, is_lenient: bool) -> Result<(), Failure> {
        for failure in self.idle_flags.drain(..) {
            if !is_lenient {
                return Err(failure);
            }
            Notice::new("flag_without_effect", failure).raise();
        }
        Ok(())
    }

    /// Whether the output may be written later than its events. It may not if an event ends the
    /// trace or asks for a dump, or if rotation shows that the files are being collected.
    pub fn can_be_delayed(&self) -> bool {
        self.filter.max_events.is_none() && self.flight.is_none() && self.rotation.is_none()
    }

    /// Whether a filter keeps the timeline from showing the events that go with these syscalls. A
    /// list that has all of them, such as `%process` or `!futex`, asks for those events too. So does
    /// `-e none`, which leaves nothing else, and the flight recorder, which is for context.
    pub(crate) fn hides_events_of(&self, calls: &[&str]) -> bool {
        let others = Filter {
            calls: None,
            ..self.filter.clone()
        };
        let is_unasked =
            others.chooses_among_calls() || !calls.iter().all(|name| self.filter.wants(Some(name)));
        let is_filtered = self.filter.chooses_among_calls() || self.filter.has_only_tracepoints();
        self.format == FormatName::Timeline && self.flight.is_none() && is_filtered && is_unasked
    }

    pub(crate) fn timeline_options(&self) -> TimelineOptions {
        // A fault that passes `--duration` or fires a trigger is what the user is looking for.
        let mut slow = TimelineOptions::SLOW_FAULT;
        for trigger in self.flight.iter().flat_map(|it| &it.triggers) {
            if let Trigger::Longer(limit) = trigger {
                slow = slow.min(*limit);
            }
        }
        if self.is_unfolded || self.filter.shortest.0 != 0 {
            slow = Nanos(0);
        }
        TimelineOptions {
            folds_frames: !self.is_unfolded,
            folds_faults_under: slow,
            hides_lifecycle: self.hides_events_of(&["clone", "execve", "exit_group"]),
            shortens_calls: !self.is_verbose,
            shortens_buffers: self.detail.string_limit == Detail::default().string_limit,
            ..TimelineOptions::FOR_READING
        }
    }

    /// `-c`: the table is printed, and the events that it counts are not.
    pub fn has_only_summary(&self) -> bool {
        self.summary.is_some_and(|summary| summary.only)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SummarySettings {
    /// Nothing else is shown.
    pub only: bool,
    pub by_thread: bool,
    pub order: SummaryOrder,
    /// A summary of each period this long, in place of one of the whole trace.
    pub interval: Option<Duration>,
    /// The source ends each period itself, with a `Fact::IntervalEnd` after that period's tallies.
    pub is_paced: bool,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum SummaryOrder {
    #[default]
    Time,
    Calls,
    Errors,
    Name,
    Shortest,
    Mean,
    Median,
    P99,
    Longest,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum FormatName {
    #[default]
    Timeline,
    Strace,
    Json,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Color {
    #[default]
    Auto,
    Always,
    Never,
}
