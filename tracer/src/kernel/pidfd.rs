//! A hold on one process, which a later one with the same id cannot be mistaken for.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use rustix::process::{PidfdFlags, pidfd_open};
use tokio::io::{Interest, unix::AsyncFd};

use crate::model::Pid;

#[derive(Debug)]
pub struct Pidfd(OwnedFd);

impl Pidfd {
    pub fn open(pid: Pid) -> io::Result<Self> {
        let process = rustix::process::Pid::from_raw(pid.0.cast_signed());
        let process = process.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(Self(pidfd_open(process, PidfdFlags::empty())?))
    }

    /// Waits until the process has ended. It may be cancelled and called again.
    pub async fn ended(&self) -> io::Result<()> {
        // SAFETY: the borrow keeps the descriptor open for as long as it is registered.
        let watched =
            unsafe { AsyncFd::register_with_interest(self.0.as_fd(), Interest::READABLE) }?;
        watched.readable().await.map(drop)
    }
}
