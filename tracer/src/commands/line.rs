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
    annotate, bench, diff, export,
    flags::{lacking, perfs},
    list, record, report, schema, script, seccomp, serve, stat, top, trace,
};
use rtrace_model::failure::Failure;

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

/// What `rtrace -h` has room for, each in one line.
const EVERYDAY: [(&str, &str); 19] = [
    ("pids", "Running processes, with all their threads"),
    (
        "descendants",
        "With -p: also the children that exist already",
    ),
    ("everything", "The whole machine"),
    (
        "expressions",
        "Only these syscalls, as in openat,read or %file",
    ),
    ("failed_only", "Only calls that fail"),
    ("duration", "Only what takes at least this long"),
    ("descriptors", "Name each descriptor; -yy for sockets too"),
    ("string_limit", "Bytes to show of each buffer [default: 32]"),
    ("stacks", "The stack of each event"),
    ("sched", "Waits, and who ended them"),
    ("func", "Calls of one of the program's functions"),
    ("summary_only", "Only a table of calls, errors and times"),
    ("why", "Only where the time went, and waiting for whom"),
    ("requests", "Only requests, with their latency"),
    ("tree", "Only the tree of processes"),
    ("json", "One JSON object a line, on stdout"),
    ("output", "Write to a file [default: stderr]"),
    ("timeout", "End after this long, as in 10s"),
    ("inject", "Make calls fail, as in write:error=ENOSPC"),
];

pub enum Invocation {
    Trace(Box<trace::flags::TraceSettings>),
    Subcommand(Box<Subcommand>),
    /// Help or the version has been printed.
    Answered,
}

#[derive(clap::Subcommand, Debug)]
pub enum Subcommand {
    /// Save samples, and on request calls, waits and faults, to a file
    Record(Box<record::flags::RecordFlags>),
    /// Show a recording as a trace, with any filter, format or summary
    Script(Box<script::ScriptFlags>),
    /// Where a recording's time went, by function
    Report(report::ReportCommandFlags),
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

/// Two screens of 24 lines.
fn short_help() -> clap::Command {
    let all = command();
    let names = Vec::from_iter(
        all.get_subcommands()
            .filter(|it| !it.is_hide_set())
            .map(clap::Command::get_name),
    );
    let (first, second) = names.split_at(names.len() / 2);
    let shorten = |flag: clap::Arg| match EVERYDAY.iter().position(|it| flag.get_id() == it.0) {
        Some(place) => flag
            .help(EVERYDAY[place].1)
            .help_heading(None)
            .display_order(place),
        None => flag.hide(true),
    };
    tracing_command().mut_args(shorten).after_help(format!(
        "Subcommands, each with its own -h:\n  {}\n  {}\n\nrtrace --help has every flag.",
        first.join(" "),
        second.join(" ")
    ))
}

/// `report -g` takes no value, so that `-gi FILE` works. perf's argument to it becomes `--call-graph`'s.
fn with_perfs_call_graph(mut words: Vec<OsString>) -> Vec<OsString> {
    for index in 2..words.len() {
        let has_value = words
            .get(index + 1)
            .is_some_and(|next| !next.as_encoded_bytes().starts_with(b"-"));
        words[index] = match words[index]
            .to_str()
            .and_then(|word| word.strip_prefix("-g"))
        {
            Some("") if has_value => "--call-graph".into(),
            Some(value) if !value.is_empty() && report::tree_choice(value).is_ok() => {
                format!("--call-graph={value}").into()
            }
            _ => continue,
        };
    }
    words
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
        .unwrap_or_default()
        .to_owned();
    let first = if is_strace { "" } else { &*first };
    let words = if first == "report" {
        with_perfs_call_graph(words)
    } else {
        words
    };
    let command = if is_strace {
        trace::flags::as_strace(tracing_command())
    } else if first == "-h" {
        short_help()
    } else if first == "bench" && !words.iter().any(|word| word == "--floor") {
        // Flags may follow the name of a loop.
        command().mut_subcommand("bench", |bench| {
            bench.mut_arg("command", |it| it.trailing_var_arg(false))
        })
    } else if Subcommand::has_subcommand(first) || first == "--help" {
        command()
    } else {
        tracing_command()
    };
    let matches = match command.try_get_matches_from(words) {
        Ok(matches) => matches,
        Err(error) if error.use_stderr() => return Err(one_line(first, &error).into()),
        Err(answer) => {
            // A closed pipe means that the reader has seen enough.
            _ = answer.print();
            return Ok(Invocation::Answered);
        }
    };
    if matches.subcommand().is_some() {
        let subcommand =
            Subcommand::from_arg_matches(&matches).map_err(|error| one_line(first, &error))?;
        return Ok(Invocation::Subcommand(Box::new(subcommand)));
    }
    let flags = trace::flags::TraceFlags::from_arg_matches(&matches)
        .map_err(|error| one_line(first, &error))?;
    Ok(Invocation::Trace(Box::new(flags.settle(is_strace)?)))
}

fn one_line(subcommand: &str, error: &clap::Error) -> Failure {
    let context = |kind| error.get(kind).map(ToString::to_string);
    if error.kind() == ErrorKind::UnknownArgument
        && let Some(refusal) = context(ContextKind::InvalidArg)
            .and_then(|flag| perfs::refuse(subcommand, &flag).or_else(|| lacking::refuse(&flag)))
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
