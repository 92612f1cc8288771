//! Background programs, which are killed when the task ends.

use crate::shell::Run;
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(600);

pub struct Daemon(Child);

impl Daemon {
    /// Starts `command` in the background, with its output appended to `log`.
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

    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.0.try_wait()?)
    }

    /// Sends the program SIGTERM, as a service manager would, and waits for it to exit.
    pub fn stop(&mut self) -> Result<()> {
        Command::new("sh")
            .arg("-c")
            .arg(format!("kill {}", self.0.id()))
            .run()?;
        wait("a server to stop", || Ok(self.exit_status()?.is_some()))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn wait(what: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        ensure!(start.elapsed() < TIMEOUT, "gave up waiting for {what}");
        thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}
