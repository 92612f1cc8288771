//! A running command, and how it ended.

use std::{
    io, mem,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering},
    },
};

use anyhow::{Context, Result};
use rustix::process::{
    Signal, WaitId, WaitIdOptions, getpgid, getpgrp, getpid, kill_process, kill_process_group,
    waitid,
};
use tokio::sync::oneshot;

use super::witness::GroupWitness;
use crate::pidfd::Pidfd;
use rtrace_model::{Nanos, Pid};

/// The process that rtrace forked for the command. Dropping this leaves the command running.
#[derive(Debug)]
pub struct Child {
    pid: Pid,
    pidfd: Pidfd,
    ending: Option<Ending>,
    /// Set while ptrace is attached. The tracer thread then receives the command's stops and exit,
    /// and forwards them here.
    from_tracer: Option<TracerUpdates>,
    witness: Option<GroupWitness>,
}

#[derive(Debug)]
struct TracerUpdates {
    ending: oneshot::Receiver<Ending>,
    stopped_by: Arc<AtomicI32>,
}

/// The ptrace tracer's handle for reporting the command's stops and exit. If it is dropped, the
/// [`Child`] waits for the command itself again.
pub struct TracedCommand {
    pub pid: Pid,
    ending: oneshot::Sender<Ending>,
    stopped_by: Arc<AtomicI32>,
}

impl TracedCommand {
    /// Reports the signal that has stopped the command, or 0 when it is running again.
    pub fn is_stopped_by(&self, signal: i32) {
        if self.stopped_by.swap(signal, Ordering::Relaxed) != signal {
            // Wake our job control with SIGCHLD, as the kernel would for an untraced child.
            _ = kill_process(getpid(), Signal::CHILD);
        }
    }

    pub fn has_ended(self, status: i32) {
        // Resource usage is left empty: only `rtrace stat` needs it, and collecting it would slow
        // every ptrace stop.
        _ = self.ending.send(Ending {
            status: ExitStatus::from_raw(status),
            usage: Usage::default(),
        });
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub status: ExitStatus,
    pub usage: Usage,
}

/// The resources used by a process and by the children that it waited for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub user: Nanos,
    pub system: Nanos,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub context_switches: u64,
}

impl Child {
    pub(super) fn adopt(pid: Pid) -> io::Result<Self> {
        Ok(Self {
            pid,
            pidfd: Pidfd::open(pid)?,
            ending: None,
            from_tracer: None,
            witness: None,
        })
    }

    pub(super) fn hand_to_tracer(&mut self) -> TracedCommand {
        let ((ending, received), stopped_by) = (oneshot::channel(), Arc::default());
        self.from_tracer = Some(TracerUpdates {
            ending: received,
            stopped_by: Arc::clone(&stopped_by),
        });
        TracedCommand {
            pid: self.pid,
            ending,
            stopped_by,
        }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Sends a signal to the command, unless it has exited.
    pub fn signal(&self, signal: i32) {
        if self.ending.is_none() && !self.pidfd.has_ended() {
            // SAFETY: the call takes no pointers. The child is not reaped yet, so its pid cannot
            // have been reused.
            unsafe { libc::kill(self.pid.0.cast_signed(), signal) };
        }
    }

    pub(super) fn watch_group(&mut self) {
        self.witness = GroupWitness::start().ok();
    }

    pub(super) fn witness_pid(&self) -> Option<Pid> {
        Some(Pid(self.witness.as_ref()?.pid()))
    }

    /// Whether a signal that rtrace received from `sender` also reached the command, because it was
    /// sent to their common process group. Call this once for each signal. Returns false if there
    /// is no witness process.
    pub fn has_had(&mut self, signal: i32, sender: i32) -> bool {
        match self
            .witness
            .as_mut()
            .map(|witness| witness.sender_of(signal))
        {
            Some(Ok(seen)) => seen == Some(sender) && self.own_group().is_none(),
            Some(Err(_)) | None => {
                self.witness = None;
                false
            }
        }
    }

    /// Sends a signal to the command's [own group](Self::own_group). If that is group 1, only the
    /// command is signalled, because `kill(-1)` would signal every process.
    pub fn signal_group(&self, group: rustix::process::Pid, signal: Signal) {
        if group.is_init() {
            self.signal(signal.as_raw());
        } else {
            _ = kill_process_group(group, signal);
        }
    }

    /// The command's process group, if it differs from rtrace's.
    pub fn own_group(&self) -> Option<rustix::process::Pid> {
        let group = getpgid(rustix::process::Pid::from_raw(self.pid.0.cast_signed())).ok()?;
        (self.ending.is_none() && group != getpgrp()).then_some(group)
    }

    /// The signal that has stopped the command, if it is stopped.
    pub fn stopped_by(&self) -> Option<i32> {
        if let Some(from_tracer) = &self.from_tracer {
            return Some(from_tracer.stopped_by.load(Ordering::Relaxed))
                .filter(|signal| *signal != 0);
        }
        let process = rustix::process::Pid::from_raw(self.pid.0.cast_signed())?;
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(process), options)
            .ok()??
            .stopping_signal()
    }

    /// Marks the command as running. Call this before sending it SIGCONT: the ptrace tracer sees it
    /// continue only later, and until then [`Self::stopped_by`] would report the old stop again.
    pub fn forget_stop(&self) {
        if let Some(from_tracer) = &self.from_tracer {
            from_tracer.stopped_by.store(0, Ordering::Relaxed);
        }
    }

    /// Blocks until the command ends. Later calls give the same answer.
    pub fn wait(&mut self) -> Result<Ending> {
        if let Some(from_tracer) = self.from_tracer.take() {
            self.ending = from_tracer.ending.blocking_recv().ok();
        }
        if let Some(ending) = self.ending {
            return Ok(ending);
        }
        let mut status = 0;
        // SAFETY: `rusage` has only integer fields, so all zeros is a valid value.
        let mut usage: libc::rusage = unsafe { mem::zeroed() };
        // SAFETY: both pointers are to live locals.
        while unsafe { libc::wait4(self.pid.0.cast_signed(), &mut status, 0, &mut usage) } < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error).context("cannot wait for the command");
            }
        }
        Ok(*self.ending.insert(Ending {
            status: ExitStatus::from_raw(status),
            usage: Usage::from(&usage),
        }))
    }

    /// The async form of [`Self::wait`]. It is safe to cancel and call again.
    pub async fn ended(&mut self) -> Result<Ending> {
        if let Some(from_tracer) = &mut self.from_tracer {
            self.ending = (&mut from_tracer.ending).await.ok();
            self.from_tracer = None;
        }
        self.pidfd.ended().await?;
        self.wait()
    }
}

impl Ending {
    /// The status as a shell reports it: 128+N if signal N killed the command.
    pub fn code(&self) -> u8 {
        let killed = self.status.signal().map(|signal| 128 + signal);
        killed.or(self.status.code()).unwrap_or(0) as u8
    }
}

impl From<&libc::rusage> for Usage {
    fn from(usage: &libc::rusage) -> Self {
        let nanos = |time: libc::timeval| {
            Nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1_000)
        };
        Self {
            user: nanos(usage.ru_utime),
            system: nanos(usage.ru_stime),
            minor_faults: usage.ru_minflt as u64,
            major_faults: usage.ru_majflt as u64,
            context_switches: (usage.ru_nvcsw + usage.ru_nivcsw) as u64,
        }
    }
}
