//! Background processes that never outlive the task.

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

/// How long to wait for anything. It is reached only if something is broken.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Process {
    child: Child,
    log: PathBuf,
}

pub fn is_in_guest() -> bool {
    std::env::var_os("RTRACE_TEST_GUEST").is_some()
}

/// The start of a command line whose program gets SIGTERM if xtask is killed. It must be started
/// from the main thread, because the kernel sends the signal when the starting thread ends.
pub fn tied_to_xtask() -> Command {
    // A guest has no such setpriv, and ends with xtask.
    if is_in_guest() {
        return Command::new("env");
    }
    let mut command = Command::new("setpriv");
    command.arg("--pdeathsig=TERM");
    command
}

impl Process {
    /// Starts `command` in a process group of its own, with its output in `log`.
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::create(log)?;
        let command = command.process_group(0).stdin(Stdio::null());
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.with_context(|| format!("cannot start {command:?}"))?;
        Ok(Self {
            child,
            log: log.to_owned(),
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn wait_until(&mut self, what: &str, is_ready: impl Fn(&Self) -> bool) -> Result<()> {
        let start = Instant::now();
        loop {
            if let Some(status) = self.child.try_wait()? {
                bail!("{what}: it ended ({status}): {}", self.output());
            }
            if is_ready(self) {
                return Ok(());
            }
            ensure!(
                start.elapsed() < PATIENCE,
                "{what}: gave up: {}",
                self.output()
            );
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Sends SIGTERM, unless the process has ended.
    pub fn terminate(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
    }

    /// Waits for the process to end, and returns whether it did so within `limit`.
    pub fn ends_within(&mut self, limit: Duration) -> bool {
        let start = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) {
            if start.elapsed() > limit {
                return false;
            }
            thread::sleep(Duration::from_millis(10));
        }
        true
    }
}

impl Drop for Process {
    /// SIGTERM comes first, so that a server ends its own workers.
    fn drop(&mut self) {
        self.terminate();
        if !self.ends_within(Duration::from_secs(10)) {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            _ = self.child.wait();
        }
    }
}

/// The ids of a process's threads. Empty if the process has ended.
pub fn threads(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

pub fn children(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    list.split_whitespace().flat_map(str::parse).collect()
}

/// Each sleeping thread of a process, with how often it has left a CPU.
pub fn sleepers(pid: u32) -> Vec<(u32, u64)> {
    let switches = |tid| {
        let status = fs::read_to_string(format!("/proc/{pid}/task/{tid}/status")).ok()?;
        let counts = status
            .lines()
            .filter_map(|line| line.split_once("ctxt_switches:"));
        let sum = counts
            .flat_map(|(_, count)| count.trim().parse::<u64>())
            .sum();
        status.contains("State:\tS").then_some((tid, sum))
    };
    threads(pid).into_iter().filter_map(switches).collect()
}
