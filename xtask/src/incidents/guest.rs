//! Runs an incident in a guest, with a copy of xtask there.

use super::plan::Incident;
use super::score::Verdict;
use super::servers;
use crate::shell;
use crate::vm::{Guest, Kernel};
use anyhow::{Context, Result};
use clap::ValueEnum;
use std::env;
use std::path::Path;

/// The start of the line with which the xtask in the guest reports.
const VERDICTS: &str = "verdicts:";

pub fn run(
    incident: &Incident,
    rtrace: &Path,
    runs: u16,
    is_verbose: bool,
) -> Result<Vec<Verdict>> {
    let guest = Guest::with_c_library(Kernel::Newer)?;
    guest.copy(&env::current_exe()?, "usr/local/bin/xtask")?;
    guest.copy(rtrace, "usr/local/bin/rtrace")?;
    // xtask knows the root of the checkout by its lock file.
    guest.copy(&shell::root().join("Cargo.lock"), "checkout/Cargo.lock")?;
    guest.copy(&servers::sources(), "checkout/tests/incidents")?;
    guest.copy(&servers::built(), "checkout/target/incidents")?;
    let verbose = if is_verbose { "--verbose" } else { "" };
    let output = guest.run_and_read(&format!(
        "CARGO_MANIFEST_DIR=/checkout xtask incidents --only {} --runs {runs} {verbose} \
         --rtrace /usr/local/bin/rtrace",
        incident.name
    ))?;
    let line = output.iter().find_map(|it| it.strip_prefix(VERDICTS));
    let words = line
        .context("the guest gave no verdicts")?
        .split_whitespace();
    words
        .map(|it| Verdict::from_str(it, false).map_err(anyhow::Error::msg))
        .collect()
}

/// In the guest, tells the host the verdicts.
pub fn report(verdicts: &[Verdict]) {
    let values = verdicts.iter().filter_map(Verdict::to_possible_value);
    let words = Vec::from_iter(values.map(|it| it.get_name().to_owned()));
    println!("{VERDICTS} {}", words.join(" "));
}
