//! Parses the command line into a trace or a subcommand, and builds the top-level help.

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
    flags::{unsupported_perf, unsupported_strace},
    list, record, report, schema, script, seccomp, serve, stat, top, trace,
};
use rtrace_model::failure::Failure;

const ABOUT: &str = "\
Traces syscalls, signals, waits and page faults, at a fraction of strace's cost.

  rtrace -- ls -l                     trace a command
  rtrace -p PID                       show what a running process is doing, or is blocked in
  rtrace -Z -e %file -- ./app         show failed file syscalls, to find missing files
  rtrace --sched --faults -- ./app    show off-CPU waits and page faults beside the syscalls
  rtrace -c -p PID -- sleep 10        summarize a process's syscalls for ten seconds
  rtrace --json -- ./app | jq         print the events as JSON";

const USAGE: &str = "\
rtrace [OPTIONS] [--] CMD [ARGS]
       rtrace [OPTIONS] -p PID
       rtrace SUBCOMMAND [OPTIONS]";

const EXIT_STATUS: &str = "\
The exit status is the command's, or 128+N if signal N killed it. It is 127 if the command was not \
found, 126 if it cannot be run, 125 if rtrace itself failed, and 2 for bad usage.";

/// The flags that `rtrace -h` shows: each one's clap id, and a description that fits on one line.
const SHORT_HELP_FLAGS: [(&str, &str); 19] = [
    ("pids", "Attach to running processes and all their threads"),
    (
        "descendants",
        "With -p, also attach to existing child processes",
    ),
    ("everything", "Trace every process on the machine"),
    (
        "expressions",
        "Trace only these syscalls, such as openat,read or %file",
    ),
    ("failed_only", "Show only syscalls that fail"),
    (
        "duration",
        "Show only events that take at least MS milliseconds",
    ),
    (
        "descriptors",
        "Show file descriptors' paths; -yy adds socket addresses",
    ),
    (
        "string_limit",
        "Show up to N bytes of each buffer [default: 32]",
    ),
    ("stacks", "Show a stack trace for each event"),
    ("sched", "Show each off-CPU wait, and what woke the thread"),
    (
        "func",
        "Trace calls to a function in the program or a library",
    ),
    (
        "summary_only",
        "Print only a table of syscall counts, errors and times",
    ),
    (
        "why",
        "Print only where each thread spent its time, and why",
    ),
    (
        "requests",
        "Print only requests (HTTP, SQL, Redis) and their latency",
    ),
    ("tree", "Print only the process tree, with times"),
    ("json", "Print one JSON object per line, on stdout"),
    ("output", "Write the trace to a file [default: stderr]"),
    (
        "timeout",
        "Stop after this long, such as 10s, and end the command",
    ),
    ("inject", "Make syscalls fail, as in write:error=ENOSPC"),
];

pub enum Invocation {
    Trace(Box<trace::flags::TraceSettings>),
    Subcommand(Box<Subcommand>),
    /// Help or the version has been printed.
    HelpPrinted,
}

#[derive(clap::Subcommand, Debug)]
pub enum Subcommand {
    /// Record samples to a file, and optionally syscalls, off-CPU waits and page faults
    Record(Box<record::flags::RecordFlags>),
    /// Print a recording's events, with the filters, formats and reports of a live trace
    Script(Box<script::ScriptFlags>),
    /// Show a recording's profile: which functions the time was spent in
    Report(report::ReportCommandFlags),
    /// Show a function's samples by source line and by instruction
    Annotate(annotate::AnnotateFlags),
    /// Compare the profiles and syscalls of two recordings
    Diff(diff::DiffFlags),
    /// Convert a recording to a flame graph, or to another viewer's format
    Export(export::ExportFlags),
    /// Learn which syscalls a program makes, and write a seccomp profile that allows only those
    Seccomp(Box<seccomp::flags::SeccompFlags>),
    /// Print the JSON Schema of --json output, or an OpenSearch index template for it
    Schema(schema::flags::SchemaFlags),
    /// Count perf events, such as CPU time, page faults, cycles and cache misses
    Stat(Box<stat::flags::StatFlags>),
    /// Show the busiest functions, syscalls, files and threads, live
    Top(Box<top::flags::TopFlags>),
    /// Serve profiles over HTTP, for `go tool pprof` or a browser
    Serve(Box<serve::flags::ServeFlags>),
    /// List this machine's perf events, tracepoints and syscalls, or a program's functions
    List(list::flags::ListFlags),
    /// Check which features work on this machine, and say how to enable the others
    Doctor,
    /// Measure how much tracing slows traced and untraced processes on this machine
    Bench(bench::flags::BenchFlags),
    /// Print the completion script for a shell
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into a directory
    #[command(hide = true)]
    Manpages { folder: PathBuf },
}

/// The clap definition of every flag and subcommand.
pub fn command() -> clap::Command {
    Subcommand::augment_subcommands(tracing_command())
        .args_conflicts_with_subcommands(true)
        .disable_help_subcommand(true)
        .subcommand_help_heading("Subcommands")
        .about(ABOUT)
}

/// The definition for the manual pages. A page's NAME section takes one line, so the examples move
/// to its description.
pub fn for_manual() -> clap::Command {
    let (summary, examples) = ABOUT.split_once("\n\n").unwrap_or_default();
    let examples = examples.replace('\n', "\n\n");
    command()
        .about(summary)
        .long_about(format!("{summary}\n\n{examples}"))
        .after_long_help(EXIT_STATUS)
}

/// The definition for `rtrace -h`, which shows only the common flags so as to fit in 48 lines.
fn short_help() -> clap::Command {
    let all = command();
    let names = Vec::from_iter(
        all.get_subcommands()
            .filter(|it| !it.is_hide_set())
            .map(clap::Command::get_name),
    );
    let (first, second) = names.split_at(names.len() / 2);
    let shorten =
        |flag: clap::Arg| match SHORT_HELP_FLAGS.iter().position(|it| flag.get_id() == it.0) {
            Some(place) => flag
                .help(SHORT_HELP_FLAGS[place].1)
                .help_heading(None)
                .display_order(place),
            None => flag.hide(true),
        };
    tracing_command().mut_args(shorten).after_help(format!(
        "Subcommands, each with its own -h:\n  {}\n  {}\n\nrtrace --help lists every flag.",
        first.join(" "),
        second.join(" ")
    ))
}

/// Rewrites perf's `report -g VALUE` as `--call-graph VALUE`. Our `-g` takes no value, so that `-gi
/// FILE` works.
fn rewrite_call_graph_flag(mut words: Vec<OsString>) -> Vec<OsString> {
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
        rewrite_call_graph_flag(words)
    } else {
        words
    };
    let command = if is_strace {
        trace::flags::as_strace(tracing_command())
    } else if first == "-h" {
        short_help()
    } else if first == "bench" && !words.iter().any(|word| word == "--floor") {
        // Only --floor takes a trailing command. Without it, flags may follow a loop's name.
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
            // Ignore a closed pipe, as in `rtrace --help | head`.
            _ = answer.print();
            return Ok(Invocation::HelpPrinted);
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

/// Turns clap's error, which has several lines, into a one-line failure with a remedy.
fn one_line(subcommand: &str, error: &clap::Error) -> Failure {
    let context = |kind| error.get(kind).map(ToString::to_string);
    if error.kind() == ErrorKind::UnknownArgument
        && let Some(refusal) = context(ContextKind::InvalidArg).and_then(|flag| {
            unsupported_perf::refuse(subcommand, &flag)
                .or_else(|| unsupported_strace::refuse(&flag))
        })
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
        None if Subcommand::has_subcommand(subcommand) => {
            failure.remedy(format!("rtrace {subcommand} --help"))
        }
        None => failure.remedy("rtrace --help"),
    }
}
