//! The flags of `rtrace seccomp`.

use std::{path::PathBuf, time::Duration};

use crate::commands::flags::{
    command::CommandFlags, engine::EngineName, targets::TargetFlags, values,
};
use rtrace_seccomp::RuntimeCalls;

#[derive(clap::Args, Debug)]
#[command(after_help = "\
Examples:
  rtrace seccomp -o app.json -- ./app                     learn a profile
  rtrace seccomp --merge app.json -o app.json -- ./app 2  add another run to it
  rtrace seccomp --check app.json -- ./app                list the syscalls that it would deny")]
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
    /// Write an OCI profile for runc, Docker, Podman or Kubernetes, or a drop-in file for a systemd
    /// service
    #[arg(long, default_value = "oci", ignore_case = true)]
    pub format: SeccompFormat,
    /// Write to this file. Without a file, the command's stdout is redirected to stderr [default:
    /// stdout]
    #[arg(short = 'o', long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Learn from a recording made with `rtrace record --syscalls`. May be repeated
    #[arg(short = 'i', long = "input", value_name = "FILE")]
    pub inputs: Vec<PathBuf>,
    /// Also allow everything that this profile allows. May be repeated
    #[arg(long, value_name = "PROFILE")]
    pub merge: Vec<PathBuf>,
    /// Instead of writing a profile, list the syscalls that this profile would deny. Exit with
    /// status 1 if there are any
    #[arg(long, value_name = "PROFILE", conflicts_with_all = ["merge", "format", "runtime_calls"])]
    pub check: Option<PathBuf>,
    /// Ignore a process's syscalls until it executes this program, to leave out a launcher such as
    /// runc
    #[arg(long, value_name = "PROGRAM")]
    pub from: Option<PathBuf>,
    /// Which syscalls to allow for the container runtime [default: all for oci, unless a merged
    /// profile already has rtrace's rule for them; none for systemd]
    #[arg(long, value_name = "WHICH", ignore_case = true)]
    pub runtime_calls: Option<RuntimeCalls>,
    /// How to capture syscalls. auto uses eBPF if it can be loaded, and otherwise uses ptrace to
    /// trace a command
    #[arg(long, default_value = "auto", ignore_case = true)]
    pub engine: EngineName,
    /// Stop after this long, such as 10s, and send SIGTERM to the command
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Limits")]
    pub timeout: Option<Duration>,
    /// The total size of the kernel's ring buffers
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = "Limits")]
    pub buffer: Option<u64>,
    /// The most disk space to use for events that are waiting to be processed [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = "Limits")]
    pub spool: Option<u64>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, PartialEq)]
pub enum SeccompFormat {
    Oci,
    Systemd,
}
