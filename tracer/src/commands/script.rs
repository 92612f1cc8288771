//! `rtrace script`

use std::io::Write;

use anyhow::{Result, bail};

use super::{
    flags::{
        input::InputFlags,
        view::{FormatName, View, ViewFlags},
    },
    reading::{self, Inquiry, Question},
    view,
};
use rtrace_analysis::{evidence::Need, flight::Trigger, selection::Selection};
use rtrace_export::perf_script::{PerfScript, ScriptFields};
use rtrace_files::{recording::CapturedDetail, replay::Replay};
use rtrace_kernel::perf::matches_glob;
use rtrace_model::{
    CallCoverage, CallRenderer, Detail, Event, EventSink, Kind, Nanos, RenderedCall, Run,
    failure::{Failure, warn},
};
use rtrace_writer::destination::OutputName;

#[derive(clap::Args, Debug)]
#[command(
    args_override_self = true,
    mut_arg("instruction_pointer", |flag| flag.short(None)),
    mut_arg("follow_forks", |flag| flag.short_alias(None).alias("force")),
    mut_arg("output", |flag| flag.help("A file, or '|CMD' [default: stdout]")),
    mut_arg("json", |flag| flag.help("One JSON object a line")),
)]
pub struct ScriptFlags {
    /// Leave out the samples
    #[arg(long)]
    pub no_samples: bool,
    /// Leave out the stacks
    #[arg(short = 'G', long, alias = "hide-call-graph")]
    pub no_stacks: bool,
    /// Stacks are shown where they were recorded
    #[arg(short = 'k', hide = true)]
    pub stacks: bool,
    /// Only samples, as perf script prints them: +pid, or a list such as comm,tid,time,ip,sym
    #[arg(short = 'F', long, value_name = "FIELDS", allow_hyphen_values = true, value_parser = ScriptFields::parse,
        conflicts_with_all = ["json", "format", "summary", "summary_only", "why", "tree", "requests", "last", "trigger", "no_samples", "rotate", "rate_limit"])]
    pub fields: Option<ScriptFields>,
    /// First say where, when and how the file was made
    #[arg(long, conflicts_with = "json")]
    pub header: bool,
    /// Only that
    #[arg(long, conflicts_with = "json", hide_short_help = true)]
    pub header_only: bool,
    #[command(flatten)]
    pub view: ViewFlags,
    #[command(flatten)]
    pub input: InputFlags,
}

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
    let (file, selection) = reading::open(
        &options.input,
        output.is_some() || view.summary.is_some_and(|it| it.only),
    )?;
    reading::check_apart(output, file.path())?;
    let header = (options.header || options.header_only).then(|| reading::header(&file));
    if options.header_only || options.fields.is_some() {
        let fields = options.fields.filter(|_| !options.header_only);
        return as_perf(
            file,
            selection,
            &view,
            header,
            fields.map(|fields| (fields, !options.no_stacks)),
        );
    }
    if header.is_some() && view.format == FormatName::Json {
        bail!(Failure::usage("--header does not go with JSON").remedy("its start line"));
    }
    let whole = view
        .why
        .then_some(("--why", false))
        .or(view.tree.then_some(("--tree", true)));
    if let Some((name, flag)) =
        whole.and_then(|(name, counts_ids)| Some((name, selection.flag(counts_ids)?)))
    {
        bail!(
            Failure::usage(format!(
                "{name} needs all of each life, and {flag} leaves some out"
            ))
            .remedy(format!("without {flag}"))
        );
    }
    view.hint.iter().for_each(warn);
    if let Some(captured) = file.captured().filter(|_| !view.tree) {
        limit(&mut view, captured);
    }
    let run = file.run().clone();
    let has_only_routes =
        file.sources().request_steps && file.captured().is_some_and(|it| !it.verbose);
    if view.shows_real_paths && has_only_routes {
        warn(
            "only the routes of requests were recorded, not their paths; try: record -v --requests",
        );
    }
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

    let mut question = question(&view, &run);
    if options.input.perf.guest.is_given() && (view.summary.is_some() || options.no_samples) {
        question.needs.push(Need::VmExits);
    }
    // In JSON a tracepoint in a `perf.data` has both lines; in text its hit says all.
    let hides_hits = file.perfs_facts().is_some() && view.format != FormatName::Json;
    // Requests are paired from all calls, whichever are shown.
    let (early, late) = if view.requests {
        (Selection::default(), selection)
    } else {
        (selection, Selection::default())
    };
    let mut inquiry = Inquiry::new(file, early, question)?;
    inquiry.detail = view.detail.clone();
    let header = header.unwrap_or_default();
    inquiry.answer(SampleAndStackFilter {
        samples: !options.no_samples,
        stacks: !options.no_stacks,
        hits: if hides_hits {
            run.tracepoints.clone()
        } else {
            Vec::new()
        },
        next: view::open_part(&view, &run, &Default::default(), late, |output| {
            Ok(std::fs::File::from(output.try_clone_to_owned()?).write_all(header.as_bytes())?)
        })?,
    })?;
    Ok(0)
}

/// `-F`, with whether stacks are wanted; or else only the header.
fn as_perf(
    file: Replay,
    selection: Selection,
    view: &View,
    header: Option<String>,
    wanted: Option<(ScriptFields, bool)>,
) -> Result<u8> {
    let output = match &view.place {
        OutputName::File {
            path,
            append: false,
        } if !view.split && view.filter.passes_all() => Some(path.as_path()),
        OutputName::Stdout if view.filter.passes_all() => None,
        _ => bail!(
            Failure::usage("-F goes with no filter of calls, and writes to stdout or a new file")
                .remedy("--time, --pid, --tid, --comms, --dsos or --event")
        ),
    };
    let (has_stacks, has_cpus) = file
        .perfs_facts()
        .map_or((true, true), |facts| (facts.has_stacks, facts.has_cpus));
    if wanted.is_some_and(|(fields, _)| fields.has("cpu")) && !has_cpus {
        bail!(
            Failure::new(format!(
                "{} has no cpu for its samples",
                file.path().display()
            ))
            .remedy("perf record --sample-cpu")
        );
    }
    let inquiry = Inquiry::new(file, selection, Question::about(vec![Need::Samples]))?;
    reading::write_to(output, |out| {
        out.write_all(header.unwrap_or_default().as_bytes())?;
        wanted.map_or(Ok(()), |(fields, stacks)| {
            inquiry
                .answer(PerfScript::new(fields, has_stacks && stacks, out))
                .map(drop)
        })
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
        return Question {
            name: "--requests",
            essential: &[Need::Calls],
            ..Question::about([Need::Calls].into_iter().chain(waits).collect())
        };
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
        && (sources.calls != CallCoverage::None || !has_probes && !sources.guests)
        || view.filter.chooses_among_calls();
    let is_about_signals = !matches!(view.filter.signals, 0 | u64::MAX);
    let for_filters = [
        is_about_calls.then_some(Need::Calls),
        is_about_signals.then_some(Need::Signals),
        has_probes.then_some(Need::Probes),
        sources.functions.then_some(Need::Functions),
        sources.guests.then_some(Need::VmExits),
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
    let elements = detail.array_limit.max(detail.string_limit);
    detail.array_limit = elements.min(kept.max(captured.array_limit));
    detail.string_limit = detail.string_limit.min(kept);
    detail.verbose &= captured.verbose;
}

/// Passes on only what was asked for.
struct SampleAndStackFilter<S> {
    samples: bool,
    stacks: bool,
    /// The events whose samples are left out.
    hits: Vec<String>,
    next: S,
}

impl<S: EventSink> EventSink for SampleAndStackFilter<S> {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        if matches!(event.kind, Kind::Sample(sample) if !self.samples || self.hits.iter().any(|it| it == sample.event))
        {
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
