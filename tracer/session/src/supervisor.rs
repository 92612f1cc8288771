//! The thread that minds the command, the signals and the timeout. It never waits for the output, so
//! it can always end rtrace.
//!
//! - While the command runs, the terminal's keys are the command's.
//! - The first signal meant for rtrace is passed on, unless the command has had it too, and the
//!   command is waited for.
//! - The second leaves the command and whatever is not yet written.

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
    terminal,
};
use rtrace_model::{
    Controls,
    failure::{describe, warn},
};

/// A signal this soon after another is the same request: `timeout` signals its child, then its group.
const ECHO: Duration = Duration::from_millis(50);
/// A command that ends this soon after a key is taken to have ended of it.
const KEY_EFFECT: Duration = Duration::from_secs(2);
/// How long the command may take over a signal before the user is told what rtrace waits for.
const SILENT_WAIT: Duration = Duration::from_secs(5);
/// After the second signal: how long the backlog is still printed, and how long rtrace has to end in
/// good order.
const LAST_PRINTING: Duration = Duration::from_millis(400);
const LAST_CHANCE: Duration = Duration::from_millis(1500);

/// How the run stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunStatus {
    /// The latest that asked for the end.
    pub signal: Option<i32>,
    /// It was not the first.
    pub is_insistent: bool,
    pub is_timed_out: bool,
    pub command: CommandStatus,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum CommandStatus {
    #[default]
    Absent,
    Running,
    Ended(Ending),
    /// It is no longer waited for, and rtrace exits with this status.
    Left(u8),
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
}

pub struct Supervisor {
    signals: Signals,
    status: watch::Sender<RunStatus>,
    controls: Controls,
    /// While it runs.
    command: Option<Child>,
    jobs: JobControl,
    reopens: bool,
    /// Started under `nohup`.
    ignores_hangup: bool,
    had_terminal: bool,
    last_key: Option<(i32, Instant)>,
    last_request: Option<Instant>,
    /// The signal that the command is to get at `forward_at`. Until then its echo may reach the group.
    unforwarded: Option<CaughtSignal>,
    forward_at: Option<Instant>,
    timeout_at: Option<Instant>,
    explain_at: Option<Instant>,
    hurry_at: Option<Instant>,
    exit_at: Option<Instant>,
}

impl Supervisor {
    /// Needs a tokio runtime.
    pub fn new(
        scope: &RunScope,
        controls: Controls,
        status: watch::Sender<RunStatus>,
    ) -> std::io::Result<Self> {
        let had_terminal = terminal::exists();
        // Past the limit on a file's size, a write should fail and be reported, not kill us.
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
            last_request: None,
            unforwarded: None,
            forward_at: None,
            timeout_at: None,
            explain_at: None,
            hurry_at: None,
            exit_at: None,
        })
    }

    /// It outlasts the session, since signals cannot be uncaught.
    pub async fn run(mut self, mut orders: mpsc::UnboundedReceiver<SupervisorOrder>) -> ! {
        loop {
            select! {
                biased;
                Some(order) = orders.recv() => self.obey(order),
                signal = self.signals.next() => self.heed(signal),
                ending = ended(&mut self.command) => self.note(ending),
                () = due(&mut self.forward_at) => self.forward(),
                () = due(&mut self.timeout_at) => {
                    self.status.send_modify(|status| status.is_timed_out = true);
                    self.obey(SupervisorOrder::EndCommand);
                }
                () = due(&mut self.explain_at), if self.command.is_some() => {
                    say("waiting for the command to end; a second signal to rtrace leaves it running");
                }
                () = due(&mut self.hurry_at) => self.controls.hurry.set(clock::now()),
                () = due(&mut self.exit_at) => {
                    say("ended by a second signal, so the output is incomplete");
                    process::exit(128 + self.status.borrow().signal.unwrap_or(libc::SIGTERM));
                }
            }
        }
    }

    fn obey(&mut self, order: SupervisorOrder) {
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
            SupervisorOrder::EndCommand => {
                self.command
                    .iter()
                    .for_each(|command| command.signal(libc::SIGTERM));
                self.explain_at = self.command.as_ref().map(|_| Instant::now() + SILENT_WAIT);
            }
        }
    }

    fn note(&mut self, ending: anyhow::Result<Ending>) {
        (self.command, self.explain_at) = (None, None);
        let key = self
            .last_key
            .take()
            .filter(|(_, time)| time.elapsed() < KEY_EFFECT);
        self.last_request = self.last_request.or(key.map(|(_, time)| time));
        let ending = ending.inspect_err(|error| say(&describe(error)));
        self.status.send_modify(|status| {
            status.signal = status.signal.or(key.map(|(number, _)| number));
            status.command = ending.map_or(CommandStatus::Left(125), CommandStatus::Ended);
        });
    }

    fn forward(&mut self) {
        if let Some((signal, command)) = self.unforwarded.take().zip(self.command.as_mut())
            && !command.has_had(signal.number, signal.sender)
        {
            command.signal(signal.number);
        }
    }

    fn heed(&mut self, mut signal: CaughtSignal) {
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
            (libc::SIGTSTP | libc::SIGCHLD, command) => self.jobs.heed(signal, command.as_ref()),
            // A trace must not outlive a dropped ssh session unnoticed.
            (libc::SIGHUP, _)
                if self.reopens
                    && (self.ignores_hangup || self.had_terminal == terminal::exists()) =>
            {
                self.controls.reopen.set(clock::now());
            }
            (libc::SIGHUP, _) if self.ignores_hangup => {}
            (libc::SIGINT | libc::SIGQUIT, Some(command)) if signal.from_terminal => {
                jobs::pass_on(signal, command);
                self.last_key = Some((signal.number, Instant::now()));
            }
            _ => self.ask_for_the_end(signal),
        }
    }

    fn ask_for_the_end(&mut self, signal: CaughtSignal) {
        let (number, now) = (signal.number, Instant::now());
        let mut left = None;
        match self.last_request {
            Some(earlier) if now - earlier < ECHO => return,
            // A terminal that closes sends one through the shell, and another as the shell exits.
            Some(_) if number == libc::SIGHUP => return,
            Some(_) => {
                self.forward();
                left = self.command.take();
                if let Some(command) = left.as_ref().filter(|_| !signal.is_shared) {
                    command.signal(number);
                }
                self.hurry_at.get_or_insert(now + LAST_PRINTING);
                self.exit_at.get_or_insert(now + LAST_CHANCE);
            }
            None => {
                self.unforwarded =
                    Some(signal).filter(|it| self.command.is_some() && !it.is_shared);
                self.forward_at = Some(now + ECHO);
                self.explain_at = Some(now + SILENT_WAIT);
            }
        }
        self.last_request = Some(now);
        self.status.send_modify(|status| {
            status.signal = Some(number);
            status.is_insistent = self.exit_at.is_some();
            if left.is_some() {
                status.command = CommandStatus::Left(128 + number as u8);
            }
        });
    }
}

/// Warns, unless that would wait: stderr may be the output that is stuck.
fn say(text: &str) {
    let error = stderr();
    if poll(
        &mut [PollFd::new(&error, PollFlags::OUT)],
        Some(&Timespec::default()),
    ) == Ok(1)
    {
        warn(text);
    }
}

/// Waits for a time, if there is one, and then forgets it.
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
