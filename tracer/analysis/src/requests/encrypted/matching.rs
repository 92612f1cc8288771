//! Finds the connection that a TLS library's session belongs to. The evidence is, in this order:
//!
//! - The socket that the probe found in a Go connection.
//! - The socket that the thread used during the library's call.
//! - For a library that works on memory: a record of exactly the plaintext's length, on a connection
//!   that the same thread has just read or writes next. It must be the only one that fits.

use std::mem;

use super::{
    TlsConnections,
    records::{can_carry, each_record},
    session::SessionKey,
};
use crate::requests::protocols::{Input, IoCall};
use rtrace_model::{Fd, Nanos, Pid, Plaintext, Tid, TlsSocket};

impl TlsConnections {
    /// Looks for the connection of a session whose read has just returned.
    pub(super) fn match_read(&mut self, key: SessionKey, tid: Tid, read: &Plaintext<'_>) {
        let thread = self.threads.entry(tid).or_default();
        let (last_read, is_next) = (thread.last_read, mem::take(&mut thread.socket_reads) == 1);
        let certain = match (read.socket, last_read) {
            (TlsSocket::Known(fd), _) => self.by_descriptor.get(&(key.0, fd)).copied(),
            (TlsSocket::UsedInCall, Some((inode, began))) if began >= read.entered => Some(inode),
            _ => None,
        };
        if let Some(inode) = certain {
            return self.bind(key, inode, tid);
        }
        let Some(session) = self.sessions.get_mut(&key).filter(|it| it.is_unsure()) else {
            return;
        };
        let just_read = last_read.filter(|_| is_next).map(|(inode, _)| inode);
        if just_read.is_some() && just_read == session.inode {
            session.is_in_doubt = false;
            return;
        }
        if let Some(inode) = just_read.filter(|_| read.socket == TlsSocket::UsedInCall)
            && let Some(connection) = self.connections.get_mut(&inode)
            && connection.session.is_none()
        {
            (session.likely_inode, connection.likely_session) = (Some(inode), Some(key));
        }
        if read.total == 0 || matches!(read.socket, TlsSocket::Known(_)) {
            return;
        }
        let unread = |inode: &u64| {
            let connection = self.connections.get(inode);
            let unmatched = connection.filter(|it| it.session.is_none());
            unmatched.map_or(&[][..], |it| &it.unread)
        };
        thread.read_inodes.retain(|it| !unread(it).is_empty());
        let fits = |inode: &&u64| unread(inode).iter().any(|it| can_carry(*it, read.total));
        let mut fitting = thread.read_inodes.iter().filter(fits);
        if let (Some(&inode), None) = (fitting.next(), fitting.next()) {
            self.bind(key, inode, tid);
        }
    }

    /// Looks for the session of a connection that has none, and has just been written.
    pub(super) fn match_write(
        &mut self,
        inode: u64,
        (pid, fd): (Pid, Fd),
        at: IoCall,
        inputs: &[Input<'_>],
    ) {
        let thread = self.threads.entry(at.tid).or_default();
        if let Some(key) = thread.writing.or(self.writers.get(&(pid, fd)).copied()) {
            return self.bind(key, inode, at.tid);
        }
        let mut lengths = Vec::new();
        each_record(inputs, |is_data, len| {
            lengths.extend(is_data.then_some(len))
        });
        let waiting = |key: &SessionKey| {
            let session = self.sessions.get(key);
            session.filter(|it| it.is_unsure() && !it.outgoing.is_empty())
        };
        thread.written_sessions.retain(|it| waiting(it).is_some());
        let fits = |key: &&SessionKey| {
            waiting(key).is_some_and(|session| {
                let is_elsewhere = |other| other != inode && self.connections.contains_key(&other);
                !(session.inode.is_none() && session.likely_inode.is_some_and(is_elsewhere))
                    && (lengths.iter()).any(|it| can_carry(*it, session.oldest_write.1))
            })
        };
        match Vec::from_iter(thread.written_sessions.iter().filter(fits).copied())[..] {
            [key] => {
                self.bind_as_it_is(key, inode);
            }
            _ if lengths.is_empty() => {}
            ref several => {
                thread.unmatched_write = at.ended;
                several.iter().for_each(|key| self.discard(*key, at.ended));
            }
        }
    }

    pub(super) fn bind(&mut self, key: SessionKey, inode: u64, tid: Tid) {
        self.discard_if_sent(key, tid);
        self.bind_as_it_is(key, inode);
    }

    fn bind_as_it_is(&mut self, key: SessionKey, inode: u64) -> Option<()> {
        let (session, connection) = (
            self.sessions.get_mut(&key)?,
            self.connections.get_mut(&inode)?,
        );
        let holder = connection.session;
        // With TLS inside TLS, as through a proxy, the first session keeps the connection. A child
        // process takes it over from its parent.
        if holder.is_some_and(|it| it != key && it.0 == key.0) {
            return None;
        }
        session.is_in_doubt = false;
        (holder != Some(key)).then_some(())?;
        let missed_at = session.missed_at.filter(|it| *it >= connection.first_seen);
        connection.missed_at = connection.missed_at.max(missed_at);
        (connection.session, connection.is_readable) = (Some(key), true);
        connection.unread = Vec::new();
        let former = session.inode.replace(inode);
        if let Some(former) = former.and_then(|it| self.connections.get_mut(&it)) {
            former.session = None;
        }
        self.remove_session(holder?);
        Some(())
    }

    /// Drops what a session with no connection holds, if its ciphertext may have left unrecognised.
    /// Otherwise those bytes would be taken for the session's next write.
    pub(super) fn discard_if_sent(&mut self, key: SessionKey, tid: Tid) {
        if let Some(session) = self.sessions.get(&key)
            && session.inode.is_none()
            && session.write.is_none()
            && !session.outgoing.is_empty()
            && let Some(thread) = self.threads.get(&tid)
            && thread.unmatched_write > session.oldest_write.0
        {
            self.discard(key, thread.unmatched_write);
        }
    }

    fn discard(&mut self, key: SessionKey, now: Nanos) {
        self.take_written(key, u64::MAX);
        if let Some(session) = self.sessions.get_mut(&key) {
            session.missed_at = Some(now);
        }
    }
}
