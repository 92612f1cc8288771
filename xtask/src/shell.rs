//! Running other programs, and the folders that they run in.

use anyhow::{Context, Result, ensure};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

pub use xtask_entry::{as_root, cargo, is_root, root, target};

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
