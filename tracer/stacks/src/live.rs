//! A thread on this machine, whose memory can be read if its process is still running.

use std::io;

use rtrace_kernel::memory;
use rtrace_model::{Nanos, Pid, Tid};

#[derive(Clone, Copy)]
pub struct LiveThread {
    pub pid: Pid,
    pub tid: Tid,
    /// When the thread's snapshot was taken. Its memory is read at least some milliseconds later.
    pub time: Nanos,
}

impl LiveThread {
    /// Reads up to `len` bytes of the process's memory.
    pub fn read(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        self.try_read(address, len).ok()
    }

    pub fn try_read(&self, address: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        // Try the thread, then the main thread: either may have exited before the other.
        let len = match memory::read(self.tid, address, &mut bytes) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {
                memory::read(Tid(self.pid.0), address, &mut bytes)
            }
            read => read,
        };
        bytes.truncate(len?);
        Ok(bytes)
    }
}
