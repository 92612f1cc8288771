//! `rtrace seccomp`.

use std::{path::PathBuf, time::Duration};

use crate::commands::flags::{
    command::CommandFlags, engine::EngineWord, targets::TargetFlags, values,
};
use rtrace_seccomp::RuntimeCalls;

#[derive(clap::Args, Debug)]
#[command(after_help = "\
Examples:
  rtrace seccomp -o app.json -- ./app                     learn a profile
  rtrace seccomp --merge app.json -o app.json -- ./app 2  add another run to it
  rtrace seccomp --check app.json -- ./app                what would it refuse?")]
pub struct SeccompFlags {
    #[command(flatten)]
    pub settings: Seccomp,
    #[command(flatten)]
    pub targets: TargetFlags,
    #[command(flatten)]
    pub command: CommandFlags,
}

#[derive(clap::Args, Debug)]
pub struct Seccomp {
    /// An OCI profile for runc, Docker, Podman or Kubernetes, or a drop-in for a systemd service
    #[arg(long, default_value = "oci", ignore_case = true)]
    pub format: SeccompFormat,
    /// Where to write; the command's stdout goes to stderr unless this is a file [default: stdout]
    #[arg(short = 'o', long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Learn from a file of `rtrace record --syscalls`; may be repeated
    #[arg(short = 'i', long = "input", value_name = "FILE")]
    pub inputs: Vec<PathBuf>,
    /// Allow what this profile allows too; may be repeated
    #[arg(long, value_name = "PROFILE")]
    pub merge: Vec<PathBuf>,
    /// Write no profile, but list the calls that this one would refuse, and exit with 1 if any
    #[arg(long, value_name = "PROFILE", conflicts_with_all = ["merge", "format", "runtime_calls"])]
    pub check: Option<PathBuf>,
    /// Count a process only from its exec of this program, to leave out a launcher such as runc
    #[arg(long, value_name = "PROGRAM")]
    pub from: Option<PathBuf>,
    /// Calls to allow for the container runtime [default: for oci, as in a merged profile that
    /// rtrace wrote, or else all; for systemd, none]
    #[arg(long, value_name = "WHICH", ignore_case = true)]
    pub runtime_calls: Option<RuntimeCalls>,
    /// How calls are captured. auto is eBPF where it loads, and else ptrace for a command
    #[arg(long, default_value = "auto", ignore_case = true)]
    pub engine: EngineWord,
    /// End after this long, as in 10s; the command gets SIGTERM
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Bounds")]
    pub timeout: Option<Duration>,
    /// Memory for the kernel's rings
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = "Bounds")]
    pub buffer: Option<u64>,
    /// Disk for records that wait [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = "Bounds")]
    pub spool: Option<u64>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, PartialEq)]
pub enum SeccompFormat {
    Oci,
    Systemd,
}
