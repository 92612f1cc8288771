//! Everything that CI checks, cheapest first.

use crate::binaries::{self, Arch};
use crate::shell::{self, Run};
use crate::{ebpf, install, lint, vm};
use anyhow::Result;
use std::time::Instant;

#[derive(clap::Args)]
pub struct Options {
    /// Leave out the QEMU guests
    #[arg(long)]
    no_guests: bool,
}

pub fn run(options: &Options) -> Result<()> {
    step("packages", || install::debian(install::FOR_TESTS))?;
    step("eBPF object", ebpf::build)?;
    step("lint", lint::check)?;
    step("tests on this kernel", on_this_kernel)?;
    if !options.no_guests {
        step("tests in guests", || vm::run(&vm::Options::default()))?;
    }
    Ok(())
}

fn step(name: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    eprintln!("xtask: {name}");
    let start = Instant::now();
    work()?;
    eprintln!("xtask: {name}: passed in {} s", start.elapsed().as_secs());
    Ok(())
}

fn on_this_kernel() -> Result<()> {
    shell::cargo().args(["test", "--package", "xtask"]).run()?;
    let mut cargo = shell::cargo();
    cargo.args(["test", "--no-fail-fast", "--profile", binaries::PROFILE]);
    cargo.env("RTRACE_TEST_PROGRAMS", binaries::programs(Arch::HOST)?);
    if !shell::is_root() {
        // Only the tests get root, not the compiler.
        let sudo = shell::as_root("env");
        let words = [sudo.get_program()].into_iter().chain(sudo.get_args());
        let runner = serde_json::Value::from_iter(words.map(|word| word.to_string_lossy()));
        cargo
            .arg("--config")
            .arg(format!("target.'cfg(unix)'.runner={runner}"));
    }
    cargo.run()
}
