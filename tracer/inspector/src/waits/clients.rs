//! Picks the descriptors whose other end is worth looking up in `/proc`.
//!
//! An event loop does not block on the socket of an outgoing request, so no wait shows who serves
//! that request. A client writes to its socket before it reads, and a slow request keeps the socket
//! open. So a descriptor is looked up once, if its first use is a write and it stays open.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use rtrace_model::{Nanos, Pid, Tid};

/// A descriptor is looked up when it has stayed open this long after its first write.
const DELAY: Nanos = Nanos(20_000_000);
/// With more descriptors than this in one process, its further ones are not looked up.
const MOST_DESCRIPTORS: usize = 1 << 16;
const MOST_PENDING: usize = 1 << 14;

#[derive(Default)]
pub struct ClientDescriptors {
    /// When each open descriptor was first used.
    used: FxHashMap<Pid, FxHashMap<i32, Nanos>>,
    /// The descriptors that were first used for a write, oldest first.
    pending: VecDeque<(Nanos, Pid, Tid, i32)>,
}

impl ClientDescriptors {
    /// Call this for every finished syscall. `fd` is its first argument.
    #[inline]
    pub fn observe(&mut self, time: Nanos, pid: Pid, tid: Tid, call: &str, fd: i32) {
        let is_write = match call.as_bytes() {
            b"write" | b"writev" | b"sendto" | b"sendmsg" | b"sendmmsg" => true,
            b"read" | b"readv" | b"recvfrom" | b"recvmsg" => false,
            b"close" => {
                self.used.entry(pid).and_modify(|it| _ = it.remove(&fd));
                return;
            }
            _ => return,
        };
        let used = self.used.entry(pid).or_default();
        if used.len() < MOST_DESCRIPTORS && !used.contains_key(&fd) {
            used.insert(fd, time);
            if is_write && self.pending.len() < MOST_PENDING {
                self.pending.push_back((time, pid, tid, fd));
            }
        }
    }

    /// Call this when a process exits or executes a program.
    pub fn forget(&mut self, pid: Pid) {
        self.used.remove(&pid);
    }

    /// The next descriptor that should be looked up by `now`, with a thread that has it.
    #[inline]
    pub fn next_due(&mut self, now: Nanos) -> Option<(Tid, i32)> {
        loop {
            let (time, pid, tid, fd) = self.pending.pop_front_if(|it| it.0 + DELAY <= now)?;
            if self.used.get(&pid).and_then(|it| it.get(&fd)) == Some(&time) {
                return Some((tid, fd));
            }
        }
    }
}
