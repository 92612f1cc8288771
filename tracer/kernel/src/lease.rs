//! A read lease, which makes anyone who opens a file for writing wait until it is given up.

use std::{fs::File, os::fd::AsRawFd, sync::Arc};

/// The `fcntl` command that chooses the signal for a broken lease. The libc crate lacks it.
const F_SETSIG: i32 = 10;

/// Dropping the lease lets a waiting writer go on.
pub struct Lease(Arc<File>);

fn control(file: &File, command: i32, argument: i32) -> i32 {
    // SAFETY: the commands that this file uses take an integer, and no pointer.
    unsafe { libc::fcntl(file.as_raw_fd(), command, argument) }
}

impl Lease {
    /// `None` if the file is open for writing, if its file system has no leases, or if it is
    /// another user's and `CAP_LEASE` is missing.
    pub fn take(file: Arc<File>) -> Option<Self> {
        // The kernel signals the holder when a writer comes. The default, SIGIO, would end rtrace.
        (control(&file, F_SETSIG, libc::SIGURG) == 0).then_some(())?;
        (control(&file, libc::F_SETLEASE, libc::F_RDLCK) == 0).then_some(())?;
        control(&file, libc::F_SETOWN, 0);
        Some(Self(file))
    }

    pub fn has_waiting_writer(&self) -> bool {
        control(&self.0, libc::F_GETLEASE, 0) != libc::F_RDLCK
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        control(&self.0, libc::F_SETLEASE, libc::F_UNLCK);
    }
}
