//! Builds, tests and measures rtrace: `cargo xtask --help`.

mod bench;
mod binaries;
mod browser;
mod compare;
mod dist;
mod ebpf;
mod fuzz;
mod incidents;
mod install;
mod lint;
mod parity;
mod pipeline;
mod ptrace_tests;
mod shell;
mod soak;
mod stress;
mod test;
mod test_tools;
mod unwind;
mod viewers;
mod vm;

use anyhow::Result;
use clap::Parser;
use std::ffi::OsString;
use std::process::ExitCode;
use xtask_entry::{QUICK_PROFILE, build_and_run};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Build rtrace and run it, with sudo unless you are root
    Run {
        /// Optimise all of rtrace: twice as long to build, and several times as fast under load
        #[arg(long)]
        release: bool,
        /// Arguments for rtrace
        #[arg(last = true)]
        args: Vec<OsString>,
    },
    /// Install what is missing, rebuild the eBPF object, lint, and run every test
    Test(test::Options),
    /// Run the end-to-end tests, or one command, on other kernels in QEMU
    Vm(vm::Options),
    /// Drive the HTML report and the Perfetto export in Chromium
    Browser(browser::Options),
    /// Open each export format in the viewer that it is made for
    Viewers,
    /// Measure the cost of tracing, compared with strace, perf and bpftrace
    Bench(bench::Options),
    /// Compare the lines of `--format strace` with those of strace, on real programs
    Parity(parity::Options),
    /// Compare the output of two rtrace binaries on every recording in tests/recordings
    Compare(compare::Options),
    /// Ship three hosts' traces through rsyslog to OpenSearch, and check what arrives
    Pipeline(pipeline::Options),
    /// Plant known faults in real servers, and score the answers of --requests and --why
    Incidents(incidents::Options),
    /// Check that nothing goes missing under heavy loads
    Stress(stress::Options),
    /// Run every source of events at once for minutes, in each guest, and watch the kernel
    Soak(soak::Options),
    /// Fuzz the readers of records, BTF and files
    Fuzz(fuzz::Options),
    /// Make the static binaries, their tarballs and their Debian packages
    Dist(dist::Options),
    /// Rebuild the committed eBPF object and its stamp
    Ebpf,
    /// Check formatting, and run clippy on all code with warnings denied
    Lint,
    /// Measure how many samples unwind completely, compared with perf, and the memory for stacks
    Unwind,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Run { release, args } => run(release, &args),
        Task::Test(options) => test::run(&options),
        Task::Vm(options) => vm::run(&options),
        Task::Browser(options) => browser::run(&options),
        Task::Viewers => viewers::run(),
        Task::Bench(options) => bench::run(&options),
        Task::Parity(options) => parity::run(&options),
        Task::Compare(options) => compare::run(&options),
        Task::Pipeline(options) => pipeline::run(&options),
        Task::Incidents(options) => incidents::run(&options),
        Task::Stress(options) => stress::run(&options),
        Task::Soak(options) => soak::run(&options),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Dist(options) => dist::run(&options),
        Task::Ebpf => ebpf::build(),
        Task::Unwind => unwind::run(),
        Task::Lint => lint::check(),
    };
    if let Err(error) = outcome {
        eprintln!("xtask: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(is_release: bool, args: &[OsString]) -> Result<()> {
    let profile = if is_release { "release" } else { QUICK_PROFILE };
    Err(build_and_run(profile, args).into())
}
