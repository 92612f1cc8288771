//! What is known of a TLS library's object for a connection, and of the threads that call it.

use std::collections::VecDeque;

use super::outgoing::Outgoing;
use rtrace_model::{Nanos, Pid, Tid};

/// How many connections or sessions a thread can have that are waiting to be matched.
const MOST_UNMATCHED: usize = 64;

/// A session's process, and its address there.
pub type SessionKey = (Pid, u64);

#[derive(Default)]
pub struct Session {
    /// The inode of its connection.
    pub inode: Option<u64>,
    /// Records were lost since `inode` was set, so another session may have this address by now.
    pub is_in_doubt: bool,
    /// The connection that the thread had just read when it tried to read this session.
    pub likely_inode: Option<u64>,
    /// A write's ciphertext leaves before the library's call returns.
    pub writes_at_once: bool,
    pub has_plaintext: bool,
    /// When plaintext last went by while the connection was not known.
    pub missed_at: Option<Nanos>,
    pub outgoing: Outgoing,
    /// When the oldest write in `outgoing` began, and its length.
    pub oldest_write: (Nanos, u64),
    /// The write in progress.
    pub write: Option<LibraryCall>,
    pub last_read: LibraryCall,
}

#[derive(Clone, Copy, Default)]
pub struct LibraryCall {
    pub tid: Tid,
    pub entered: Nanos,
    pub total: u64,
}

#[derive(Default)]
pub struct CallingThread {
    /// The TLS connection that the thread last read, and when that syscall began.
    pub last_read: Option<(u64, Nanos)>,
    /// How many times it has read a TLS connection since it last called a library's read.
    pub socket_reads: u32,
    /// The connections with no session that it has read.
    pub read_inodes: VecDeque<u64>,
    /// The sessions with no connection that it has written.
    pub written_sessions: VecDeque<SessionKey>,
    /// The session whose write it is in, if the library is written in C.
    pub writing: Option<SessionKey>,
    /// When it last wrote data that no session was found for.
    pub unmatched_write: Nanos,
}

impl Session {
    /// Whether the session's connection has yet to be found, or confirmed.
    pub fn is_unsure(&self) -> bool {
        self.inode.is_none() || self.is_in_doubt
    }
}

impl LibraryCall {
    /// Whether two calls that overlap are one. Some libraries' `SSL_read_ex` calls `SSL_read`.
    pub fn repeats(&self, other: &Self) -> bool {
        (self.tid, self.total) == (other.tid, other.total) && self.entered != other.entered
    }
}

/// Adds to a list of the latest few, unless it is there.
pub fn remember<T: PartialEq>(list: &mut VecDeque<T>, item: T) {
    if !list.contains(&item) {
        if list.len() == MOST_UNMATCHED {
            list.pop_front();
        }
        list.push_back(item);
    }
}
