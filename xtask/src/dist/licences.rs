//! The licences of everything that is linked into the binary.

use crate::install;
use crate::shell::{self, Run};
use anyhow::{Context, Result};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

const OURS: &str = "\
rtrace is under the MIT or the Apache-2.0 licence, and its eBPF programs under MIT or GPL-2.0.

The binary has the GNU C Library linked in, which is under LGPL-2.1-or-later. To link it with
another, build it from source with `cargo xtask dist`. It also has the crates below, whose sources
are on crates.io.
";

/// Checks every crate's licence and source against deny.toml.
pub fn check() -> Result<()> {
    let deny = match shell::which("cargo-deny") {
        Some(path) => path,
        None => install::conda("cargo-deny")?.join("cargo-deny"),
    };
    Command::new(deny)
        .args([
            "--manifest-path",
            "tracer/Cargo.toml",
            "check",
            "licenses",
            "sources",
        ])
        .current_dir(shell::root())
        .run()
}

/// The text of the package's copyright file. Each licence text appears once, after the names of the
/// crates that use it.
pub fn notices() -> Result<String> {
    let linked = shell::cargo()
        .args("tree --package rtrace --edges normal,no-proc-macro --prefix none".split(' '))
        .read()?;
    let metadata: Value = serde_json::from_str(
        &shell::cargo()
            .args(["metadata", "--format-version=1"])
            .read()?,
    )?;
    let mut texts = BTreeMap::<String, Vec<String>>::new();
    for package in metadata["packages"]
        .as_array()
        .context("cargo lists no packages")?
    {
        let field = |key: &str| package[key].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        let is_ours = package["source"].is_null();
        if is_ours || !linked.lines().any(|line| line.starts_with(&name)) {
            continue;
        }
        let files = shell::entries(&Path::new(field("manifest_path")).with_file_name(""))?;
        let is_licence = |file: &Path| {
            let name = file
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .to_uppercase();
            ["LICEN", "COPYING", "NOTICE"]
                .iter()
                .any(|start| name.starts_with(start))
        };
        let mut found: Vec<_> = files
            .iter()
            .filter(|file| is_licence(file))
            .flat_map(fs::read_to_string)
            .collect();
        if found.is_empty() {
            found.push(format!("Licence: {}\n", field("license")));
        }
        for text in found {
            texts.entry(text).or_default().push(name.clone());
        }
    }
    let sections = texts
        .iter()
        .map(|(text, crates)| format!("\n==== {}\n\n{text}", crates.join(", ")));
    Ok(OURS.to_owned() + &sections.collect::<String>())
}
