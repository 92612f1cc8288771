//! Decides when a live trace ends: by a signal, a timer, the command, its targets or its consumer.

use std::{future, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    select,
    signal::unix::{Signal, SignalKind, signal},
    sync::oneshot,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{Settings, drain::Stop, probes::Probes};
use crate::{
    kernel::clock,
    kernel::launch::{Child, Ending},
    model::Requests,
};

const POLL: Duration = Duration::from_millis(50);
/// After Ctrl-C: how long the command has to end in the trace, how long the last scan may take, and
/// how long the backlog is still printed. Together they leave time to end within a second.
const COMMAND_GRACE: Duration = Duration::from_millis(200);
const SCAN_GRACE: Duration = Duration::from_millis(200);
const PRINT_GRACE: Duration = Duration::from_millis(400);
/// When nobody is in a hurry.
const LONG_GRACE: Duration = Duration::from_secs(2);

/// The signals that rtrace handles. They must be caught before the command starts.
pub struct Signals {
    requests: Requests,
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
    dump: Signal,
    reopens: bool,
    /// Started under `nohup`.
    ignores_hangup: bool,
    had_terminal: bool,
}

impl Signals {
    pub fn catch(reopens: bool, requests: Requests) -> Result<Self> {
        let ignores_hangup = crate::kernel::launch::was_ignored(libc::SIGHUP);
        // Past the limit on a file's size, a write should fail and be reported, not kill us.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Self {
            requests,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: signal(SignalKind::hangup())?,
            dump: signal(SignalKind::user_defined2())?,
            reopens,
            ignores_hangup,
            had_terminal: reopens && has_terminal(),
        })
    }

    /// The next signal that asks for the end.
    pub async fn ending(&mut self) -> i32 {
        loop {
            select! {
                _ = self.interrupt.recv() => return libc::SIGINT,
                _ = self.terminate.recv() => return libc::SIGTERM,
                // A trace must not outlive a dropped ssh session unnoticed.
                _ = self.hangup.recv() => match self.reopens && (self.ignores_hangup || self.had_terminal == has_terminal()) {
                    true => self.requests.reopen.make(clock::now()),
                    false if self.ignores_hangup => {}
                    false => return libc::SIGHUP,
                },
                _ = self.dump.recv() => self.requests.dump.make(clock::now()),
            }
        }
    }
}

fn has_terminal() -> bool {
    std::fs::File::open("/dev/tty").is_ok()
}

/// The other threads, as the supervisor sees them. Dropping a sender is its message.
pub struct Threads {
    pub stop_scanner: std::sync::mpsc::Sender<()>,
    pub scanner_done: oneshot::Receiver<Result<()>>,
    pub stop_drain: Stop,
    pub consumer_done: oneshot::Receiver<()>,
}

pub struct Supervisor {
    signals: Signals,
    probes: Arc<Probes>,
    child: Option<Child>,
    ending: Option<Ending>,
    deadline: Option<Instant>,
    /// The command only times the trace.
    has_other_targets: bool,
    is_endless: bool,
}

/// How the trace ended.
pub struct End {
    /// The command's exit status, as a shell gives it; 0 if there is none.
    pub status: u8,
    /// The command, if it runs on since only the consumer has ended.
    pub running: Option<Child>,
}

enum Cause {
    Signal(i32),
    Timeout,
    Over,
    Consumer,
}

impl Supervisor {
    pub fn new(
        signals: Signals,
        probes: Arc<Probes>,
        child: Option<Child>,
        settings: &Settings,
        is_over: bool,
    ) -> Self {
        let timeout = if is_over {
            Some(Duration::ZERO)
        } else {
            settings.timeout
        };
        Self {
            signals,
            probes,
            child,
            ending: None,
            deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            has_other_targets: !settings.targets.is_command(),
            is_endless: settings.targets.is_endless(),
        }
    }

    pub async fn run(mut self, mut threads: Threads) -> Result<End> {
        let cause = self.watch(&mut threads).await?;
        let stopped = Instant::now();
        let is_hurried = matches!(cause, Cause::Signal(libc::SIGINT));
        let grace = |short| if is_hurried { short } else { LONG_GRACE };
        let signal = match cause {
            Cause::Signal(signal) => Some(signal),
            Cause::Timeout => Some(libc::SIGTERM),
            Cause::Over | Cause::Consumer => None,
        };
        if let Some(signal) = signal {
            self.end_command(signal, grace(COMMAND_GRACE)).await?;
        }
        drop(threads.stop_scanner);
        if !threads.scanner_done.is_terminated()
            && let Ok(Ok(scanned)) = timeout(grace(SCAN_GRACE), threads.scanner_done).await
        {
            scanned.context("cannot look for calls in progress")?;
        }
        self.probes.detach();
        drop(threads.stop_drain);
        while !threads.consumer_done.is_terminated() {
            select! {
                _ = &mut threads.consumer_done => {}
                signal = self.signals.ending() => {
                    // SIGTERM waits for the backlog, unless it is the second signal.
                    if signal == libc::SIGINT || matches!(cause, Cause::Signal(_)) {
                        self.signals.requests.hurry.make(clock::now());
                    }
                }
                () = sleep_until(stopped + PRINT_GRACE), if is_hurried && !self.signals.requests.hurry.is_made() => {
                    self.signals.requests.hurry.make(clock::now());
                }
            }
        }
        Ok(match (self.ending, self.child, signal) {
            (Some(ending), ..) => End {
                status: ending.code(),
                running: None,
            },
            (None, Some(_), Some(signal)) => End {
                status: 128 + signal as u8,
                running: None,
            },
            (None, running, _) => End { status: 0, running },
        })
    }

    async fn watch(&mut self, threads: &mut Threads) -> Result<Cause> {
        loop {
            let running = self.child.as_mut().filter(|_| self.ending.is_none());
            let is_over = match (running.is_some(), self.ending.is_some()) {
                (true, _) if !self.has_other_targets => false,
                (_, true) if self.has_other_targets => true,
                _ => !self.is_endless && self.probes.alive()? == 0,
            };
            if is_over {
                // A command that only times the trace has nothing left to time.
                return Ok(if running.is_some() {
                    Cause::Timeout
                } else {
                    Cause::Over
                });
            }
            select! {
                signal = self.signals.ending() => return Ok(Cause::Signal(signal)),
                () = until(self.deadline) => return Ok(Cause::Timeout),
                _ = &mut threads.consumer_done => return Ok(Cause::Consumer),
                ending = ended(running) => self.ending = Some(ending?),
                scanned = &mut threads.scanner_done => {
                    scanned?.context("cannot look for calls in progress")?;
                    return Ok(Cause::Over);
                }
                () = sleep(POLL) => {}
            }
        }
    }

    /// Passes a signal on to the command, and gives it a moment to end.
    async fn end_command(&mut self, signal: i32, grace: Duration) -> Result<()> {
        let Some(child) = self.child.as_mut().filter(|_| self.ending.is_none()) else {
            return Ok(());
        };
        child.pass_on(signal);
        if let Ok(ending) = timeout(grace, child.ended()).await {
            self.ending = Some(ending?);
        }
        Ok(())
    }
}

/// Waits for a command that has outlived its trace, and returns its status.
pub fn wait_untraced(mut command: Child) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let mut signals = Signals::catch(false, Default::default())?;
        select! {
            ending = command.ended() => Ok(ending?.code()),
            signal = signals.ending() => {
                command.pass_on(signal);
                Ok(128 + signal as u8)
            }
        }
    })
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => future::pending().await,
    }
}

async fn ended(child: Option<&mut Child>) -> Result<Ending> {
    match child {
        Some(child) => child.ended().await,
        None => future::pending().await,
    }
}
