//! Runs the loads of tests/e2e/stress on the release build. Those that need a machine of their own
//! run in a guest, and the rest run on the host.

use crate::binaries::{self, Arch};
use crate::shell::{self, Run};
use crate::vm::{Guest, Kernel};
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// Multiplies every size and length: 0.01 takes seconds, and 1 a quarter of an hour
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Test this binary in place of a fresh release build
    #[arg(long, value_name = "FILE")]
    rtrace: Option<PathBuf>,
    /// Run only the loads whose names begin with this
    #[arg(default_value = "", value_parser = name)]
    name: String,
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_name = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name
        .then(|| text.to_owned())
        .ok_or("a load's name has only letters, digits and _")
}

pub fn run(options: &Options) -> Result<()> {
    let mut suite = binaries::suite(Arch::HOST)?;
    suite.rtrace = binaries::chosen_or_release(options.rtrace.as_deref())?;
    let arguments = |place| {
        format!(
            "--ignored --nocapture --test-threads=1 stress::{place}::{}",
            options.name
        )
    };
    let here = shell::as_root(&suite.tests)
        .args(arguments("host").split(' '))
        .env("RTRACE_STRESS_SCALE", options.scale.to_string())
        .env("RTRACE_TEST_BINARY", &suite.rtrace)
        .env("RTRACE_TEST_PROGRAMS", &suite.programs)
        .run();
    // Not 6.1, where an eBPF program's allocations can exceed a cgroup's memory limit.
    let kernel = if Arch::HOST == Arch::Arm64 {
        Kernel::Arm64
    } else {
        Kernel::Newer
    };
    let script = format!(
        "RTRACE_STRESS_SCALE={} e2e {}",
        options.scale,
        arguments("guest")
    );
    here.and(Guest::new(kernel, &suite)?.run(&script))
}
