//! How long to watch, for a command that has no trace to decide that: until the command or the
//! processes end, a signal comes, or the time is up.

use std::{future, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    select,
    time::{Instant, sleep_until, timeout},
};

use super::ebpf::Signals;
use crate::{
    kernel::{
        launch::{Child, Ending, HeldCommand},
        pidfd::Pidfd,
        processes,
    },
    model::Pid,
};

/// How long a command has to end once it is told to.
const GRACE: Duration = Duration::from_secs(2);

pub struct Lifetime {
    signals: Signals,
    /// By their leaders, each once.
    pub pids: Vec<Pid>,
    processes: Vec<Pidfd>,
    command: Option<Child>,
    deadline: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
pub enum End {
    Command(Ending),
    Signal(i32),
    /// The time is up, or the processes are gone.
    Over,
}

impl Lifetime {
    /// Needs a tokio runtime. From here on a signal does not kill rtrace.
    pub fn new(ids: &[Pid]) -> Result<Self> {
        let pids = ids.iter().map(|&id| processes::process_of(id));
        let mut pids = pids.collect::<Result<Vec<_>, _>>()?;
        pids.sort_unstable();
        pids.dedup();
        let hold = |&pid| Pidfd::open(pid).with_context(|| processes::no_such_process(pid));
        Ok(Self {
            signals: Signals::catch(false, Default::default())?,
            processes: pids.iter().map(hold).collect::<Result<_>>()?,
            pids,
            command: None,
            deadline: None,
        })
    }

    /// Starts the command and the clock.
    pub fn start(&mut self, command: Option<HeldCommand>, limit: Option<Duration>) -> Result<()> {
        self.command = command.map(HeldCommand::release).transpose()?;
        self.deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
        Ok(())
    }

    pub fn has_command(&self) -> bool {
        self.command.is_some()
    }

    /// The command, unless it has been seen out.
    pub fn into_command(self) -> Option<Child> {
        self.command
    }

    /// It may be cancelled and called again.
    pub async fn end(&mut self) -> Result<End> {
        let command = async {
            match &mut self.command {
                Some(command) => command.ended().await,
                None => future::pending().await,
            }
        };
        let all_gone = async {
            for process in &self.processes {
                process.ended().await?;
            }
            anyhow::Ok(())
        };
        select! {
            biased;
            signal = self.signals.ending() => Ok(End::Signal(signal)),
            ending = command => ending.map(End::Command),
            gone = all_gone, if !self.processes.is_empty() => gone.map(|()| End::Over),
            () = sleep_until(self.deadline.unwrap_or_else(Instant::now)), if self.deadline.is_some() => Ok(End::Over),
        }
    }

    /// Sees the command out. Returns the status to exit with, and its ending if it has had one.
    pub async fn conclude(&mut self, end: End) -> Result<(u8, Option<Ending>)> {
        let Some(mut command) = self.command.take() else {
            return Ok((0, None));
        };
        let signal = match end {
            End::Command(ending) => return Ok((ending.code(), Some(ending))),
            End::Signal(signal) => signal,
            End::Over => libc::SIGTERM,
        };
        command.pass_on(signal);
        let ending = timeout(GRACE, command.ended()).await.ok().transpose()?;
        Ok((
            ending.map_or(128 + signal as u8, |ending| ending.code()),
            ending,
        ))
    }
}
