//! A thread of this machine, whose process may still be there to be read.

use std::io;

use rtrace_kernel::memory;
use rtrace_model::{Nanos, Pid, Tid};

#[derive(Clone, Copy)]
pub struct LiveThread {
    pub pid: Pid,
    pub tid: Tid,
    /// When its snapshot was taken. Its memory is read some milliseconds later, or more.
    pub time: Nanos,
}

impl LiveThread {
    /// As much as can be read of `len` bytes.
    pub fn read(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        self.try_read(address, len).ok()
    }

    pub fn try_read(&self, address: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        // Either may have ended before the other.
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
