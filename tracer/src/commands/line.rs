//! The whole command line: which command was asked for.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::{
    Args, FromArgMatches, Subcommand as _,
    error::{ContextKind, ErrorKind},
};

use super::{
    annotate, bench, diff, export, flags::lacking, list, record, report, schema, seccomp, serve,
    stat, top, trace,
};
use crate::failure::Failure;

const ABOUT: &str = "\
Traces syscalls, signals, waits and page faults, at a fraction of strace's cost.

  rtrace -- ls -l                     trace a command
  rtrace -p PID                       what is this process doing, or stuck in?
  rtrace -Z -e %file -- ./app         which files are missing?
  rtrace --sched --faults -- ./app    waits and faults among the calls
  rtrace -c -p PID -- sleep 10        a summary of ten seconds
  rtrace --json -- ./app | jq";

const USAGE: &str = "\
rtrace [OPTIONS] [--] CMD [ARGS]
       rtrace [OPTIONS] -p PID
       rtrace SUBCOMMAND [OPTIONS]";

const EXIT_STATUS: &str = "\
The exit status is the command's, or 128+N if signal N killed it. It is 127 if the command was not \
found, 126 if it cannot be run, 125 if rtrace itself failed, and 2 for bad usage.";

pub enum Invocation {
    Trace(Box<trace::flags::TraceSettings>),
    Subcommand(Subcommand),
    /// Help or the version has been printed.
    Answered,
}

#[derive(clap::Subcommand, Debug)]
pub enum Subcommand {
    /// Save samples, and on request calls, waits and faults, to a file
    Record(Box<record::flags::RecordFlags>),
    /// Show a recording as a trace, with any filter, format or summary
    Script(Box<record::flags::ScriptFlags>),
    /// Where a recording's time went, by function
    Report(report::ReportFlags),
    /// A function's samples by source line and by instruction
    Annotate(annotate::AnnotateFlags),
    /// What differs between two recordings
    Diff(diff::DiffFlags),
    /// A recording as a flame graph, or for another viewer
    Export(export::ExportFlags),
    /// Learn which syscalls a program needs, and write a profile that allows only those
    Seccomp(Box<seccomp::flags::SeccompFlags>),
    /// Print the JSON Schema of --json, or an index template for it
    Schema(schema::flags::SchemaFlags),
    /// Count events: CPU time, page faults, cycles, cache misses
    Stat(Box<stat::flags::StatFlags>),
    /// Show what is busy right now: functions, syscalls, files and threads
    Top(Box<top::flags::TopFlags>),
    /// Serve profiles over HTTP, for `go tool pprof` or a browser
    Serve(Box<serve::flags::ServeFlags>),
    /// List the events, syscalls and classes of this machine
    List(list::flags::ListFlags),
    /// Check what works on this machine, and say what to do about the rest
    Doctor,
    /// Measure what tracing costs on this machine, for the target and for bystanders
    Bench(bench::flags::BenchFlags),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    #[command(hide = true)]
    Manpages { folder: PathBuf },
}

/// The whole command line, for help.
pub fn command() -> clap::Command {
    Subcommand::augment_subcommands(tracing_command())
        .args_conflicts_with_subcommands(true)
        .disable_help_subcommand(true)
        .subcommand_help_heading("Subcommands")
        .about(ABOUT)
}

/// A manual page wants one line as its name, and the examples apart.
pub fn for_manual() -> clap::Command {
    let (summary, examples) = ABOUT.split_once("\n\n").unwrap_or_default();
    let examples = examples.replace('\n', "\n\n");
    command()
        .about(summary)
        .long_about(format!("{summary}\n\n{examples}"))
        .after_long_help(EXIT_STATUS)
}

fn tracing_command() -> clap::Command {
    let command = clap::Command::new("rtrace").version(env!("CARGO_PKG_VERSION"));
    trace::flags::TraceFlags::augment_args(command)
        .about(ABOUT)
        .override_usage(USAGE)
        .args_override_self(true)
        .max_term_width(100)
}

pub fn parse(words: Vec<OsString>) -> Result<Invocation> {
    let name = words.first().and_then(|path| Path::new(path).file_name());
    let is_strace = name.is_some_and(|name| name == "strace");
    // A subcommand counts only as the first word, so that `rtrace -f diff a b` traces diff.
    let first = words
        .get(1)
        .and_then(|word| word.to_str())
        .unwrap_or_default();
    let command = if is_strace {
        trace::flags::as_strace(tracing_command())
    } else if Subcommand::has_subcommand(first) || matches!(first, "-h" | "--help") {
        command()
    } else {
        tracing_command()
    };
    let matches = match command.try_get_matches_from(words) {
        Ok(matches) => matches,
        Err(error) if error.use_stderr() => return Err(one_line(&error).into()),
        Err(answer) => {
            // A closed pipe means that the reader has seen enough.
            _ = answer.print();
            return Ok(Invocation::Answered);
        }
    };
    if matches.subcommand().is_some() {
        let subcommand =
            Subcommand::from_arg_matches(&matches).map_err(|error| one_line(&error))?;
        return Ok(Invocation::Subcommand(subcommand));
    }
    let flags =
        trace::flags::TraceFlags::from_arg_matches(&matches).map_err(|error| one_line(&error))?;
    Ok(Invocation::Trace(Box::new(flags.settle(is_strace)?)))
}

fn one_line(error: &clap::Error) -> Failure {
    let context = |kind| error.get(kind).map(ToString::to_string);
    if error.kind() == ErrorKind::UnknownArgument
        && let Some(refusal) =
            context(ContextKind::InvalidArg).and_then(|flag| lacking::refuse(&flag))
    {
        return refusal;
    }
    let text = error.render().to_string();
    let cause = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .next()
        .unwrap_or_default();
    let failure = Failure::usage(cause.split_whitespace().collect::<Vec<_>>().join(" "));
    match context(ContextKind::SuggestedArg).or_else(|| context(ContextKind::SuggestedValue)) {
        Some(suggestion) => failure.remedy(suggestion),
        None if cause.contains("; try: ") => failure,
        None => failure.remedy("rtrace --help"),
    }
}
