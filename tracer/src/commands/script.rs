//! `rtrace script`: replays a recording through the same reports as a live trace.

use std::io::Write;

use anyhow::{Result, bail};

use super::{
    flags::{input::InputFlags, view::ViewFlags},
    reading::{self, CheckedFile},
};
use rtrace_analysis::{
    evidence::{Need, Requirements},
    selection::Selection,
};
use rtrace_export::perf_script::{PerfScript, ScriptFields};
use rtrace_files::{recording::CapturedDetail, replay::Replay};
use rtrace_kernel::perf::matches_glob;
use rtrace_model::{
    CallRenderer, Controls, Detail, Event, EventSink, Kind, Nanos, Notice, RenderedCall,
    failure::Failure,
};
use rtrace_reports::{CallUse, Feature, FormatName, Output, Setup, View};
use rtrace_writer::destination::OutputName;

#[derive(clap::Args, Debug)]
#[command(
    args_override_self = true,
    mut_arg("instruction_pointer", |flag| flag.short(None)),
    mut_arg("follow_forks", |flag| flag.short_alias(None).alias("force")),
    mut_arg("output", |flag| flag.help("Write to this file, or to a pipe with '|CMD' [default: stdout]")),
    mut_arg("json", |flag| flag.help("Print one JSON object per line")),
)]
pub struct ScriptFlags {
    /// Do not show samples
    #[arg(long)]
    pub no_samples: bool,
    /// Do not show stack traces
    #[arg(short = 'G', long, alias = "hide-call-graph")]
    pub no_stacks: bool,
    /// Accepted as in a live trace: stacks are shown whenever they were recorded
    #[arg(short = 'k', hide = true, conflicts_with_all = ["summary_only", "no_stacks"])]
    pub stacks: bool,
    /// Print only samples, in perf script's format, with these fields: a list such as
    /// comm,tid,time,ip,sym, or +pid to add to the default
    #[arg(short = 'F', long, value_name = "FIELDS", allow_hyphen_values = true, value_parser = ScriptFields::parse,
        conflicts_with_all = ["json", "format", "summary", "summary_only", "last", "trigger", "no_samples", "rotate", "rate_limit",
            "time", "relative", "descriptors", "hex", "string_limit", "syscall_number", "instruction_pointer", "read", "write", "columns"])]
    pub fields: Option<ScriptFields>,
    /// First print a header that says where, when and how the file was recorded
    #[arg(long, conflicts_with = "json")]
    pub header: bool,
    /// Print only the header
    #[arg(long, conflicts_with = "json", hide_short_help = true)]
    pub header_only: bool,
    #[command(flatten)]
    pub view: ViewFlags,
    #[command(flatten)]
    pub input: InputFlags,
}

pub fn run(options: ScriptFlags) -> Result<u8> {
    let (report, mut view) = options.view.settle(FormatName::Timeline)?;
    report.check(
        options
            .fields
            .is_some()
            .then_some((Feature::PerfFields, "-F")),
    )?;
    // A live trace uses stderr to stay out of the command's output. There is no command here.
    if view.place == OutputName::Stderr {
        view.place = OutputName::Stdout;
    }
    let output = match &view.place {
        OutputName::File { path, .. } => Some(path.as_path()),
        _ => None,
    };
    let (file, selection) =
        reading::open(&options.input, output.is_some() || view.has_only_summary())?;
    reading::check_not_input(output, file.path())?;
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
        bail!(
            Failure::usage("--header does not go with JSON")
                .remedy("leaving it out: JSON's start line describes the run")
        );
    }
    report.check(Feature::in_selection(&selection))?;
    let calls = (report.needs)(&view).calls;
    view.hint.take().into_iter().for_each(Notice::raise);
    if let Some(captured) = file.captured().filter(|_| !matches!(calls, CallUse::None)) {
        limit_to_recorded(&mut view, captured);
    }
    let run = file.run().clone();
    let has_only_routes =
        file.sources().request_steps && file.captured().is_some_and(|it| !it.verbose);
    if view.is_verbose && matches!(calls, CallUse::SocketData(_)) && has_only_routes {
        Notice::new(
            "detail_not_recorded",
            "only the routes of requests were recorded, not their paths",
        )
        .remedy("record -v --requests")
        .raise();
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
    if view.filter.has_only_tracepoints() {
        let has = file.sources();
        let has_faults = has.minor_faults || has.major_faults;
        let has_timed = has.waits || has_faults || has.functions || has.guests;
        view.filter.check_without_calls(has_timed, has.uring)?;
    }
    if options.stacks && run.sources.is_some_and(|it| !it.stacks) && file.captured().is_some() {
        Notice::new(
            "no_stacks",
            format!("{} has no stacks for its calls", file.path().display()),
        )
        .remedy("record -g")
        .raise();
    }

    let mut required = report.requirements(&view, &run);
    if options.input.perf.guest.is_given() && (view.summary.is_some() || options.no_samples) {
        required.needs.push(Need::VmExits);
    }
    // In a `perf.data`, a tracepoint hit is also a sample. JSON prints both, but in text the
    // tracepoint's line is enough.
    let hides_hits = file.perfs_facts().is_some() && view.format != FormatName::Json;
    let (early, late) = if report.selects_own_output {
        (Selection::default(), selection)
    } else {
        (selection, Selection::default())
    };
    let mut checked = CheckedFile::new(file, early, required)?;
    checked.detail = view.detail.clone();
    let (header, controls) = (header.unwrap_or_default(), Controls::default());
    let output = Output::open(&view, &run, &controls, |output| {
        Ok(std::fs::File::from(output.try_clone_to_owned()?).write_all(header.as_bytes())?)
    })?;
    let setup = Setup {
        view: &view,
        run: &run,
        controls: &controls,
        selection: late,
    };
    checked.answer(SampleAndStackFilter {
        samples: !options.no_samples,
        stacks: !options.no_stacks,
        hits: if hides_hits {
            run.tracepoints.clone()
        } else {
            Vec::new()
        },
        next: (report.open)(setup, output),
    })?;
    Ok(0)
}

/// Prints the header, if any, and the samples in `perf script`'s format. `wanted` has the fields of
/// `-F` and whether to print stacks, and is `None` for `--header-only`.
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
            Failure::usage("-F cannot be combined with a syscall filter, and writes only to stdout or a new file")
                .remedy("--time, --pid, --tid, --comms, --dsos or --event")
        ),
    };
    let (has_stacks, has_cpus) = file
        .perfs_facts()
        .map_or((true, true), |facts| (facts.has_stacks, facts.has_cpus));
    if wanted.is_some_and(|(fields, _)| fields.has("cpu")) && !has_cpus {
        bail!(
            Failure::new(format!(
                "{} has no cpu field in its samples",
                file.path().display()
            ))
            .remedy("perf record --sample-cpu")
        );
    }
    let checked = CheckedFile::new(file, selection, Requirements::about(vec![Need::Samples]))?;
    reading::write_to(output, |out| {
        out.write_all(header.unwrap_or_default().as_bytes())?;
        wanted.map_or(Ok(()), |(fields, stacks)| {
            checked
                .answer(PerfScript::new(fields, has_stacks && stacks, out))
                .map(drop)
        })
    })?;
    Ok(0)
}

/// Lowers the view's detail to what was recorded, and raises a notice if the user asked for more.
/// The missing data would otherwise be shown as unreadable.
fn limit_to_recorded(view: &mut View, captured: CapturedDetail) {
    let (detail, kept) = (&mut view.detail, captured.string_limit);
    if detail.string_limit > kept && detail.string_limit != Detail::default().string_limit {
        reading::warn_of_short_buffers(kept, detail.string_limit);
    }
    if detail.verbose && !captured.verbose {
        Notice::new("detail_not_recorded", "whole structures were not recorded")
            .remedy("record -v")
            .raise();
    }
    if !detail.dump_reads.is_empty() || !detail.dump_writes.is_empty() {
        Notice::new(
            "detail_not_recorded",
            format!("dumps stop at the {kept} bytes of each buffer that were recorded"),
        )
        .raise();
    }
    let elements = detail.array_limit.max(detail.string_limit);
    detail.array_limit = elements.min(kept.max(captured.array_limit));
    detail.string_limit = detail.string_limit.min(kept);
    detail.verbose &= captured.verbose;
}

/// Drops samples for `--no-samples`, and stacks for `--no-stacks`.
struct SampleAndStackFilter<S> {
    samples: bool,
    stacks: bool,
    /// The tracepoints whose samples are dropped, because each hit is printed already.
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
        let runtime_task = event.runtime_task.filter(|_| self.stacks);
        self.next.event(&Event {
            stack,
            runtime_task,
            ..*event
        })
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
