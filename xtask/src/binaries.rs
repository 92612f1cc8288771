//! Builds rtrace, its end-to-end tests and the programs that they trace.

#[path = "../../tests/e2e/harness/compile.rs"]
mod compile;

use crate::install;
use crate::shell::{self, Run};
use anyhow::{Context, Result};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The profile that tests are built in, for the host and the guests alike.
pub const PROFILE: &str = "checked";

const ARM64: &str = "aarch64-unknown-linux-gnu";
const ARM64_GCC: &str = "aarch64-linux-gnu-gcc-12";

#[derive(Clone, Copy, PartialEq)]
pub enum Arch {
    X86_64,
    Arm64,
}

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else {
        Self::X86_64
    };

    /// Its name to Rust, QEMU and `uname`.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }
}

/// The rtrace that users get.
pub fn release() -> Result<PathBuf> {
    shell::cargo()
        .args(["build", "--release", "--bin", "rtrace"])
        .run()?;
    Ok(shell::target().join("release/rtrace"))
}

/// The binary that the user named, or else [`release`].
pub fn chosen_or_release(chosen: Option<&Path>) -> Result<PathBuf> {
    match chosen {
        Some(path) => path
            .canonicalize()
            .with_context(|| format!("cannot find {path:?}")),
        None => release(),
    }
}

/// All that the end-to-end tests need.
pub struct Suite {
    pub rtrace: PathBuf,
    pub tests: PathBuf,
    pub programs: PathBuf,
}

pub fn suite(arch: Arch) -> Result<Suite> {
    let mut cargo = shell::cargo();
    cargo.args(["test", "--no-run", "--test", "e2e", "--profile", PROFILE]);
    if arch != Arch::HOST {
        anyhow::ensure!(arch == Arch::Arm64, "x86-64 guests need an x86-64 host");
        cross_to_arm64(&mut cargo)?;
    }
    let messages = cargo
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    let executable = |name: &str| {
        let messages = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        messages
            .filter(|message| message["target"]["name"] == name)
            .find_map(|message| message["executable"].as_str().map(PathBuf::from))
            .with_context(|| format!("cargo did not build {name}"))
    };
    Ok(Suite {
        rtrace: executable("rtrace")?,
        tests: executable("e2e")?,
        programs: programs(arch)?,
    })
}

fn cross_to_arm64(cargo: &mut Command) -> Result<()> {
    install::debian(&["gcc-12-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    cargo
        .args(["--target", ARM64])
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", ARM64_GCC)
        .env("CC_aarch64_unknown_linux_gnu", ARM64_GCC);
    let library = format!("lib/rustlib/{ARM64}");
    if install::rust_component(&format!("rust-std-{ARM64}"), &library).is_err() {
        install::build_std(cargo, "std")?;
    }
    Ok(())
}

/// Compiles tests/programs. Returns the folder that has the results.
pub fn programs(arch: Arch) -> Result<PathBuf> {
    install::debian(install::FOR_TESTS)?;
    let compiler = if arch == Arch::HOST { "gcc" } else { ARM64_GCC };
    let folder = shell::target().join("programs").join(arch.name());
    for source in shell::entries(&shell::root().join("tests/programs"))? {
        if source.extension().is_some_and(|extension| extension == "c") {
            compile::program(&source, compiler, arch.name(), &folder)?;
        }
    }
    Ok(folder)
}
