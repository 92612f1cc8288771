//! Programs that run beside the task, and do not outlive it.

use crate::shell::Run;
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(600);

pub struct Daemon(Child);

impl Daemon {
    /// What it prints is added to `log`.
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        let child = command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn();
        child
            .map(Self)
            .with_context(|| format!("cannot start {:?}", command.get_program()))
    }

    pub fn ending(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.0.try_wait()?)
    }

    /// Asks it to end, as a service manager would, and waits until it has.
    pub fn stop(&mut self) -> Result<()> {
        Command::new("sh")
            .arg("-c")
            .arg(format!("kill {}", self.0.id()))
            .run()?;
        wait("a server to stop", || Ok(self.ending()?.is_some()))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn wait(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_so()? {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}
