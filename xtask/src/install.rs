//! Installs what a task needs and the machine lacks. Written for Debian 12.

use crate::shell::{self, Run};
use anyhow::{Context, Result};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The LLVM that links the eBPF object. It must read the bitcode of our version of Rust.
pub const LLVM: &str = "/usr/lib/llvm-22/bin";
const BPF_LINKER: &str = "0.13.0";

/// Installs those of these Debian packages that are missing.
pub fn debian(packages: &[&str]) -> Result<()> {
    let installed = Command::new("dpkg-query")
        .args(["--show", "--showformat=${Package} ${db:Status-Status}\n"])
        .read()
        .with_context(|| format!("this needs Debian's packages: {}", packages.join(" ")))?;
    let installed: Vec<_> = installed
        .lines()
        .filter_map(|line| line.strip_suffix(" installed"))
        .collect();
    let missing: Vec<_> = packages
        .iter()
        .filter(|name| !installed.contains(name))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("xtask: installing {missing:?}");
    let apt = || {
        let mut apt = shell::as_root("apt-get");
        apt.env("DEBIAN_FRONTEND", "noninteractive");
        apt.args(["-qq", "-o", "DPkg::Lock::Timeout=300"])
            .stdout(std::io::stderr());
        apt
    };
    // One broken source fails the update, and yet the others may have all that we need.
    if let Err(error) = apt().arg("update").run() {
        eprintln!("xtask: {error:#}");
    }
    apt()
        .args(["install", "-y", "--no-install-recommends"])
        .args(missing)
        .run()
}

/// The linker, the LLVM tools and the source of `core`.
pub fn ebpf_toolchain() -> Result<()> {
    rust_source()?;
    if !Path::new(LLVM).join("llvm-objcopy").exists() {
        debian(&["llvm-22"])?;
    }
    let version = Command::new("bpf-linker").arg("--version").output();
    if version.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains(BPF_LINKER)) {
        return Ok(());
    }
    debian(&["g++", "llvm-22-dev", "libpolly-22-dev", "libzstd-dev"])?;
    shell::cargo()
        .env("PATH", format!("{LLVM}:{}", env::var("PATH")?))
        .args(["install", "bpf-linker", "--locked", "--version", BPF_LINKER])
        .args(["--no-default-features", "--features", "llvm-22"])
        .run()
}

/// The standard library's source, which targets with no prebuilt library are built from.
pub fn rust_source() -> Result<PathBuf> {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    let source = Path::new(sysroot.trim()).join("lib/rustlib/src/rust");
    if !source.join("library").exists() {
        Command::new("rustup")
            .args(["component", "add", "rust-src"])
            .run()?;
    }
    Ok(source)
}
