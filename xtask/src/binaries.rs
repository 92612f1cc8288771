//! Builds rtrace, its end-to-end tests and the programs that they trace.

#[path = "../../tests/e2e/harness/compile.rs"]
mod compile;

use crate::install;
use crate::shell::{self, Run};
use crate::test_tools;
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

/// The cargo profile that tests are built with, for both the host and the guests.
pub const PROFILE: &str = "checked";

const ARM64_GCC: &str = "aarch64-linux-gnu-gcc-12";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Arch {
    #[value(name = "x86-64")]
    X86_64,
    Arm64,
}

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else {
        Self::X86_64
    };

    pub fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.name())
    }

    pub fn debian(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// The architecture's name in Rust, QEMU and `uname`.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }
}

/// Builds rtrace with the release profile, and returns the binary's path.
pub fn release() -> Result<PathBuf> {
    Ok(xtask_entry::build("release")?)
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

/// The paths of the binaries that the end-to-end tests need.
pub struct Suite {
    pub rtrace: PathBuf,
    pub tests: PathBuf,
    pub programs: PathBuf,
}

fn suite_build(arch: Arch) -> Result<Command> {
    let mut cargo = shell::cargo();
    cargo.args(["test", "--no-run", "--test", "e2e", "--profile", PROFILE]);
    if arch != Arch::HOST {
        for_target(&mut cargo, arch, "std")?;
        // cargo locks its target folder, so this build needs its own to run in parallel with
        // others.
        cargo.env("CARGO_TARGET_DIR", shell::target().join("cross"));
    }
    Ok(cargo)
}

/// A background build at idle priority. Dropping this value kills the build.
pub struct IdleBuild(Child);

impl IdleBuild {
    /// Starts the build that [`suite`] will need. Errors are not shown, because [`suite`] will
    /// report them.
    pub fn of_suite(arch: Arch) -> Result<Self> {
        let cargo = suite_build(arch)?;
        let mut idle = Command::new("chrt");
        idle.args(["--idle", "0"])
            .arg(cargo.get_program())
            .args(cargo.get_args())
            .current_dir(shell::root())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        for (name, value) in cargo.get_envs() {
            match value {
                Some(value) => idle.env(name, value),
                None => idle.env_remove(name),
            };
        }
        Ok(Self(idle.spawn().context("cannot run chrt")?))
    }

    pub fn wait(mut self) -> Result<()> {
        Ok(self.0.wait().map(drop)?)
    }
}

impl Drop for IdleBuild {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub fn suite(arch: Arch) -> Result<Suite> {
    let mut cargo = suite_build(arch)?;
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

/// Makes `cargo` build for `arch`. If rustup cannot supply that target's standard library, the
/// named `crates` of the library are built from source.
pub fn for_target(cargo: &mut Command, arch: Arch, crates: &str) -> Result<()> {
    let target = arch.target();
    cargo.args(["--target", &target]);
    if arch == Arch::HOST {
        return Ok(());
    }
    ensure!(
        arch == Arch::Arm64,
        "building for x86-64 needs an x86-64 host"
    );
    install::debian(&["gcc-12-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    cargo
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", ARM64_GCC)
        .env("CC_aarch64_unknown_linux_gnu", ARM64_GCC);
    let library = format!("lib/rustlib/{target}");
    if install::rust_component(&format!("rust-std-{target}"), &library).is_err() {
        install::build_std(cargo, crates)?;
    }
    Ok(())
}

/// The local folders that hold source code, each with the path that replaces it in built files.
/// LLVM copies source lines into BTF only if it can open the file, and verifier logs quote those
/// lines. So the checkout is replaced by a relative path that still works.
fn local_folders() -> Result<Vec<(PathBuf, &'static str)>> {
    // The registry folders exist, because building xtask created them.
    let cargo_home = env::var_os("CARGO_HOME").map_or(shell::home().join(".cargo"), PathBuf::from);
    let registries = shell::entries(&cargo_home.join("registry/src"))?;
    let mut folders = vec![
        (shell::root(), "."),
        (install::rust_source()?, "rust/library"),
    ];
    folders.extend(registries.into_iter().map(|registry| (registry, "crates")));
    Ok(folders)
}

/// Flags for rustc that keep this machine's paths out of the files that it builds.
pub fn hiding_folders() -> Result<Vec<String>> {
    let flag = |(from, to): (PathBuf, &str)| format!("--remap-path-prefix={}={to}", from.display());
    Ok(local_folders()?.into_iter().map(flag).collect())
}

pub fn check_no_folders(built: &Path) -> Result<()> {
    let bytes = fs::read(built)?;
    let text = String::from_utf8_lossy(&bytes);
    for (folder, _) in local_folders()? {
        // Match only at the start of a path: a checkout in /src must not match `crates/x/src/`.
        let is_whole = |(at, _): (usize, &str)| {
            !text[..at].ends_with(|c: char| c.is_alphanumeric() || c == '.')
        };
        let is_named = text
            .match_indices(&format!("{}/", folder.display()))
            .any(is_whole);
        ensure!(
            !is_named,
            "{built:?} contains a local path, under {folder:?}"
        );
    }
    Ok(())
}

/// Compiles tests/programs. Returns the folder that has the results.
pub fn programs(arch: Arch) -> Result<PathBuf> {
    install::debian(&test_tools::packages())?;
    let compiler = if arch == Arch::HOST { "gcc" } else { ARM64_GCC };
    let folder = shell::target().join("programs").join(arch.name());
    for source in shell::entries(&shell::root().join("tests/programs"))? {
        if source.extension().is_some_and(|extension| extension == "c") {
            compile::program(&source, compiler, arch.name(), &folder)?;
        }
    }
    Ok(folder)
}
