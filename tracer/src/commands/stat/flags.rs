//! The flags of `rtrace stat`.

use std::{ffi::OsString, time::Duration};

use crate::commands::flags::{
    command::CommandFlags, targets::ThreadAndCpuFlags, values, values::Pids,
};
use rtrace_capture::Targets;
use rtrace_format::counts::CountStyle;
use rtrace_kernel::launch::Launch;
use rtrace_model::failure::Failure;
use rtrace_session::RunScope;
use rtrace_writer::destination::OutputName;

const DEFAULT_EVENTS: &str =
    "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses";
const DETAILED_EVENTS: &str = "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses,\
                        dTLB-loads,dTLB-load-misses,iTLB-load-misses";

const EXAMPLES: &str = "\
Counts perf events: CPU time, page faults, cycles, cache misses.

  rtrace stat -- make                      count the default events
  rtrace stat -r 10 -e instructions ./app  print the mean of ten runs, and its spread
  rtrace stat -I 1000 -p PID               print a running process's counts every second";

#[derive(clap::Args, Debug)]
#[command(before_help = EXAMPLES, help_template = "{before-help}{usage-heading} {usage}\n\n{all-args}")]
pub struct StatFlags {
    /// Count these events, such as cycles:u,'{branches,branch-misses}'. rtrace list shows the names
    #[arg(short = 'e', long = "event", value_name = "EVENTS")]
    events: Vec<String>,
    /// Also count cache and TLB loads and misses
    #[arg(short = 'd', long, action = clap::ArgAction::Count)]
    detailed: u8,
    /// Run the command N times, and print the mean and its spread
    #[arg(short = 'r', long, value_name = "N", requires = "command", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    /// Print the counts every MS milliseconds, instead of the total
    #[arg(short = 'I', long = "interval-print", value_name = "MS", conflicts_with = "repeat", value_parser = interval)]
    interval: Option<Duration>,
    /// Stop after this long, such as 10s, and send SIGTERM to the command
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Print CSV-style lines with fields separated by SEP, as perf stat -x does
    #[arg(
        short = 'x',
        long = "field-separator",
        value_name = "SEP",
        help_heading = "Output"
    )]
    separator: Option<String>,
    /// Print one JSON object per line, on stdout. The command's stdout is redirected to stderr
    #[arg(long, conflicts_with = "separator", help_heading = "Output")]
    json: bool,
    /// Write to this file, to stdout with -, or to a pipe with '|CMD' [default: stderr]
    #[arg(short = 'o', long, value_name = "FILE", help_heading = "Output")]
    output: Option<OsString>,
    /// Append to the output file instead of overwriting it
    #[arg(short = 'A', long, requires = "output", help_heading = "Output")]
    append: bool,
    /// Attach to running processes and all their threads. Takes a list, or may be repeated
    #[arg(short = 'p', long = "pid", value_name = "PID", value_parser = values::pids, help_heading = "Targets")]
    pids: Vec<Pids>,
    /// With -p, also attach to existing child processes and their descendants
    #[arg(
        long,
        requires = "pids",
        conflicts_with = "all",
        help_heading = "Targets"
    )]
    descendants: bool,
    /// Count on the whole machine
    #[arg(
        short = 'a',
        long,
        alias = "all-cpus",
        conflicts_with = "pids",
        help_heading = "Targets"
    )]
    all: bool,
    #[command(flatten)]
    parts: ThreadAndCpuFlags,
    /// With -p or -t, print counts for each existing thread. Each includes the threads that it
    /// starts
    #[arg(long, conflicts_with = "repeat", help_heading = "Output")]
    per_thread: bool,
    #[command(flatten)]
    launch: CommandFlags,
}

pub struct StatSettings {
    /// Lists of events, each in the syntax of `-e`.
    pub events: Vec<String>,
    /// What to count: the target processes or the whole machine, or else the command.
    pub scope: RunScope,
    pub runs: u32,
    pub by_thread: bool,
    pub interval: Option<Duration>,

    pub style: CountStyle,
    pub place: OutputName,
}

impl StatFlags {
    pub fn settle(self) -> Result<StatSettings, Failure> {
        let place = match &self.output {
            Some(name) => OutputName::named(name, self.append),
            None if self.json => OutputName::Stdout,
            None => OutputName::Stderr,
        };
        let targets = Targets {
            pids: self.pids.into_iter().flat_map(|pids| pids.0).collect(),
            descendants: self.descendants,
            everything: self.all,
            ..Targets::default()
        };
        let targets = self.parts.narrow(targets)?;
        if self.per_thread && targets.pids.is_empty() {
            return Err(
                Failure::usage("--per-thread needs threads that are running already")
                    .remedy("-p PID or -t TID"),
            );
        }
        let mut events = self.events;
        if events.is_empty() {
            let clock = if targets.everything {
                "cpu-clock"
            } else {
                "task-clock"
            };
            events = vec![clock.into(), DEFAULT_EVENTS.into()];
        }
        events.extend((self.detailed > 0).then(|| DETAILED_EVENTS.into()));
        let launch = self.launch.settle().map(|launch| Launch {
            stdout_to_stderr: self.json && place == OutputName::Stdout,
            ..launch
        });
        if launch.is_none() && targets.is_command() {
            return Err(
                Failure::usage("nothing to count").remedy("rtrace stat -- CMD, -p PID or -a")
            );
        }
        Ok(StatSettings {
            events,
            scope: RunScope {
                targets,
                launch,
                timeout: self.timeout,
                ..RunScope::default()
            },
            runs: self.repeat.unwrap_or(1),
            by_thread: self.per_thread,
            interval: self.interval,
            style: match self.separator {
                Some(separator) => CountStyle::Separated(separator.replace(r"\t", "\t")),
                None if self.json => CountStyle::Json,
                None => CountStyle::Table,
            },
            place,
        })
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(1)..=Duration::from_hours(24);
    let interval = Some(values::milliseconds(text)?).filter(|time| allowed.contains(time));
    interval.ok_or_else(|| "the interval must be from 1 ms to a day; try: -I 1000".into())
}
