//! A pidfd: a handle on one process, which stays correct even if the pid is reused.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use anyhow::Context;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{PidfdFlags, pidfd_open},
};
use tokio::io::{Interest, unix::AsyncFd};

use super::{family::ProcessSet, processes};
use rtrace_model::{Pid, failure::Failure};

#[derive(Debug)]
pub struct Pidfd(OwnedFd);

impl Pidfd {
    pub fn open(pid: Pid) -> io::Result<Self> {
        let process = rustix::process::Pid::from_raw(pid.0.cast_signed());
        let process = process.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(Self(pidfd_open(process, PidfdFlags::empty())?))
    }

    /// Opens a pidfd for the process of each pid or tid in `ids`. Fails if any of them has exited.
    pub fn of_running(ids: &[Pid]) -> anyhow::Result<Vec<Self>> {
        let hold = |&id: &Pid| {
            let process = Self::open(processes::process_of(id)?)
                .with_context(|| processes::no_such_process(id))?;
            let failure = Failure::new(format!("cannot attach to {id}: it has ended"));
            anyhow::ensure!(
                !process.has_ended(),
                failure.remedy("ps -e, to find a live process")
            );
            Ok(process)
        };
        ids.iter().map(hold).collect()
    }

    /// Opens pidfds for the named processes, as [`Self::of_running`] does, and for their
    /// descendants if those are wanted.
    pub fn of_set(set: &ProcessSet) -> anyhow::Result<Vec<Self>> {
        let mut held = Self::of_running(&set.named)?;
        let descendants = set.descendants(&[]).into_iter();
        held.extend(descendants.filter_map(|pid| Self::open(pid).ok()));
        Ok(held)
    }

    pub fn has_ended(&self) -> bool {
        let mut watched = [PollFd::new(&self.0, PollFlags::IN)];
        poll(&mut watched, Some(&Timespec::default())) == Ok(1)
    }

    /// Waits until the process has ended. It may be cancelled and called again.
    pub async fn ended(&self) -> io::Result<()> {
        // SAFETY: the borrow keeps the descriptor open for as long as it is registered.
        let watched =
            unsafe { AsyncFd::register_with_interest(self.0.as_fd(), Interest::READABLE) }?;
        watched.readable().await.map(drop)
    }
}
