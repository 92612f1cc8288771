//! Runs tests/e2e/soak.rs in guests. A guest fails on any oops, warning or stall in its kernel's
//! log.

use crate::binaries;
use crate::vm::{self, Guest, Kernel};
use anyhow::Result;
use std::num::NonZeroUsize;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// The guests to boot [default: all but icount]
    #[arg(long, value_delimiter = ',')]
    kernel: Vec<Kernel>,
    /// How long each guest keeps starting new rtraces
    #[arg(long, default_value_t = 600)]
    seconds: u32,
    /// How many guests run at a time [default: one for each CPU]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Test this binary in place of a fresh build
    #[arg(long, value_name = "FILE", requires = "kernel")]
    rtrace: Option<PathBuf>,
}

impl Options {
    /// The short soak that `cargo xtask test` runs.
    pub fn brief() -> Self {
        Self {
            kernel: vec![Kernel::PreemptibleTracepoints],
            seconds: 30,
            jobs: None,
            rtrace: None,
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    vm::run_all(guests(options)?, options.jobs)
}

/// The guests to boot, each with the script that it runs.
pub fn guests(options: &Options) -> Result<Vec<(Guest, String)>> {
    let mut kernels = options.kernel.clone();
    if kernels.is_empty() {
        kernels.extend(
            Kernel::DEFAULT
                .iter()
                .filter(|it| !matches!(it, Kernel::Icount)),
        );
        kernels.push(Kernel::RealTime);
    }
    let script = format!(
        "uname -rm\nRTRACE_SOAK_SECONDS={} e2e --ignored --nocapture soak::",
        options.seconds
    );
    let guest = |kernel: Kernel| {
        let mut suite = binaries::suite(kernel.arch())?;
        suite.rtrace = options.rtrace.clone().unwrap_or(suite.rtrace);
        let mut guest = Guest::new(kernel, &suite)?;
        guest.minutes = options.seconds / 60 + 15;
        // Freed memory is poisoned and checked, so that a use after free shows.
        guest.boot_options = "slub_debug=FP,kmalloc-*";
        Ok((guest, script.clone()))
    };
    kernels.into_iter().map(guest).collect()
}
