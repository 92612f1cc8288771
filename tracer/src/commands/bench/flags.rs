//! The flags of `rtrace bench`.

use std::{ffi::OsString, time::Duration};

use super::loops::Loop;
use crate::commands::flags::values;

#[derive(clap::Args, Debug)]
pub struct BenchFlags {
    /// The loops to measure [default: all]
    #[arg(long, value_name = "LOOP", value_delimiter = ',', ignore_case = true)]
    pub only: Vec<Loop>,
    /// About how long to measure for
    #[arg(long, value_name = "TIME", default_value = "8s", value_parser = values::duration)]
    pub time: Duration,
    /// Only run CMD under empty programs on the syscall tracepoints: the least that a tracer can cost
    #[arg(long, requires = "command")]
    pub floor: bool,
    /// The loops to measure, as for --only; or with --floor, the command
    #[arg(value_name = "LOOP|CMD", trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// How the measured process is started: it runs one loop for --time, and prints a step's time.
    #[arg(long, hide = true)]
    pub step: Option<Loop>,
    /// How the traced process beside a bystander is started: it says so, and waits for its input to end.
    #[arg(long, hide = true)]
    pub idle: bool,
}
