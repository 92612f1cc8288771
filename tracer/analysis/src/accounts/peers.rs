//! Who is at the other end of each socket or pipe.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::generations::Generations;
use rtrace_model::{OpenFile, Task};

const MOST_SOCKETS: usize = 1 << 13;

/// Identifies a connection within the machine. Both of its ends give the same key.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct ConnectionKey(u64);

impl ConnectionKey {
    pub fn at_server(socket: &OpenFile<'_>) -> Self {
        let ends = socket.addresses().map(|it| FxBuildHasher.hash_one(it));
        Self(ends.unwrap_or(socket.stat.inode))
    }

    /// `None` if the file is not a connected socket.
    pub fn at_client(socket: &OpenFile<'_>) -> Option<Self> {
        match socket.addresses() {
            Some((local, remote)) => Some(Self(FxBuildHasher.hash_one((remote, local)))),
            None => Some(Self(socket.socket()?.0.peer_inode)).filter(|it| it.0 != 0),
        }
    }
}

#[derive(Default)]
pub struct Peers {
    /// The traced thread that last read a request from each connection.
    servers: Generations<ConnectionKey, Task, MOST_SOCKETS>,
    by_inode: Generations<u64, KnownEnd, MOST_SOCKETS>,
}

/// What is known about one end of a socket or a pipe.
#[derive(Default)]
struct KnownEnd {
    /// The process that `/proc` showed to have the other end.
    owner: Option<Task>,
    /// The thread that last ended a wait on this end.
    sender: Option<Task>,
    /// This end has connected or written, and has not read since.
    is_awaiting: bool,
}

impl Peers {
    pub fn set_server(&mut self, connection: ConnectionKey, thread: &Task) {
        self.servers.entry(connection).clone_from(thread);
    }

    pub fn set_owner(&mut self, inode: u64, process: Task) {
        self.by_inode.entry(inode).owner = Some(process);
    }

    pub fn set_sender(&mut self, inode: u64, thread: &Task) {
        self.by_inode.entry(inode).sender = Some(thread.clone());
    }

    pub fn set_awaiting(&mut self, inode: u64, is_awaiting: bool) {
        self.by_inode.entry(inode).is_awaiting = is_awaiting;
    }

    /// Whether the program has asked something on this socket, and has read nothing since.
    pub fn is_awaiting(&self, inode: u64) -> bool {
        self.by_inode.get(&inode).is_some_and(|it| it.is_awaiting)
    }

    pub fn is_served_by_traced_thread(&self, connection: ConnectionKey) -> bool {
        self.servers.get(&connection).is_some()
    }

    /// The thread or the process at the other end. The sender names the thread, but counts only if
    /// no better source names another process: TCP's timers send from whichever task is running.
    pub fn of(&self, file: &OpenFile<'_>) -> Option<&Task> {
        let known = self.by_inode.get(&file.stat.inode);
        let server = ConnectionKey::at_client(file).and_then(|it| self.servers.get(&it));
        let owner = server.or_else(|| known?.owner.as_ref());
        let sender = known.and_then(|it| it.sender.as_ref());
        let agrees = |sender: &&Task| owner.is_none_or(|it| it.pid == sender.pid);
        sender.filter(agrees).or(owner)
    }
}

/// Whether the task behind a wake-up is the one that sent something on `file`. A packet on loopback
/// is received in a soft interrupt during its sender's syscall. A pipe or a Unix socket wakes its
/// reader directly.
pub fn is_sender(file: &OpenFile<'_>, is_by_interrupt: bool) -> bool {
    match file.addresses() {
        Some((local, remote)) => {
            let is_local = remote.ip().is_loopback() || remote.ip() == local.ip();
            is_by_interrupt && is_local && remote.port() != 0
        }
        None => {
            let is_unix = file
                .socket()
                .is_some_and(|(it, _)| i32::from(it.family) == libc::AF_UNIX);
            !is_by_interrupt && (file.is_pipe() || is_unix)
        }
    }
}
