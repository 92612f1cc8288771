//! Builds the eBPF object that is committed, so that users need no eBPF toolchain.

#[path = "../../tracer-ebpf/stamp.rs"]
mod stamp;

use crate::install;
use crate::shell::{self, Run};
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "bpfel-unknown-none";
const BINARY: &str = "rtrace-programs";

/// `cargo build` or `cargo clippy`, for the programs.
pub fn cargo(subcommand: &str) -> Result<Command> {
    install::ebpf_toolchain()?;
    // aya wants an architecture, but nothing that we use of it depends on which.
    let mut flags = vec![
        r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
        "-Ctarget-cpu=v3".to_owned(),
        "-Clink-arg=--btf".to_owned(),
    ];
    for (from, to) in local_folders()? {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    }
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

/// The folders that sources come from, and what the object calls them. LLVM copies source lines
/// into the BTF if it can open the file, so ours keep a path that works: verifier logs quote them.
fn local_folders() -> Result<Vec<(PathBuf, &'static str)>> {
    // The folders of the registries exist only after the first download.
    shell::cargo()
        .args(["fetch", "--quiet", "--target", TARGET])
        .run()?;
    let cargo_home = env::var_os("CARGO_HOME").map_or(shell::home().join(".cargo"), PathBuf::from);
    let registries = shell::entries(&cargo_home.join("registry/src"))?;
    let mut folders = vec![
        (shell::root(), "."),
        (install::rust_source()?, "rust/library"),
    ];
    folders.extend(registries.into_iter().map(|registry| (registry, "crates")));
    Ok(folders)
}

pub fn build() -> Result<()> {
    cargo("build")?.run()?;
    let linked = shell::target().join(TARGET).join("ebpf").join(BINARY);
    let stripped = linked.with_extension("o");
    let objcopy = Path::new(install::LLVM).join("llvm-objcopy");
    Command::new(objcopy)
        .arg("--strip-debug")
        .args([&linked, &stripped])
        .run()?;

    let object = fs::read(&stripped)?;
    let text = String::from_utf8_lossy(&object);
    for (folder, _) in local_folders()? {
        let prefix = format!("\0{}/", folder.display());
        ensure!(
            !text.contains(&prefix),
            "the eBPF object names a file in {folder:?}"
        );
    }
    let folder = shell::root().join("tracer-ebpf");
    write_if_changed(&folder.join(stamp::OBJECT), &object)?;
    write_if_changed(
        &folder.join(stamp::STAMP),
        stamp::expected(&folder)?.as_bytes(),
    )
}

/// A new modification time would make cargo rebuild all of rtrace.
fn write_if_changed(file: &Path, content: &[u8]) -> Result<()> {
    if fs::read(file).ok().as_deref() != Some(content) {
        fs::write(file, content)?;
        eprintln!("xtask: wrote {}", file.display());
    }
    Ok(())
}
