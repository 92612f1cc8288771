//! `rtrace diff`: compares the profiles and syscalls of two recordings.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::{
    flags::input::{DEFAULT_FILE, ReplayFlags, SortKey, grouping},
    reading::{self, CheckedFile},
};
use rtrace_analysis::{
    call_graph::CallGraph,
    diff::{ComparedRun, call_changes, changes, differences, settle},
    evidence::{Need, Requirements},
    profile::Measure,
    profiler::{ProfileKind, Profiler},
};
use rtrace_export::flame;
use rtrace_files::replay::Replay;
use rtrace_format::diff::{CallDiff, Diff, ProfileDiff};
use rtrace_model::{CallCoverage, Notice, failure::Failure};

#[derive(clap::Args, Debug)]
pub struct DiffFlags {
    /// The recording of the earlier run, or of the good one
    #[arg(
        value_name = "A",
        default_value = "rtrace.data.old",
        requires = "after"
    )]
    pub before: PathBuf,
    /// The recording of the later run, or of the bad one
    #[arg(value_name = "B", default_value = DEFAULT_FILE)]
    pub after: PathBuf,
    /// Compare only this profile [default: heap if both files have it, or else the syscalls and
    /// samples that both have]
    #[arg(long, value_name = "WHAT")]
    pub profile: Option<ProfileKind>,
    /// Group samples into rows by these keys
    #[arg(
        short,
        long,
        value_name = "KEYS",
        value_delimiter = ',',
        default_value = "symbol"
    )]
    pub sort: Vec<SortKey>,
    /// Show inlined functions as separate rows
    #[arg(long)]
    pub inline: bool,
    /// Scale A's values so that its total equals B's, to compare runs of different lengths
    #[arg(long)]
    pub normalize: bool,
    /// Print at most N rows in each table [default: 10 of syscalls, 40 of a profile, and all
    /// in JSON]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Also write a differential flame graph to this file
    #[arg(long, value_name = "SVG")]
    pub flamegraph: Option<PathBuf>,
    /// Accepted for compatibility with perf: rtrace does not check who owns the file
    #[arg(short, long, hide = true)]
    pub force: bool,
    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
    /// Write to this file [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub perf: ReplayFlags,
}

pub fn run(mut options: DiffFlags) -> Result<u8> {
    let grouping = grouping(&options.sort, options.inline);
    let open = |path: &Path| {
        for output in [&options.output, &options.flamegraph] {
            reading::check_not_input(output.as_deref(), path)?;
        }
        Replay::open(path, &options.perf.options()?, true)
    };
    let files = [open(&options.before)?, open(&options.after)?];
    let [first, second] = files.each_ref().map(|file| options.perf.check(file));
    first.or(second)?;
    let sources = files.each_ref().map(Replay::sources);
    let recorded = [
        (
            Need::Calls,
            "calls",
            sources.map(|it| it.calls != CallCoverage::None),
        ),
        (Need::Samples, "samples", sources.map(|it| it.samples)),
    ];
    let in_both = recorded
        .iter()
        .filter(|it| it.2 == [true; 2])
        .map(|it| it.0);
    let has_heaps = sources.iter().all(|it| it.heap);
    options.profile = options.profile.or(has_heaps.then_some(ProfileKind::Heap));
    let needs = options
        .profile
        .map_or_else(|| in_both.collect(), |it| vec![it.need()]);
    let read = |file: Replay| {
        let subject = options.profile.unwrap_or(ProfileKind::Cpu);
        let profiler = Profiler::new(file.run(), subject, reading::needs_threads(&grouping));
        if let ([first, second, ..], ProfileKind::Cpu) = (&file.run().sampled[..], subject) {
            Notice::new(
                "one_event_shown",
                format!("comparing only {first} of {}", file.path().display()),
            )
            .remedy(format!("--event {second}"))
            .raise();
        }
        let is_attached = file.sources().attached || file.captured().is_some_and(|it| it.attached);
        let selection = options.perf.selection.settle(&file)?;
        CheckedFile::new(file, selection, Requirements::about(needs.clone()))?
            .answer(ComparedRun::new(profiler, is_attached))
    };
    let [first, second] = files;
    let answers = [read(first)?, read(second)?];
    let has_gaps = answers.each_ref().map(|answer| answer.has_gaps);
    let mut runs = answers.map(|answer| answer.sink);
    settle(&mut runs);
    let profiles = runs.each_ref().map(|run| run.profiler.profile());
    let has_calls = options.profile.is_none() && runs.iter().all(|run| !run.calls.is_empty());
    let [before, after] = profiles.map(|profile| &profile.measure);
    let has_profiles = profiles.iter().all(|profile| profile.total().count > 0);
    if !has_profiles && (!has_calls || options.flamegraph.is_some()) {
        let failure = Failure::new(format!(
            "the two files do not both have {}",
            before.counted()
        ));
        bail!(
            failure
                .remedy("--profile with a kind that both have, or record both with the same flags")
        );
    }
    if has_profiles && !are_alike(before, after) {
        let cause = format!("cannot compare {} with {}", before.name(), after.name());
        bail!(Failure::new(cause).remedy("record both with the same -e"));
    }
    for (_, what, [in_before, in_after]) in recorded {
        if options.profile.is_none() && in_before != in_after {
            let path = if in_before {
                &options.after
            } else {
                &options.before
            };
            Notice::new(
                "not_recorded",
                format!(
                    "{} has no {what}, so those are not compared",
                    path.display()
                ),
            )
            .remedy("record both with the same flags")
            .raise();
        }
    }
    let [old, new] = profiles.map(|profile| profile.total().value.max(1) as f64);
    let scale = if options.normalize { new / old } else { 1.0 };
    let graphs = CallGraph::of_two_runs(profiles, &grouping);
    let diff = Diff {
        profiles: has_profiles.then(|| ProfileDiff {
            profiles,
            columns: &grouping.columns,
            changes: changes(graphs.each_ref(), scale),
            scale,
        }),
        calls: has_calls.then(|| CallDiff {
            changes: call_changes(&runs),
            differences: differences(&runs),
        }),
        has_gaps,
        statuses: runs.each_ref().map(ComparedRun::status),
        limit: options.limit,
    };
    if let Some(path) = &options.flamegraph {
        let title = format!("{} → {}", options.before.display(), options.after.display());
        reading::write_to(Some(path), |out| {
            Ok(flame::write_differential_svg(profiles, scale, &title, out)?)
        })?;
    }
    reading::write_to(options.output.as_deref(), |out| match options.json {
        true => Ok(diff.write_json(out)?),
        false => Ok(diff.write_text(out)?),
    })?;
    Ok(0)
}

/// Whether two profiles can be compared. Any two clocks measure time, and modifiers such as `:P` do
/// not change what an event counts.
fn are_alike(a: &Measure, b: &Measure) -> bool {
    let [a_name, b_name] = [a.name(), b.name()].map(|name| match name.rsplit_once(':') {
        Some((event, modifiers)) if modifiers.chars().all(|it| "ukhpPGH".contains(it)) => event,
        _ => name,
    });
    a_name == b_name || (a.is_time() && b.is_time())
}
