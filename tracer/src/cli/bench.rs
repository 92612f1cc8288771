//! `rtrace bench`.

use std::ffi::OsString;

#[derive(clap::Args, Debug)]
pub struct Bench {
    /// Run CMD under empty programs on the syscall tracepoints: the least that a tracer can cost
    #[arg(long, required = true, requires = "command")]
    pub floor: bool,
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    pub command: Vec<OsString>,
}
