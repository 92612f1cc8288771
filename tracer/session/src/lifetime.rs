//! Decides when a run ends: by its command, its targets, a signal or the timeout.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::{
    runtime::{Builder, Handle},
    select,
    sync::{mpsc, watch},
    time::sleep,
};

use super::{
    scope::RunScope,
    supervisor::{CommandStatus, RunStatus, Supervisor, SupervisorOrder},
};
use rtrace_kernel::{
    launch::{Ending, HeldCommand},
    pidfd::Pidfd,
    threads,
};
use rtrace_model::Controls;

/// After a signal has ended the command, how long its remaining processes are still traced.
const FAMILY_GRACE: Duration = Duration::from_millis(200);
/// How long a command is still traced once the terminal is gone.
const HANGUP_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Lifetime {
    /// The supervisor's tokio runtime. Any thread may block on it.
    pub runtime: Handle,
    orders: mpsc::UnboundedSender<SupervisorOrder>,
    status: watch::Sender<RunStatus>,
    timeout: Option<Duration>,
    command_is_target: bool,
}

impl Lifetime {
    /// Starts the supervisor thread. From then on, rtrace catches the signals that would end it.
    pub fn new(scope: &RunScope, controls: Controls) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (status, (orders, ordered)) = (watch::Sender::default(), mpsc::unbounded_channel());
        let supervisor = {
            let _inside = runtime.enter();
            Supervisor::new(scope, controls, status.clone()).context("cannot catch signals")?
        };
        let handle = runtime.handle().clone();
        threads::named("session")
            .spawn(move || runtime.block_on(supervisor.run(ordered)))
            .context(threads::CANNOT_START)?;
        Ok(Self {
            runtime: handle,
            orders,
            status,
            timeout: scope.timeout,
            command_is_target: scope.targets.is_command(),
        })
    }

    pub fn status(&self) -> RunStatus {
        *self.status.borrow()
    }

    /// Starts the command and the timeout. A command whose exec fails counts as having run and
    /// exited.
    pub fn start(&self, command: Option<HeldCommand>) -> Result<()> {
        let hand_over = |command: Option<_>| {
            self.status.send_modify(|status| {
                status.is_timed_out = false;
                if command.is_some() {
                    status.command = CommandStatus::Running;
                }
            });
            let timeout = self.timeout;
            self.order(SupervisorOrder::Start { command, timeout });
        };
        match command {
            Some(held) => held.release_after(|child| hand_over(Some(child)))?.1,
            None => {
                hand_over(None);
                Ok(())
            }
        }
    }

    fn order(&self, order: SupervisorOrder) {
        // The supervisor never exits, so sending cannot fail.
        _ = self.orders.send(order);
    }

    pub fn end_command(&self) {
        self.order(SupervisorOrder::EndCommand);
    }

    /// Has `work` done between the timeout and the signal that ends the command. It must not take
    /// long.
    pub fn before_timeout_ends_command(&self, work: impl FnOnce() + Send + 'static) {
        let lifetime = self.clone();
        self.order(SupervisorOrder::AtTimeout(Box::new(move || {
            work();
            lifetime.end_command();
        })));
    }

    pub async fn until(&self, holds: impl Fn(&RunStatus) -> bool) {
        // This fails only once every sender is gone, and we hold one.
        _ = self.status.subscribe().wait_for(holds).await;
    }

    /// Waits until the run should end. If the command is the target, it is traced through its
    /// shutdown, however long that takes.
    pub async fn end(&self, targets_gone: impl Future<Output = Result<()>>) -> Result<()> {
        let is_asked_to_end = |status: &RunStatus| status.signal.is_some() || status.is_timed_out;
        if !self.command_is_target {
            let is_over = |status: &RunStatus| {
                is_asked_to_end(status) || matches!(status.command, CommandStatus::Ended(_))
            };
            return select! {
                biased;
                () = self.until(is_over) => Ok(()),
                // The command only sets the run's duration, so end it once the targets are gone.
                gone = targets_gone => gone.inspect(|()| self.end_command()),
            };
        }
        let hangup = async {
            self.until(|status| status.signal == Some(libc::SIGHUP))
                .await;
            sleep(HANGUP_GRACE).await;
        };
        select! {
            () = self.until(|status| !status.has_running_command()) => {}
            () = hangup => return Ok(()),
        }
        let told = async {
            self.until(is_asked_to_end).await;
            if matches!(self.status().command, CommandStatus::Ended(_)) {
                sleep(FAMILY_GRACE).await;
            }
        };
        select! {
            biased;
            gone = targets_gone => gone,
            () = told => Ok(()),
        }
    }

    /// Waits for the command if it is still running. Returns the status to exit with, and how the
    /// command ended if it did.
    pub fn wait_for_command(&self) -> (u8, Option<Ending>) {
        self.runtime
            .block_on(self.until(|status| !status.has_running_command()));
        match self.status().command {
            CommandStatus::Ended(ending) => (ending.code(), Some(ending)),
            CommandStatus::Abandoned(status) => (status, None),
            CommandStatus::Absent | CommandStatus::Running => (0, None),
        }
    }
}

/// Waits until all `processes` have exited, for a run without an engine that follows tasks. With
/// `is_endless`, new targets can always appear, so this never returns.
pub async fn all_ended(processes: &[Pidfd], is_endless: bool) -> Result<()> {
    if is_endless {
        std::future::pending::<()>().await;
    }
    for process in processes {
        process.ended().await?;
    }
    Ok(())
}
