//! `cargo xtask run`, and the few functions that it shares with the other tasks.

use std::ffi::{OsStr, OsString};
use std::os::unix::{fs::MetadataExt, process::CommandExt};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

/// Builds rtrace with the cargo `profile`, and returns the binary's path.
pub fn build(profile: &str) -> io::Result<PathBuf> {
    let args = ["build", "--bin", "rtrace", "--profile", profile];
    match cargo().args(args).status() {
        Ok(status) if status.success() => Ok(target().join(profile).join("rtrace")),
        Ok(status) => Err(io::Error::other(format!("cargo build failed ({status})"))),
        Err(error) => Err(io::Error::other(format!("cannot run cargo: {error}"))),
    }
}

/// Builds rtrace with the cargo `profile`, and replaces this process with it, so that rtrace gets
/// the signals and sets the exit status. Returns only on failure.
pub fn build_and_run(profile: &str, args: &[OsString]) -> io::Error {
    let rtrace = match build(profile) {
        Ok(path) => path,
        Err(error) => return error,
    };
    let error = as_root(rtrace).args(args).exec();
    io::Error::other(format!("cannot run rtrace as root: {error}"))
}

/// The profile of `cargo xtask run` without `--release`.
pub const QUICK_PROFILE: &str = "quick";

/// The root folder of the checkout.
pub fn root() -> PathBuf {
    let package = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let mut folder = PathBuf::from(package);
    while !folder.join("Cargo.lock").exists() && folder.pop() {}
    folder
}

/// Cargo's target folder.
pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// A cargo command that runs in the checkout's root, as if the user had typed it there.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(root());
    // `cargo run` set these variables for xtask. If they were passed on, build scripts that watch
    // them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

pub fn is_root() -> bool {
    fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

/// A command that runs `program` as root. It uses sudo, unless this process is already root.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    // sudo would replace the user's PATH with its own.
    let mut path = OsString::from("PATH=");
    path.push(env::var_os("PATH").unwrap_or_default());
    path.push(":/usr/sbin:/sbin");
    sudo.args(["-E", "env"]).arg(path).arg(program);
    sudo
}
