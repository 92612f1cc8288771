//! Running other programs, and the folders that they run in.

use anyhow::{Context, Result, ensure};
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

/// The root folder of the checkout.
pub fn root() -> PathBuf {
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let mut root = PathBuf::from(xtask);
    root.pop();
    root
}

/// Cargo's target folder.
pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub fn home() -> PathBuf {
    env::home_dir().unwrap_or_else(root)
}

/// The path of `name` in the user's cache, which all checkouts share. Calls `make` to create that
/// path, unless an earlier call succeeded in doing so.
pub fn cached(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map_or(home().join(".cache"), PathBuf::from);
    let cache = cache.join("rtrace-xtask");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {cache:?}"))?;
    let lock = fs::File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    let (path, done) = (cache.join(name), cache.join(format!("{name}.done")));
    if !(path.exists() && done.exists()) {
        let _ = fs::remove_file(&done);
        let _ = fs::remove_dir_all(&path);
        eprintln!("xtask: fetching {name}");
        make(&path)?;
        fs::write(done, "")?;
    }
    Ok(path)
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
    let mut path = std::ffi::OsString::from("PATH=");
    path.push(env::var_os("PATH").unwrap_or_default());
    path.push(":/usr/sbin:/sbin");
    sudo.args(["-E", "env"]).arg(path).arg(program);
    sudo
}

/// Finds `program` as a shell would.
pub fn which(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path)
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())
}

/// The entries of `folder`, in order of name.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = fs::read_dir(folder).with_context(|| format!("cannot list {folder:?}"))?;
    let mut paths = listing
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// Runs a command that must succeed.
pub trait Run {
    fn run(&mut self) -> Result<()>;
    /// Runs the command, and returns its standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self
            .status()
            .with_context(|| format!("cannot run `{}`", line(self)))?;
        ensure!(status.success(), "`{}` failed ({status})", line(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot run `{}`", line(self)))?;
        ensure!(
            output.status.success(),
            "`{}` failed ({})",
            line(self),
            output.status
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

fn line(command: &Command) -> String {
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    words
        .map(OsStr::to_string_lossy)
        .collect::<Vec<_>>()
        .join(" ")
}
