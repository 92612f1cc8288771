//! Builds, tests and measures rtrace: `cargo xtask --help`.

mod ebpf;
mod install;
mod lint;
mod shell;

use clap::Parser;
use std::process::ExitCode;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Rebuild the committed eBPF object and its stamp
    Ebpf,
    /// Check formatting, and run clippy on all code with warnings denied
    Lint,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Ebpf => ebpf::build(),
        Task::Lint => lint::check(),
    };
    if let Err(error) = outcome {
        eprintln!("xtask: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
