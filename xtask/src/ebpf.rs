//! Builds the eBPF object that is committed, so that users need no eBPF toolchain.

#[path = "../../tracer-ebpf/stamp.rs"]
mod stamp;

use crate::shell::{self, Run};
use crate::{binaries, install};
use anyhow::Result;
use std::fs;
use std::path::Path;
use std::process::Command;

const TARGET: &str = "bpfel-unknown-none";
const BINARY: &str = "rtrace-programs";

/// A `cargo build` or `cargo clippy` command for the eBPF programs.
pub fn cargo(subcommand: &str) -> Result<Command> {
    install::ebpf_toolchain()?;
    // aya requires an architecture, but the parts of aya that rtrace uses are the same for all.
    let mut flags = vec![
        r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
        "-Ctarget-cpu=v3".to_owned(),
        "-Clink-arg=--btf".to_owned(),
    ];
    flags.extend(binaries::hiding_folders()?);
    let mut cargo = shell::cargo();
    cargo
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .args([
            subcommand,
            "--package",
            "rtrace-ebpf",
            "--bin",
            BINARY,
            "--features",
            "programs",
        ])
        .args(["--profile", "ebpf", "--target", TARGET]);
    install::build_std(&mut cargo, "core")?;
    Ok(cargo)
}

pub fn build() -> Result<()> {
    cargo("build")?.run()?;
    let linked = shell::target().join(TARGET).join("ebpf").join(BINARY);
    let stripped = linked.with_extension("o");
    let objcopy = Path::new(install::LLVM).join("llvm-objcopy");
    Command::new(objcopy)
        .arg("--strip-debug")
        // aya would parse these thousands of relocations at each start, and uses none of them.
        .arg("--remove-section=.rel.BTF.ext")
        .args([&linked, &stripped])
        .run()?;

    let object = fs::read(&stripped)?;
    binaries::check_no_folders(&stripped)?;
    let folder = shell::root().join("tracer-ebpf");
    write_if_changed(&folder.join(stamp::OBJECT), &object)?;
    write_if_changed(
        &folder.join(stamp::STAMP),
        stamp::expected(&folder)?.as_bytes(),
    )
}

/// Leaves an unchanged file alone, because a new modification time would make cargo rebuild all of
/// rtrace.
fn write_if_changed(file: &Path, content: &[u8]) -> Result<()> {
    if fs::read(file).ok().as_deref() != Some(content) {
        fs::write(file, content)?;
        eprintln!("xtask: wrote {}", file.display());
    }
    Ok(())
}
