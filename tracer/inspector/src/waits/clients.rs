//! Picks the sockets whose other end is worth looking up in `/proc`.
//!
//! An event loop does not block on the socket of an outgoing request, so no wait shows who serves
//! that request. A client writes to its socket before it reads, and a slow request keeps the socket
//! open. So a descriptor is looked up once, if its first use is a write and it stays open. A later
//! write that gets no quick reply is reported too, since the peer may be worth watching again.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use rtrace_model::{Nanos, Pid, Tid};

/// A descriptor is due when it has stayed open this long after its first write, or has had no reply
/// for this long after a later one.
const DELAY: Nanos = Nanos(20_000_000);
/// With more descriptors than this in one process, its further ones are not looked up.
const MOST_DESCRIPTORS: usize = 1 << 16;
const MOST_PENDING: usize = 1 << 14;

/// `S` is what the caller keeps of a socket.
pub struct ClientDescriptors<S> {
    used: FxHashMap<Pid, FxHashMap<i32, UsedDescriptor>>,
    /// The writes that may become due, oldest first.
    pending: VecDeque<(Nanos, Pid, ClientWrite<S>)>,
}

struct UsedDescriptor {
    first_used: Nanos,
    is_client: bool,
    /// The time of the first write since data was last read.
    asked: Option<Nanos>,
}

pub struct ClientWrite<S> {
    pub tid: Tid,
    pub fd: i32,
    /// `Some` for the descriptor's first write.
    pub socket: Option<S>,
}

impl<S> ClientDescriptors<S> {
    pub fn new() -> Self {
        Self {
            used: FxHashMap::default(),
            pending: VecDeque::new(),
        }
    }

    /// Call this for every finished syscall. `fd` is its first argument, which `socket` describes.
    #[inline]
    pub fn observe(
        &mut self,
        time: Nanos,
        (pid, tid): (Pid, Tid),
        (call, fd, result): (&str, i32, i64),
        socket: impl FnOnce() -> S,
    ) {
        let is_write = match call.as_bytes() {
            b"write" | b"writev" | b"sendto" | b"sendmsg" | b"sendmmsg" => true,
            // A pool may read from an idle connection, to check that it is still open.
            b"read" | b"readv" | b"recvfrom" | b"recvmsg" if result > 0 => false,
            b"close" => {
                self.used.entry(pid).and_modify(|it| _ = it.remove(&fd));
                return;
            }
            _ => return,
        };
        let used = self.used.entry(pid).or_default();
        if used.len() == MOST_DESCRIPTORS && !used.contains_key(&fd) {
            return;
        }
        let descriptor = used.entry(fd).or_insert(UsedDescriptor {
            first_used: time,
            is_client: is_write,
            asked: None,
        });
        if !is_write {
            descriptor.asked = None;
        } else if descriptor.is_client && descriptor.asked.is_none() {
            descriptor.asked = Some(time);
            let socket = (descriptor.first_used == time).then(socket);
            // Later writes leave room for first ones.
            if self.pending.len() < MOST_PENDING / if socket.is_some() { 1 } else { 2 } {
                self.pending
                    .push_back((time, pid, ClientWrite { tid, fd, socket }));
            }
        }
    }

    /// Call this when a process exits or executes a program.
    pub fn forget(&mut self, pid: Pid) {
        self.used.remove(&pid);
    }

    /// The next write that is due by `now`, and its process.
    #[inline]
    pub fn next_due(&mut self, now: Nanos) -> Option<(Pid, ClientWrite<S>)> {
        loop {
            let (time, pid, write) = self.pending.pop_front_if(|it| it.0 + DELAY <= now)?;
            let descriptor = self.used.get(&pid).and_then(|it| it.get(&write.fd));
            if descriptor.is_some_and(|it| it.first_used == time || it.asked == Some(time)) {
                return Some((pid, write));
            }
        }
    }
}
