//! A thread of this machine, whose process may still be there to be read.

use crate::{
    kernel::memory,
    model::{Nanos, Pid, Tid},
};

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
        let mut bytes = vec![0; len];
        // Either may have ended before the other.
        let mut readers = [self.tid, Tid(self.pid.0)].into_iter();
        let len = readers.find_map(|tid| memory::read(tid, address, &mut bytes).ok())?;
        bytes.truncate(len);
        Some(bytes)
    }
}
