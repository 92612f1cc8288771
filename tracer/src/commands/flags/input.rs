//! The flags shared by the subcommands that read a recording or a `perf.data`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::{guest::GuestFlags, selection::SelectionFlags, symbols::SymbolFlags};
use rtrace_analysis::call_graph::{GroupKey, Grouping};
use rtrace_files::{
    perf_data::PerfDataOptions,
    replay::{Replay, ReplayOptions},
};
use rtrace_model::failure::Failure;

pub const DEFAULT_FILE: &str = "rtrace.data";

#[derive(Args, Debug)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// Read this recording or perf.data file, or - for stdin [default: rtrace.data]
    #[arg(short = 'i', long = "input", value_name = "FILE")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub perf: ReplayFlags,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Input")]
pub struct ReplayFlags {
    /// Use this event's samples, if the file has samples of several events
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Read kernel symbols from this copy of /proc/kallsyms, for a perf.data from another kernel
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    #[command(flatten)]
    symbols: SymbolFlags,
    #[command(flatten)]
    pub guest: GuestFlags,
    #[command(flatten)]
    pub selection: SelectionFlags,
}

impl ReplayFlags {
    /// Refuses a flag that applies only to a `perf.data`, unless `file` is one.
    pub fn check(&self, file: &Replay) -> Result<(), Failure> {
        let (flag, remedy) = match (file.perfs_facts(), &self.kallsyms) {
            (None, Some(_)) => ("--kallsyms", "leaving it out"),
            (None, None) if self.symbols.debuginfod => ("--debuginfod", "record --debuginfod"),
            _ => return Ok(()),
        };
        let path = file.path().display();
        let cause =
            format!("{flag} has no effect on {path}, whose frames were named as it was recorded");
        Err(Failure::usage(cause).remedy(remedy))
    }

    pub fn options(&self) -> Result<ReplayOptions> {
        Ok(ReplayOptions {
            event: self.event.clone(),
            guest: self.guest.detail()?,
            perf: PerfDataOptions {
                kallsyms: self.kallsyms.clone(),
                debuginfod: self.symbols.debuginfod,
            },
        })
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
        SortKey::Comm => GroupKey::Comm,
        SortKey::Pid => GroupKey::Pid,
        SortKey::Tid => GroupKey::Tid,
        SortKey::Module => GroupKey::Module,
        SortKey::Symbol => GroupKey::Symbol,
        SortKey::Line => GroupKey::Line,
    };
    let columns = keys.iter().map(column).collect();
    Grouping { columns, inline }
}
