//! Starts a command under a tracer, and waits for it.

use super::setup::Bench;
use super::tracer::Tracer;
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::process::{Child, Stdio};
use std::thread;
use std::time::Duration;

/// A running tracer. Its output and its command's output go to a log file.
pub struct Running {
    child: Child,
    log: String,
    harmless_error: Option<&'static str>,
}

impl Running {
    pub fn start(bench: &Bench, tracer: &Tracer, traced: &[String]) -> Result<Self> {
        let log = bench.file("log");
        let file = File::create(&log)?;
        let mut command = tracer.command(bench, traced);
        command
            .stdin(Stdio::piped())
            .stdout(file.try_clone()?)
            .stderr(file);
        Ok(Self {
            child: command
                .spawn()
                .with_context(|| format!("cannot run {command:?}"))?,
            log,
            harmless_error: tracer.harmless_error,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn wait_until(&mut self, is_ready: impl Fn(&Self) -> bool) -> Result<()> {
        while !is_ready(self) {
            ensure!(
                self.child.try_wait()?.is_none(),
                "the tracer exited before the workload was ready: {}",
                self.output()
            );
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Closes the tracer's stdin, waits for it to exit, and returns its output.
    pub fn finish(mut self) -> Result<String> {
        let status = self.child.wait()?;
        let output = self.output();
        ensure!(
            status.success() || self.harmless_error.is_some_and(|it| output.contains(it)),
            "the tracer or its command failed ({status}): {output}"
        );
        Ok(output)
    }
}
