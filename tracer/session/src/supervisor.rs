//! The thread that watches the command, signals and the timeout. It never waits for the output, so
//! it can always end rtrace.
//!
//! - While the command runs, signals from the terminal (Ctrl-C, Ctrl-\) are left to the command.
//! - The first signal sent to rtrace is forwarded, unless the command received it too. rtrace then
//!   waits for the command.
//! - After a second signal, rtrace exits without waiting for the command or for unwritten output.

use std::{future, io::stderr, process, time::Duration};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::{
    select,
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use super::{
    jobs::{self, JobControl},
    scope::RunScope,
    signals::{CaughtSignal, Signals},
};
use rtrace_kernel::{
    clock,
    launch::{Child, Ending, was_ignored},
    terminal, threads,
};
use rtrace_model::{
    Controls,
    failure::{describe, warn},
};

/// A signal this soon after another counts as the same one: `timeout` signals its child, and then
/// its process group.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(50);
/// If the command exits this soon after Ctrl-C or Ctrl-\, that key is taken to have ended the run.
const KEY_EFFECT: Duration = Duration::from_secs(2);
/// How long after a signal rtrace waits for the command before it tells the user so.
const SILENT_WAIT: Duration = Duration::from_secs(5);
/// After the second signal: how long the backlog is still printed, and (`FORCED_EXIT_AFTER`) how
/// long rtrace has to shut down cleanly.
const STOP_PRINTING_AFTER: Duration = Duration::from_millis(400);
const FORCED_EXIT_AFTER: Duration = Duration::from_millis(1500);

/// The state of the run, as the supervisor publishes it.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunStatus {
    /// The latest signal that asked rtrace to end.
    pub signal: Option<i32>,
    /// More than one signal has asked rtrace to end.
    pub has_second_signal: bool,
    pub is_timed_out: bool,
    pub command: CommandStatus,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum CommandStatus {
    #[default]
    Absent,
    Running,
    Ended(Ending),
    /// rtrace has stopped waiting for the command, and exits with this status.
    Abandoned(u8),
}

impl RunStatus {
    pub fn has_running_command(&self) -> bool {
        matches!(self.command, CommandStatus::Running)
    }
}

pub enum SupervisorOrder {
    Start {
        command: Option<Child>,
        timeout: Option<Duration>,
    },
    /// Sends the command SIGTERM.
    EndCommand,
    /// At the timeout, runs this on a thread of its own, and leaves it to end the command.
    AtTimeout(Box<dyn FnOnce() + Send>),
}

pub struct Supervisor {
    signals: Signals,
    status: watch::Sender<RunStatus>,
    controls: Controls,
    /// The command, while it is running.
    command: Option<Child>,
    jobs: JobControl,
    reopens: bool,
    /// rtrace was started with SIGHUP ignored, as under `nohup`.
    ignores_hangup: bool,
    had_terminal: bool,
    last_key: Option<(i32, Instant)>,
    last_end_signal: Option<Instant>,
    /// The signal to forward to the command at `forward_at`. The delay lets a duplicate that was
    /// sent to the process group reach the command first, which cancels the forwarding.
    unforwarded: Option<CaughtSignal>,
    forward_at: Option<Instant>,
    timeout_at: Option<Instant>,
    at_timeout: Option<Box<dyn FnOnce() + Send>>,
    explain_at: Option<Instant>,
    hurry_at: Option<Instant>,
    exit_at: Option<Instant>,
}

impl Supervisor {
    /// Must be called in a tokio runtime.
    pub fn new(
        scope: &RunScope,
        controls: Controls,
        status: watch::Sender<RunStatus>,
    ) -> std::io::Result<Self> {
        let had_terminal = terminal::exists();
        // SIGXFSZ is caught so that a write past `RLIMIT_FSIZE` gives an error instead of killing
        // us.
        let mut caught = vec![
            libc::SIGINT,
            libc::SIGQUIT,
            libc::SIGTERM,
            libc::SIGHUP,
            libc::SIGUSR2,
            libc::SIGXFSZ,
        ];
        if had_terminal
            && scope.launch.is_some()
            && !scope.owns_terminal
            && !was_ignored(libc::SIGTSTP)
        {
            caught.extend(jobs::SIGNALS);
        }
        Ok(Self {
            signals: Signals::catch(&caught)?,
            status,
            controls,
            command: None,
            jobs: JobControl::default(),
            reopens: scope.reopens,
            ignores_hangup: was_ignored(libc::SIGHUP),
            had_terminal,
            last_key: None,
            last_end_signal: None,
            unforwarded: None,
            forward_at: None,
            timeout_at: None,
            at_timeout: None,
            explain_at: None,
            hurry_at: None,
            exit_at: None,
        })
    }

    /// Runs until the process exits, even after the session ends, since signals stay caught.
    pub async fn run(mut self, mut orders: mpsc::UnboundedReceiver<SupervisorOrder>) -> ! {
        loop {
            select! {
                biased;
                Some(order) = orders.recv() => self.handle_order(order),
                signal = self.signals.next() => self.handle_signal(signal),
                ending = ended(&mut self.command) => self.handle_command_exit(ending),
                () = due(&mut self.forward_at) => self.forward(),
                () = due(&mut self.timeout_at) => {
                    self.status.send_modify(|status| status.is_timed_out = true);
                    let work = self.at_timeout.take();
                    if work.is_none_or(|work| threads::named("timeout").spawn(work).is_err()) {
                        self.handle_order(SupervisorOrder::EndCommand);
                    }
                }
                () = due(&mut self.explain_at), if self.command.is_some() => {
                    try_warn("waiting for the command to end; a second signal to rtrace leaves it running");
                }
                () = due(&mut self.hurry_at) => self.controls.hurry.set(clock::now()),
                () = due(&mut self.exit_at) => {
                    try_warn("ended by a second signal, so the output is incomplete");
                    process::exit(128 + self.status.borrow().signal.unwrap_or(libc::SIGTERM));
                }
            }
        }
    }

    fn handle_order(&mut self, order: SupervisorOrder) {
        match order {
            SupervisorOrder::Start { command, timeout } => {
                self.timeout_at = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
                self.command = command;
                if let Some((command, signal)) =
                    self.command.as_ref().zip(self.status.borrow().signal)
                {
                    command.signal(signal);
                }
            }
            SupervisorOrder::AtTimeout(work) => self.at_timeout = Some(work),
            SupervisorOrder::EndCommand => {
                self.controls.told_to_end.set(clock::now());
                self.command
                    .iter()
                    .for_each(|command| command.signal(libc::SIGTERM));
                self.explain_at = self.command.as_ref().map(|_| Instant::now() + SILENT_WAIT);
            }
        }
    }

    fn handle_command_exit(&mut self, ending: anyhow::Result<Ending>) {
        (self.command, self.explain_at) = (None, None);
        let key = self
            .last_key
            .take()
            .filter(|(_, time)| time.elapsed() < KEY_EFFECT);
        self.last_end_signal = self.last_end_signal.or(key.map(|(_, time)| time));
        let ending = ending.inspect_err(|error| try_warn(&describe(error)));
        self.status.send_modify(|status| {
            status.signal = status.signal.or(key.map(|(number, _)| number));
            status.command = ending.map_or(CommandStatus::Abandoned(125), CommandStatus::Ended);
        });
    }

    fn forward(&mut self) {
        if let Some((signal, command)) = self.unforwarded.take().zip(self.command.as_mut())
            && !command.has_had(signal.number, signal.sender)
        {
            command.signal(signal.number);
        }
    }

    fn handle_signal(&mut self, mut signal: CaughtSignal) {
        if let Some(command) = self
            .command
            .as_mut()
            .filter(|_| signal.number != libc::SIGCHLD)
        {
            signal.is_shared = command.has_had(signal.number, signal.sender);
        }
        self.unforwarded
            .take_if(|earlier| signal.is_shared && earlier.number == signal.number);
        match (signal.number, &self.command) {
            (libc::SIGXFSZ, _) => {}
            (libc::SIGUSR2, _) => self.controls.dump.set(clock::now()),
            (libc::SIGTSTP | libc::SIGCHLD, command) => {
                self.jobs.handle_signal(signal, command.as_ref())
            }
            // Reopen only if the terminal was not lost (or under `nohup`): a trace must not keep
            // running unnoticed after an ssh session drops.
            (libc::SIGHUP, _)
                if self.reopens
                    && (self.ignores_hangup || self.had_terminal == terminal::exists()) =>
            {
                self.controls.reopen.set(clock::now());
            }
            (libc::SIGHUP, _) if self.ignores_hangup => {}
            (libc::SIGINT | libc::SIGQUIT, Some(command)) if signal.from_terminal => {
                self.controls.told_to_end.set(clock::now());
                jobs::forward_signal(signal, command);
                self.last_key = Some((signal.number, Instant::now()));
            }
            _ => self.ask_for_the_end(signal),
        }
    }

    fn ask_for_the_end(&mut self, signal: CaughtSignal) {
        let (number, now) = (signal.number, Instant::now());
        let mut left = None;
        self.controls.told_to_end.set(clock::now());
        match self.last_end_signal {
            Some(earlier) if now - earlier < DUPLICATE_WINDOW => return,
            // A closing terminal causes two SIGHUPs: one from the shell, and another when the shell
            // exits.
            Some(_) if number == libc::SIGHUP => return,
            Some(_) => {
                self.forward();
                left = self.command.take();
                if let Some(command) = left.as_ref().filter(|_| !signal.is_shared) {
                    command.signal(number);
                }
                self.hurry_at.get_or_insert(now + STOP_PRINTING_AFTER);
                self.exit_at.get_or_insert(now + FORCED_EXIT_AFTER);
            }
            None => {
                self.unforwarded =
                    Some(signal).filter(|it| self.command.is_some() && !it.is_shared);
                self.forward_at = Some(now + DUPLICATE_WINDOW);
                self.explain_at = Some(now + SILENT_WAIT);
            }
        }
        self.last_end_signal = Some(now);
        self.status.send_modify(|status| {
            status.signal = Some(number);
            status.has_second_signal = self.exit_at.is_some();
            if left.is_some() {
                status.command = CommandStatus::Abandoned(128 + number as u8);
            }
        });
    }
}

/// Prints a warning unless that would block: stderr may be the output that is stuck.
fn try_warn(text: &str) {
    let error = stderr();
    if poll(
        &mut [PollFd::new(&error, PollFlags::OUT)],
        Some(&Timespec::default()),
    ) == Ok(1)
    {
        warn(text);
    }
}

/// Sleeps until `time` and then clears it. Never completes if `time` is `None`.
async fn due(time: &mut Option<Instant>) {
    match *time {
        Some(time) => sleep_until(time).await,
        None => future::pending().await,
    }
    *time = None;
}

async fn ended(command: &mut Option<Child>) -> anyhow::Result<Ending> {
    match command {
        Some(command) => command.ended().await,
        None => future::pending().await,
    }
}
