//! Runs rustfmt and clippy on all the Rust in the checkout, and ruff on its Python.

use crate::shell::{self, Run};
use crate::{ebpf, install};
use anyhow::Result;
use std::process::Command;

const DENY: [&str; 3] = ["--", "-D", "warnings"];

pub fn check() -> Result<()> {
    check_user_space()?;
    ebpf::cargo("clippy")?.args(DENY).run()
}

/// Runs every check except clippy on the eBPF programs, which needs the eBPF toolchain.
pub fn check_user_space() -> Result<()> {
    install::rust_component("rustfmt", "bin/rustfmt")?;
    install::rust_component("clippy", "bin/cargo-clippy")?;
    shell::cargo().args(["fmt", "--all", "--check"]).run()?;
    check_python()?;
    shell::cargo()
        .args(["clippy", "--workspace", "--all-targets"])
        .args(DENY)
        .run()
}

/// Runs ruff. mypy is not run, because the only Python is in programs that the tests trace.
fn check_python() -> Result<()> {
    if install::conda_client().is_none() {
        eprintln!("xtask: ruff: skipped; install micromamba, mamba or conda");
        return Ok(());
    }
    let ruff = install::conda_alone("ruff=0.16")?.join("ruff");
    [&["check"][..], &["format", "--check"]]
        .into_iter()
        .try_for_each(|task| {
            Command::new(&ruff)
                .args(task)
                .args(["--no-cache", "--quiet"])
                .args(["tests", "docs"].map(|folder| shell::root().join(folder)))
                .run()
        })
}
