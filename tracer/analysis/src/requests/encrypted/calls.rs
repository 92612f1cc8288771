//! Follows the calls of TLS libraries.

use super::{
    TlsConnections,
    outgoing::Part,
    session::{LibraryCall, SessionKey, remember},
};
use crate::requests::protocols::{Input, IoCall};
use rtrace_model::{Nanos, Plaintext, Task, TlsSocket, TlsStep};

/// The most bytes that all sessions hold until their ciphertext is written.
const MOST_HELD: usize = 16 << 20;
/// How many sessions with no connection are kept, at least.
const SPARE_SESSIONS: usize = 4096;

/// What a step of a library's call means for the connection with this inode.
pub enum CallOutcome {
    /// The step's bytes were read, and this syscall brought the last of their ciphertext.
    Read(u64, IoCall),
    /// These bytes have left, though no syscall was seen to carry them.
    Written(u64, Vec<Part>),
    /// Bytes were read, which are not known.
    Missed(u64),
}

impl TlsConnections {
    pub fn follow_call(
        &mut self,
        step: &Plaintext<'_>,
        task: &Task,
        now: Nanos,
    ) -> Option<CallOutcome> {
        let key = (task.pid, step.session);
        let call = LibraryCall {
            tid: task.tid,
            entered: step.entered,
            total: step.total,
        };
        self.is_all_probed.entry(task.pid).or_insert(true);
        if self.sessions.len() > 2 * self.connections.len() + SPARE_SESSIONS {
            self.remove_sessions(|_, it| it.inode.is_none());
        }
        match step.step {
            TlsStep::Read => self.read(key, call, step, now),
            TlsStep::Offered => self.offered(key, call, step).and(None),
            TlsStep::Accepted => self.accepted(key, call, step),
            TlsStep::Freed => self.freed(key).and(None),
            TlsStep::Missed => {
                let (inode, _) = self.threads.get(&task.tid)?.last_read?;
                let connection = self.connections.get_mut(&inode)?;
                (connection.missed_at, connection.is_readable) = (Some(now), true);
                connection.unread.clear();
                connection
                    .is_decrypted
                    .then_some(CallOutcome::Missed(inode))
            }
        }
    }

    fn read(
        &mut self,
        key: SessionKey,
        call: LibraryCall,
        step: &Plaintext<'_>,
        now: Nanos,
    ) -> Option<CallOutcome> {
        let last = self.sessions.entry(key).or_default().last_read;
        if call.entered < last.entered && call.repeats(&last) {
            return None;
        } else if step.is_first {
            self.match_read(key, call.tid, step);
        }
        let session = self.sessions.get_mut(&key).filter(|_| step.total != 0)?;
        (session.last_read, session.has_plaintext) = (call, true);
        let Some(inode) = session.inode else {
            session.missed_at = Some(now);
            return None;
        };
        let at = self.connections.get(&inode)?.last_read;
        Some(CallOutcome::Read(inode, at))
    }

    fn offered(&mut self, key: SessionKey, call: LibraryCall, step: &Plaintext<'_>) -> Option<()> {
        let open = self.sessions.entry(key).or_default().write;
        if open.is_some_and(|it| it.repeats(&call)) {
            return None;
        } else if step.is_first {
            self.begin_write(key, call, step.socket);
        }
        let session = self.sessions.get_mut(&key)?;
        if session.outgoing.is_empty() {
            session.oldest_write = (call.entered, call.total);
        }
        let input = Input {
            bytes: step.bytes,
            missing: step.missing,
        };
        let before = session.outgoing.weight();
        session.outgoing.offer(input, self.held < MOST_HELD);
        self.held += session.outgoing.weight() - before;
        Some(())
    }

    fn begin_write(&mut self, key: SessionKey, call: LibraryCall, socket: TlsSocket) -> Option<()> {
        self.discard_if_sent(key, call.tid);
        if let TlsSocket::Known(fd) = socket {
            self.writers.entry((key.0, fd)).or_insert(key);
            if let Some(&inode) = self.by_descriptor.get(&(key.0, fd)) {
                self.bind(key, inode, call.tid);
            }
        }
        let session = self.sessions.get_mut(&key)?;
        // The write before this one is still open if its return was not seen.
        if let Some(unseen) = session.write.replace(call) {
            let before = session.outgoing.weight();
            session.outgoing.accept(unseen.total);
            self.held -= before - session.outgoing.weight();
        }
        let thread = self.threads.entry(call.tid).or_default();
        thread.writing = (socket == TlsSocket::UsedInCall).then_some(key);
        if session.is_unsure() && !matches!(socket, TlsSocket::Known(_)) {
            remember(&mut thread.written_sessions, key);
        }
        Some(())
    }

    fn accepted(
        &mut self,
        key: SessionKey,
        call: LibraryCall,
        step: &Plaintext<'_>,
    ) -> Option<CallOutcome> {
        if let TlsSocket::Known(fd) = step.socket {
            self.writers.remove(&(key.0, fd));
        }
        if let Some(thread) = self.threads.get_mut(&call.tid) {
            thread.writing = None;
        }
        let session = self.sessions.get_mut(&key)?;
        session.write.take_if(|it| it.entered == call.entered)?;
        let before = session.outgoing.weight();
        session.outgoing.accept(call.total);
        self.held -= before - session.outgoing.weight();
        session.has_plaintext |= call.total != 0;
        let has_left = session.writes_at_once && !session.outgoing.is_empty();
        let inode = session.inode.filter(|_| has_left)?;
        Some(CallOutcome::Written(
            inode,
            self.take_written(key, u64::MAX),
        ))
    }

    /// A session's last ciphertext may still be in the program's memory. So the session stays with
    /// its connection, under a key that no other session can have.
    fn freed(&mut self, key: SessionKey) -> Option<()> {
        let Some(inode) = self.sessions.get(&key)?.inode else {
            self.remove_session(key);
            return None;
        };
        let (session, retired) = (self.sessions.remove(&key)?, (key.0, !inode));
        self.remove_session(retired);
        self.sessions.insert(retired, session);
        self.connections.get_mut(&inode)?.session = Some(retired);
        Some(())
    }
}
