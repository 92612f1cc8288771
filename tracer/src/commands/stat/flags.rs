//! The flags of `rtrace stat`.

use std::{ffi::OsString, time::Duration};

use crate::commands::flags::{command::CommandFlags, targets::PartFlags, values, values::Pids};
use rtrace_capture::Targets;
use rtrace_format::counts::CountStyle;
use rtrace_kernel::launch::Launch;
use rtrace_model::failure::Failure;
use rtrace_session::RunScope;
use rtrace_writer::destination::OutputName;

const USUAL: &str =
    "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses";
const DETAILED: &str = "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses,\
                        dTLB-loads,dTLB-load-misses,iTLB-load-misses";

const EXAMPLES: &str = "\
Counts perf events: CPU time, page faults, cycles, cache misses.

  rtrace stat -- make                      the usual events
  rtrace stat -r 10 -e instructions ./app  the mean of ten runs, and its spread
  rtrace stat -I 1000 -p PID               a running process, second by second";

#[derive(clap::Args, Debug)]
#[command(before_help = EXAMPLES, help_template = "{before-help}{usage-heading} {usage}\n\n{all-args}")]
pub struct StatFlags {
    /// The events to count, as in cycles:u,'{branches,branch-misses}'; see rtrace list
    #[arg(short = 'e', long = "event", value_name = "EVENTS")]
    events: Vec<String>,
    /// Also cache and TLB misses
    #[arg(short = 'd', long, action = clap::ArgAction::Count)]
    detailed: u8,
    /// Run the command N times, and give the mean and its spread
    #[arg(short = 'r', long, value_name = "N", requires = "command", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    /// Print the counts of each interval, in place of the total
    #[arg(short = 'I', long = "interval-print", value_name = "MS", conflicts_with = "repeat", value_parser = interval)]
    interval: Option<Duration>,
    /// End after this long, as in 10s; the command gets SIGTERM
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Print fields parted by SEP, as perf does
    #[arg(
        short = 'x',
        long = "field-separator",
        value_name = "SEP",
        help_heading = "Output"
    )]
    separator: Option<String>,
    /// One JSON object a line, on stdout; the command's stdout goes to stderr
    #[arg(long, conflicts_with = "separator", help_heading = "Output")]
    json: bool,
    /// A file, - for stdout, or '|CMD' [default: stderr]
    #[arg(short = 'o', long, value_name = "FILE", help_heading = "Output")]
    output: Option<OsString>,
    /// Append to the file
    #[arg(short = 'A', long, requires = "output", help_heading = "Output")]
    append: bool,
    /// Running processes, with all their threads; a list, or repeated
    #[arg(short = 'p', long = "pid", value_name = "PID", value_parser = values::pids, help_heading = "Whom")]
    pids: Vec<Pids>,
    /// With -p: also the children that exist already, and theirs
    #[arg(long, requires = "pids", conflicts_with = "all", help_heading = "Whom")]
    descendants: bool,
    /// The whole machine
    #[arg(
        short = 'a',
        long,
        alias = "all-cpus",
        conflicts_with = "pids",
        help_heading = "Whom"
    )]
    all: bool,
    #[command(flatten)]
    parts: PartFlags,
    /// With -p or -t: each thread apart, with those that it starts
    #[arg(long, conflicts_with = "repeat", help_heading = "Output")]
    per_thread: bool,
    #[command(flatten)]
    launch: CommandFlags,
}

pub struct StatSettings {
    /// Lists, each as `-e` takes it.
    pub events: Vec<String>,
    /// Its targets are processes or everything; otherwise the command.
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
            events = vec![clock.into(), USUAL.into()];
        }
        events.extend((self.detailed > 0).then(|| DETAILED.into()));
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
    interval.ok_or_else(|| "it must be from 1 ms to a day; try: -I 1000".into())
}
