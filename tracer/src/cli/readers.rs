//! The options of the subcommands that look at a file's profile.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use crate::{
    analysis::{
        call_graph::{Column, Grouping},
        profiler::Subject,
    },
    source::perf_data,
};

pub const DEFAULT_FILE: &str = "rtrace.data";

#[derive(Args, Debug)]
#[command(next_help_heading = "Input")]
pub struct Input {
    /// A recording or a perf.data; - for a recording on stdin [default: rtrace.data]
    #[arg(short = 'i', long = "input", value_name = "FILE")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub perf: PerfFiles,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Input")]
pub struct PerfFiles {
    /// The event to show, where a perf.data has several
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// The kernel's symbols, for a perf.data from another kernel
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
}

impl PerfFiles {
    pub fn options(&self) -> perf_data::Options {
        perf_data::Options {
            event: self.event.clone(),
            kallsyms: self.kallsyms.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum SortKey {
    Comm,
    Pid,
    Tid,
    #[value(alias = "dso")]
    Module,
    #[value(alias = "sym")]
    Symbol,
    #[value(alias = "srcline")]
    Line,
}

pub fn grouping(keys: &[SortKey], inline: bool) -> Grouping {
    let column = |key: &SortKey| match key {
        SortKey::Comm => Column::Comm,
        SortKey::Pid => Column::Pid,
        SortKey::Tid => Column::Tid,
        SortKey::Module => Column::Module,
        SortKey::Symbol => Column::Symbol,
        SortKey::Line => Column::Line,
    };
    let columns = keys.iter().map(column).collect();
    Grouping { columns, inline }
}

#[derive(Args, Debug)]
pub struct Report {
    /// What to show [default: the first of these that the file has]
    #[arg(long, value_name = "WHAT")]
    pub profile: Option<Subject>,
    /// What makes a row
    #[arg(
        short,
        long,
        value_name = "KEYS",
        value_delimiter = ',',
        default_value = "comm,module,symbol"
    )]
    pub sort: Vec<SortKey>,
    /// Order the rows by total
    #[arg(long, overrides_with = "no_children")]
    pub children: bool,
    /// Order the rows by self (the default)
    #[arg(long)]
    pub no_children: bool,
    /// Show each row's callers
    #[arg(short = 'g', long)]
    pub callers: bool,
    /// Show each row's callees
    #[arg(long)]
    pub callees: bool,
    /// Give inlined functions rows of their own
    #[arg(long)]
    pub inline: bool,
    /// Only rows that hold this text
    #[arg(long, value_name = "TEXT", alias = "symbol-filter")]
    pub search: Option<String>,
    /// Leave out rows and branches below this percentage [default: branches below 0.5]
    #[arg(long, value_name = "PERCENT")]
    pub percent_limit: Option<f64>,
    /// At most this many rows
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Plain text, even on a terminal
    #[arg(long)]
    pub stdio: bool,
    /// One JSON document
    #[arg(long)]
    pub json: bool,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub input: Input,
}

#[derive(Args, Debug)]
pub struct Annotate {
    /// A function, as `report` names it [default: the one with the most samples]
    pub symbol: Option<String>,
    /// The function's binary, if it is no longer where it was recorded
    #[arg(long, value_name = "FILE")]
    pub binary: Option<PathBuf>,
    /// Accepted, as perf has it
    #[arg(long, hide = true)]
    pub stdio: bool,
    /// One JSON document
    #[arg(long)]
    pub json: bool,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub input: Input,
}

#[derive(Args, Debug)]
pub struct Diff {
    /// The earlier or good run
    #[arg(
        value_name = "A",
        default_value = "rtrace.data.old",
        requires = "after"
    )]
    pub before: PathBuf,
    /// The later or bad run
    #[arg(value_name = "B", default_value = DEFAULT_FILE)]
    pub after: PathBuf,
    /// Compare only this profile [default: syscalls and samples, where both files have them]
    #[arg(long, value_name = "WHAT")]
    pub profile: Option<Subject>,
    /// What makes a row
    #[arg(
        short,
        long,
        value_name = "KEYS",
        value_delimiter = ',',
        default_value = "symbol"
    )]
    pub sort: Vec<SortKey>,
    /// Give inlined functions rows of their own
    #[arg(long)]
    pub inline: bool,
    /// Scale A to the total of B, for runs of different lengths
    #[arg(long)]
    pub normalize: bool,
    /// At most this many rows in a table [default: 40; in JSON, all]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Also draw a differential flame graph
    #[arg(long, value_name = "SVG")]
    pub flamegraph: Option<PathBuf>,
    /// One JSON document
    #[arg(long)]
    pub json: bool,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub perf: PerfFiles,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, ValueEnum)]
pub enum ExportFormat {
    /// An SVG to search and zoom in a browser
    Flamegraph,
    /// One line a stack
    Folded,
    /// For `go tool pprof`
    Pprof,
    /// Every event, for profiler.firefox.com
    Firefox,
    /// Every event, for ui.perfetto.dev
    Perfetto,
    /// The samples, as `perf script` prints them
    PerfScript,
}

#[derive(Args, Debug)]
pub struct Export {
    #[arg(long)]
    pub format: ExportFormat,
    /// Write to this file [default: stdout]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// What a flame graph, folded stacks or pprof show [default: the first that the file has]
    #[arg(long, value_name = "WHAT")]
    pub profile: Option<Subject>,
    /// The title of a flame graph or a Firefox profile [default: the file's name]
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,
    #[command(flatten)]
    pub input: Input,
}
