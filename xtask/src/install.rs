//! Installs the tools that a task needs, if they are missing. Written for Debian 12.

use crate::shell::{self, Run};
use anyhow::{Context, Result};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The LLVM that links the eBPF object. It must read the bitcode of our version of Rust.
pub const LLVM: &str = "/usr/lib/llvm-22/bin";
const BPF_LINKER: &str = "0.13.0";

/// Whether this machine runs Debian, so that apt can install packages by the names that xtask uses.
pub fn is_debian() -> bool {
    let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    release.lines().any(|line| line == "ID=debian")
        && ["dpkg-query", "apt-get"]
            .into_iter()
            .all(|program| shell::which(program).is_some())
}

/// Installs any of these Debian packages that are missing.
pub fn debian(packages: &[&str]) -> Result<()> {
    let installed = Command::new("dpkg-query")
        .args(["--show", "--showformat=${Package} ${db:Status-Status}\n"])
        .read()
        .with_context(|| {
            format!(
                "this task needs these Debian packages: {}",
                packages.join(" ")
            )
        })?;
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
    // One broken apt source fails the update, but the other sources may have every package needed.
    if let Err(error) = apt().arg("update").run() {
        eprintln!("xtask: {error:#}");
    }
    apt()
        .args(["install", "-y", "--no-install-recommends"])
        .args(missing)
        .run()
}

pub fn has_ebpf_toolchain() -> bool {
    let version = Command::new("bpf-linker").arg("--version").output();
    Path::new(LLVM).join("llvm-objcopy").exists()
        && version.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains(BPF_LINKER))
}

pub fn ebpf_toolchain_advice() -> String {
    format!("install bpf-linker {BPF_LINKER}, and LLVM's tools in {LLVM}")
}

/// Installs bpf-linker and the LLVM tools, if they are missing.
pub fn ebpf_toolchain() -> Result<()> {
    if !Path::new(LLVM).join("llvm-objcopy").exists() {
        debian(&["llvm-22"])?;
    }
    if has_ebpf_toolchain() {
        return Ok(());
    }
    debian(&["g++", "llvm-22-dev", "libpolly-22-dev", "libzstd-dev"])?;
    shell::cargo()
        .env("PATH", format!("{LLVM}:{}", env::var("PATH")?))
        // bpf-linker spends its time inside LLVM, so optimising its own code gains nothing.
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
        .env("CARGO_PROFILE_RELEASE_DEBUG", "false")
        .env("CARGO_PROFILE_RELEASE_LTO", "off")
        .args(["install", "bpf-linker", "--locked", "--version", BPF_LINKER])
        .args(["--no-default-features", "--features", "llvm-22"])
        .run()
}

/// Adds a rustup component, such as `clippy`, unless the path `probe` exists in the sysroot.
/// Returns that path.
pub fn rust_component(component: &str, probe: &str) -> Result<PathBuf> {
    let path = sysroot()?.join(probe);
    if !path.exists() {
        Command::new("rustup")
            .args(["component", "add", component])
            .run()?;
    }
    Ok(path)
}

fn sysroot() -> Result<PathBuf> {
    Ok(Command::new("rustc")
        .args(["--print", "sysroot"])
        .read()?
        .trim()
        .into())
}

/// Installs the standard library's source, and returns its folder. Targets with no prebuilt library
/// need it.
pub fn rust_source() -> Result<PathBuf> {
    let library = "lib/rustlib/src/rust/library";
    rust_component("rust-src", library).or_else(|error| {
        eprintln!("xtask: {error:#}; taking rust-src from conda-forge");
        let version = Command::new("rustc").arg("--version").read()?;
        let version = version
            .split(' ')
            .nth(1)
            .context("rustc gives no version")?;
        Ok(conda_with(&format!("rust-src={version}"), &["--no-deps"])?.join(library))
    })
}

/// Makes `cargo` build the standard library from source.
pub fn build_std(cargo: &mut Command, crates: &str) -> Result<()> {
    let source = rust_source()?;
    if !source.starts_with(sysroot()?) {
        cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
    }
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .arg(format!("-Zbuild-std={crates}"));
    Ok(())
}

/// Installs a conda-forge package, such as `strace=7.2`, in the cache. Returns its `bin` folder.
pub fn conda(package: &str) -> Result<PathBuf> {
    Ok(conda_with(package, &[])?.join("bin"))
}

/// Installs a conda-forge package without its dependencies, and returns its `bin` folder. The
/// package must be able to run on the system's libraries.
pub fn conda_alone(package: &str) -> Result<PathBuf> {
    Ok(conda_with(package, &["--no-deps"])?.join("bin"))
}

pub fn conda_client() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(shell::which)
}

fn conda_with(package: &str, options: &[&str]) -> Result<PathBuf> {
    shell::cached(&package.replace('=', "-"), |prefix| {
        let client = conda_client().with_context(|| {
            format!("{package} comes from conda-forge: install micromamba, mamba or conda first")
        })?;
        Command::new(client)
            .args([
                "create",
                "--quiet",
                "--yes",
                "--override-channels",
                "--channel",
                "conda-forge",
            ])
            .args(options)
            .arg("--prefix")
            .arg(prefix)
            .arg(package)
            .stdout(std::io::stderr())
            .run()
    })
}
