//! The flags of `rtrace bench`.

use std::{ffi::OsString, time::Duration};

use super::loops::Loop;
use crate::commands::flags::values;

#[derive(clap::Args, Debug)]
pub struct BenchFlags {
    /// Measure only these loops [default: all]
    #[arg(long, value_name = "LOOP", value_delimiter = ',', ignore_case = true)]
    pub only: Vec<Loop>,
    /// The approximate total time to measure for
    #[arg(long, value_name = "TIME", default_value = "8s", value_parser = values::duration)]
    pub time: Duration,
    /// Instead of measuring, run CMD with empty eBPF programs on the syscall tracepoints: the
    /// lowest possible cost of tracing
    #[arg(long, requires = "command", conflicts_with_all = ["only", "time"])]
    pub floor: bool,
    /// The loops to measure, as with --only. With --floor, the command to run
    #[arg(value_name = "LOOP|CMD", trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// Internal: run one loop for --time, and print the nanoseconds per step
    #[arg(long, hide = true)]
    pub step: Option<Loop>,
    /// Internal: print an empty line, then wait until stdin closes. This is the tracee while a
    /// bystander is measured
    #[arg(long, hide = true)]
    pub idle: bool,
}
