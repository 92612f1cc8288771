//! `rtrace script`

use anyhow::Result;

use super::{
    flags::view::{FormatName, View},
    reading::{self, Inquiry, Question},
    record::flags::ScriptFlags,
    view,
};
use crate::{
    analysis::{evidence::Need, flight::Trigger},
    failure::{Failure, warn},
    files::recording::CapturedDetail,
    kernel::perf::matches_glob,
    model::{CallCoverage, CallRenderer, Event, EventSink, Kind, Nanos, RenderedCall, Run},
    syscall::Detail,
    writer::destination::OutputName,
};

pub fn run(options: ScriptFlags) -> Result<u8> {
    let mut view = options.view.settle(FormatName::Timeline)?;
    // There is no command here whose own output the trace must keep out of.
    if view.place == OutputName::Stderr {
        view.place = OutputName::Stdout;
    }
    let output = match &view.place {
        OutputName::File { path, .. } => Some(path.as_path()),
        _ => None,
    };
    let file = reading::open(
        &options.input,
        output.is_some() || view.summary.is_some_and(|it| it.only),
    )?;
    reading::check_apart(output, file.path())?;
    view.hint.iter().for_each(warn);
    if let Some(captured) = file.captured().filter(|_| !view.tree) {
        limit(&mut view, captured);
    }
    let run = file.run().clone();
    if let Some(glob) = view
        .filter
        .tracepoints
        .iter()
        .find(|glob| !run.tracepoints.iter().any(|name| matches_glob(glob, name)))
    {
        let failure = Failure::new(format!(
            "{} was recorded with no tracepoint {glob}",
            file.path().display()
        ));
        return Err(failure
            .remedy(format!("record --tracepoints '{glob}'"))
            .suggest(glob, &run.tracepoints)
            .into());
    }
    if options.stacks && run.sources.is_some_and(|it| !it.stacks) && file.captured().is_some() {
        warn(format_args!(
            "{} has no stacks for its calls; try: record -g",
            file.path().display()
        ));
    }

    let mut inquiry = Inquiry::new(file, question(&view, &run))?;
    inquiry.detail = view.detail.clone();
    inquiry.answer(SampleAndStackFilter {
        samples: !options.no_samples,
        stacks: !options.no_stacks,
        next: view::open(&view, &run, &Default::default(), |_| Ok(()))?,
    })?;
    Ok(0)
}

/// An empty answer to a filter or a trigger must mean that no such thing happened.
fn question(view: &View, run: &Run) -> Question {
    let sources = run.sources.unwrap_or_default();
    let has_probes = !run.tracepoints.is_empty() || sources.functions;
    if view.why {
        return Question {
            name: "--why",
            // Without faults, their time counts as user code, which it nearly is.
            essential: &[Need::Calls, Need::Waits],
            ..Question::about(vec![Need::Calls, Need::Waits, Need::Faults])
        };
    }
    if view.requests {
        let waits = view.has_accounts().then_some(Need::Waits);
        return Question { name: "--requests", essential: &[Need::Calls], ..Question::about([Need::Calls].into_iter().chain(waits).collect()) };
    }
    if view.tree {
        return Question {
            name: "--tree",
            essential: &[Need::Processes],
            ..Question::about(vec![Need::Processes, Need::CommandLines, Need::CpuTimes])
        };
    }
    let triggers = view.flight.iter().flat_map(|flight| &flight.triggers);
    let for_triggers = triggers.map(|trigger| match trigger {
        Trigger::Crash => Need::Exits,
        Trigger::Signal(_) => Need::Signals,
        Trigger::Errno(_) | Trigger::Longer(_) => Need::Calls,
    });
    let is_about_calls = view.summary.is_some()
        && !view.filter.has_only_tracepoints()
        && (sources.calls != CallCoverage::None || !has_probes)
        || view.filter.chooses_among_calls();
    let is_about_signals = !matches!(view.filter.signals, 0 | u64::MAX);
    let for_filters = [
        is_about_calls.then_some(Need::Calls),
        is_about_signals.then_some(Need::Signals),
        has_probes.then_some(Need::Probes),
        sources.functions.then_some(Need::Functions),
    ];
    let mut needs = Vec::new();
    for need in for_triggers.chain(for_filters.into_iter().flatten()) {
        if !needs.contains(&need) {
            needs.push(need);
        }
    }
    Question {
        shows_all: view.summary.is_none_or(|summary| !summary.only),
        ..Question::about(needs)
    }
}

/// What was not captured would otherwise show as unreadable.
fn limit(view: &mut View, captured: CapturedDetail) {
    let (detail, kept) = (&mut view.detail, captured.string_limit);
    if detail.string_limit > kept && detail.string_limit != Detail::default().string_limit {
        warn(format_args!(
            "only {kept} bytes of each buffer were recorded; try: record -s {}",
            detail.string_limit
        ));
    }
    if detail.verbose && !captured.verbose {
        warn("whole structures were not recorded; try: record -v");
    }
    if !detail.dump_reads.is_empty() || !detail.dump_writes.is_empty() {
        warn(format_args!(
            "dumps stop at the {kept} bytes of each buffer that were recorded"
        ));
    }
    detail.string_limit = detail.string_limit.min(kept);
    detail.array_limit = detail.array_limit.min(kept);
    detail.verbose &= captured.verbose;
}

/// Passes on only what was asked for.
struct SampleAndStackFilter<S> {
    samples: bool,
    stacks: bool,
    next: S,
}

impl<S: EventSink> EventSink for SampleAndStackFilter<S> {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        if !self.samples && matches!(event.kind, Kind::Sample(_)) {
            return Ok(());
        }
        let stack = event.stack.filter(|_| self.stacks);
        self.next.event(&Event { stack, ..*event })
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        self.next.finish(now, wall)
    }

    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        self.next.call_renderer()
    }

    #[inline]
    fn rendered_call(&mut self, call: &RenderedCall<'_>) -> Result<()> {
        self.next.rendered_call(call)
    }
}
