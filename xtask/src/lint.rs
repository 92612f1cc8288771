//! Checks the format of the checkout's Rust, Python, Go and JavaScript, and runs their linters.

use crate::shell::{self, Run};
use crate::{browser, ebpf, install};
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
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
    check_go()?;
    check_javascript()?;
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

fn check_go() -> Result<()> {
    if install::is_debian() {
        install::debian(&["golang-go"])?;
    } else if shell::which("go").is_none() {
        eprintln!("xtask: gofmt and go vet: skipped; install Go");
        return Ok(());
    }
    // Each file is a program of its own, so they cannot be checked as one package.
    for file in files_in(&shell::root().join("tests"), "go")? {
        let changes = Command::new("gofmt").arg("-d").arg(&file).read()?;
        ensure!(changes.is_empty(), "run gofmt -w:\n{changes}");
        Command::new("go").arg("vet").arg(&file).run()?;
    }
    Ok(())
}

fn check_javascript() -> Result<()> {
    if install::conda_client().is_none() {
        eprintln!("xtask: biome and tsc: skipped; install micromamba, mamba or conda");
        return Ok(());
    }
    let biome = install::conda_alone("biome=2.4")?.join("biome");
    let check = |files: Vec<PathBuf>, columns: u32| {
        Command::new(&biome)
            .args(["check", "--error-on-warnings", "--indent-style=space"])
            .arg(format!("--line-width={columns}"))
            .args(files)
            .current_dir(shell::root())
            .run()
    };
    check(files_in(&shell::root().join("tests"), "js")?, 80)?;
    let page = shell::root().join(browser::PAGE);
    check(
        [files_in(&page, "js")?, files_in(&page, "css")?].concat(),
        100,
    )?;
    browser::check_types()
}

/// The files with this extension in `folder` and the folders below it.
fn files_in(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in shell::entries(folder)? {
        if path.is_dir() && !path.ends_with("node_modules") {
            files.extend(files_in(&path, extension)?);
        } else if path.extension().is_some_and(|it| it == extension) {
            files.push(path);
        }
    }
    Ok(files)
}
