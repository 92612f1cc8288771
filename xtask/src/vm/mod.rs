//! Runs the end-to-end tests, or any command, on Debian's kernels in QEMU.

mod guest;
mod kernel;
mod packages;
mod script;

pub use guest::Guest;
pub use kernel::Kernel;

use crate::binaries;
use anyhow::{Result, ensure};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::thread;

#[derive(Default, clap::Args)]
pub struct Options {
    /// The guests to boot [default: all but rt]
    #[arg(long, value_delimiter = ',')]
    kernel: Vec<Kernel>,
    /// Run this shell command in place of the tests. rtrace and the test programs are on its PATH
    #[arg(long, value_name = "COMMAND", conflicts_with = "filters")]
    run: Option<String>,
    /// Run only the share of the tests that `cargo xtask test` gives each guest
    #[arg(long, conflicts_with_all = ["filters", "run"])]
    brief: bool,
    /// How many CPUs a guest has [default: 2]
    #[arg(long, value_name = "N")]
    cpus: Option<u8>,
    /// Also put this file in the guest's /usr/local/bin
    #[arg(long, value_name = "FILE")]
    copy: Vec<PathBuf>,
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
}

impl Options {
    pub fn brief() -> Self {
        Self {
            brief: true,
            ..Self::default()
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    run_all(guests(options)?, None)
}

/// The guests to boot, each with the script that it runs.
pub fn guests(options: &Options) -> Result<Vec<(Guest, String)>> {
    let kernels = match options.kernel.as_slice() {
        [] => Kernel::DEFAULT,
        chosen => chosen,
    };
    let mut guests = Vec::new();
    for &kernel in kernels {
        let mut guest = Guest::new(kernel, &binaries::suite(kernel.arch())?)?;
        guest.cpus = options.cpus.unwrap_or(guest.cpus);
        if options.brief {
            guest.minutes = 12;
        }
        for file in &options.copy {
            guest.add(file)?;
        }
        let script = options.run.clone();
        let script =
            script.unwrap_or_else(|| script::tests(kernel, &options.filters, options.brief));
        guests.push((guest, script));
    }
    Ok(guests)
}

/// Runs each guest's script, `at_once` guests at a time, or by default one for each CPU of the
/// host. A guest that fails does not stop the others.
pub fn run_all(guests: Vec<(Guest, String)>, at_once: Option<NonZeroUsize>) -> Result<()> {
    let at_once = at_once
        .map_or_else(thread::available_parallelism, Ok)?
        .get();
    let (waiting, failed) = (Mutex::new(guests.into_iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().ok()?.next();
    let run_some = || {
        while let Some((guest, script)) = next() {
            let kernel = guest.kernel;
            if let Err(error) = guest.run(&script) {
                eprintln!("xtask: {}: {error:#}", kernel.name());
                failed
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(kernel.name());
            }
        }
    };
    thread::scope(|scope| (0..at_once).for_each(|_| _ = scope.spawn(run_some)));
    let failed = failed.into_inner()?;
    ensure!(failed.is_empty(), "failed on {}", failed.join(", "));
    Ok(())
}
