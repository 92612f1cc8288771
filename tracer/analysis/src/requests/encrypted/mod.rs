//! The connections that carry TLS, and with `--tls`, the plaintext that belongs to each.
//!
//! A connection is paired from its ciphertext, by turns, until its library's session is found and
//! moves plaintext. From then on it is paired from the plaintext alone, and its syscalls give only
//! the times.

mod calls;
mod connection;
mod matching;
mod outgoing;
mod records;
mod review;
mod session;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;

pub use self::{calls::CallOutcome, connection::TlsConnection, outgoing::Part};
use self::{
    records::{begins_handshake, begins_record, each_record},
    session::{CallingThread, Session, SessionKey, remember},
};
use super::{
    open::{PairingStep, PassedOver},
    protocols::{Input, IoCall},
};
use rtrace_model::{Fd, Nanos, Notice, Pid, Task, Tid};

#[derive(Default)]
pub struct TlsConnections {
    /// The run has `--tls`.
    has_probes: bool,
    /// By inode. Each is also in the table of sockets, which bounds their number.
    connections: FxHashMap<u64, TlsConnection>,
    by_descriptor: FxHashMap<(Pid, Fd), u64>,
    sessions: FxHashMap<SessionKey, Session>,
    /// The sessions with a known socket that are being written.
    writers: FxHashMap<(Pid, Fd), SessionKey>,
    threads: FxHashMap<Tid, CallingThread>,
    /// For each process that has called a probed library, whether all of its TLS seems to use one.
    is_all_probed: FxHashMap<Pid, bool>,
    /// Roughly how many bytes of plaintext the sessions hold.
    held: usize,
    /// How many connections have ended whose requests were seen only as ciphertext.
    hidden: u64,
}

impl TlsConnections {
    /// Roughly how many bytes a connection uses here, with its session.
    pub const WEIGHT: usize = 2 * (size_of::<TlsConnection>() + size_of::<Session>());

    pub fn new(has_probes: bool) -> Self {
        Self {
            has_probes,
            ..Self::default()
        }
    }

    pub fn get(&self, inode: u64) -> Option<&TlsConnection> {
        self.connections.get(&inode)
    }

    /// Notes a syscall that has moved bytes on a socket. Returns whether they are ciphertext whose
    /// plaintext may be read.
    #[inline]
    pub fn follow_syscall(
        &mut self,
        inode: u64,
        user: (Pid, Fd),
        at: IoCall,
        inputs: &[Input<'_>],
    ) -> bool {
        let is_tls = self.connections.contains_key(&inode) || begins_record(inputs);
        if is_tls {
            self.follow_ciphertext(inode, user, at, inputs);
        }
        is_tls && self.has_probes
    }

    fn follow_ciphertext(&mut self, inode: u64, user: (Pid, Fd), at: IoCall, inputs: &[Input<'_>]) {
        let new = || TlsConnection {
            first_seen: at.began,
            is_from_handshake: begins_handshake(inputs),
            ..TlsConnection::default()
        };
        let connection = self.connections.entry(inode).or_insert_with(new);
        if !connection.is_decrypted || connection.session.is_none() {
            connection.note_records(at.is_write, inputs);
        }
        connection.last_used = at.ended;
        if !self.has_probes {
            return;
        }
        let former = connection.user.replace(user);
        if former != Some(user) {
            former.map(|it| self.by_descriptor.remove(&it));
            self.by_descriptor.insert(user, inode);
        }
        let thread = self.threads.entry(at.tid).or_default();
        if !at.is_write {
            (connection.last_read, thread.last_read) = (at, Some((inode, at.began)));
            thread.socket_reads = thread.socket_reads.saturating_add(1);
            if connection.session.is_none() {
                remember(&mut thread.read_inodes, inode);
            }
            return;
        }
        // A write answers what was read. But a server's first may be a session ticket, which it sends
        // between the syscall that brought a request and the library's read.
        if !(connection.is_from_handshake && connection.has_missed_nothing()) {
            connection.unread.clear();
        }
        if connection.session.is_none_or(|(pid, _)| pid != user.0) {
            self.match_write(inode, user, at, inputs);
        }
    }

    /// Whether the connection's session is known or likely, and has never moved plaintext. Nothing
    /// on the connection can then have been a request.
    fn has_idle_session(&self, inode: u64) -> bool {
        self.connections.get(&inode).is_some_and(|connection| {
            let key = connection.session.or(connection.likely_session);
            let session = key.and_then(|it| self.sessions.get(&it));
            connection.is_from_handshake
                && connection.missed_at.is_none()
                && session.is_some_and(|it| !it.has_plaintext)
        })
    }

    /// Takes the plaintext that a write of this ciphertext has carried.
    ///
    /// Ciphertext is a little longer than its plaintext. So of a write that is cut short, a few
    /// bytes may be taken one syscall early, but never late.
    pub fn carried_by(&mut self, inode: u64, len: u64, inputs: &[Input<'_>]) -> Vec<Part> {
        let Some(key) = self.connections.get(&inode).and_then(|it| it.session) else {
            return Vec::new();
        };
        let mut handshake = 0;
        each_record(inputs, |is_data, len| {
            handshake += if is_data { 0 } else { u64::from(len) + 5 };
        });
        if let Some(session) = self.sessions.get_mut(&key) {
            session.writes_at_once |= session.write.is_some();
        }
        self.take_written(key, len.saturating_sub(handshake))
    }

    fn take_written(&mut self, key: SessionKey, most: u64) -> Vec<Part> {
        let Some(session) = self.sessions.get_mut(&key) else {
            return Vec::new();
        };
        let before = session.outgoing.weight();
        let taken = session.outgoing.take(most);
        self.held = self.held + session.outgoing.weight() - before;
        taken
    }

    /// Plaintext of the connection has gone by without being paired.
    pub fn miss(&mut self, inode: u64, now: Nanos) {
        if let Some(connection) = self.connections.get_mut(&inode) {
            connection.missed_at = Some(now);
        }
    }

    /// From now on the connection is paired from its plaintext. Returns a step for the requests that
    /// its ciphertext has hidden until now, if any.
    pub fn decrypt(
        &mut self,
        inode: u64,
        is_from_start: bool,
        keeps_turn: bool,
    ) -> Option<PairingStep> {
        let connection = self.connections.get_mut(&inode)?;
        (connection.is_decrypted, connection.keeps_turn) = (true, keeps_turn);
        passed_over(std::mem::take(&mut connection.unpairable)).filter(|_| !is_from_start)
    }

    /// Forgets a connection that has ended. Returns a step for the requests that its ciphertext has
    /// hidden, if any.
    pub fn remove(&mut self, inode: u64) -> Option<PairingStep> {
        let is_idle = self.has_idle_session(inode);
        let connection = self.connections.remove(&inode)?;
        if let Some(user) = connection.user
            && self.by_descriptor.get(&user) == Some(&inode)
        {
            self.by_descriptor.remove(&user);
        }
        connection.session.inspect(|it| self.remove_session(*it));
        let missed = passed_over(connection.unpairable).filter(|_| !is_idle);
        let is_hidden = connection.has_hidden_requests || missed.is_some();
        self.hidden += u64::from(is_hidden && !connection.is_readable);
        missed
    }

    fn remove_session(&mut self, key: SessionKey) {
        self.held -= (self.sessions.remove(&key)).map_or(0, |it| it.outgoing.weight());
    }

    fn remove_sessions(&mut self, is_gone: impl Fn(Pid, &Session) -> bool) {
        for (_, session) in self.sessions.extract_if(|key, it| is_gone(key.0, it)) {
            self.held -= session.outgoing.weight();
            if let Some(connection) = session.inode.and_then(|it| self.connections.get_mut(&it)) {
                connection.session = None;
            }
        }
        self.writers.retain(|_, it| self.sessions.contains_key(it));
    }

    pub fn forget_thread(&mut self, task: &Task, ends_process: bool) {
        self.threads.remove(&task.tid);
        if ends_process && self.is_all_probed.remove(&task.pid).is_some() {
            self.remove_sessions(|pid, _| pid == task.pid);
        }
    }

    /// Forgets the calls in progress, because records were lost.
    pub fn lose_track(&mut self, now: Nanos) {
        for session in self.sessions.values_mut() {
            (session.outgoing, session.write) = Default::default();
            (session.is_in_doubt, session.has_plaintext) = (true, true);
        }
        for connection in self.connections.values_mut() {
            connection.missed_at = Some(now);
        }
        self.threads.clear();
        self.writers.clear();
        self.held = 0;
    }

    /// The notice about the connections that have ended, if TLS hid the requests of any.
    pub fn notice(&self) -> Option<Notice> {
        let count = Some(self.hidden).filter(|it| *it != 0)?;
        let connections = format!("{count} connection{}", if count == 1 { "" } else { "s" });
        Some(match self.has_probes {
            false => Notice::new(
                "tls_hidden",
                format!("TLS hides the names and statuses of the requests on {connections}"),
            )
            .remedy("--tls beside --requests, as you trace or record"),
            true => Notice::new(
                "tls_not_read",
                format!(
                    "TLS still hides the names and statuses of the requests on {connections}: \
                     rtrace reads only OpenSSL and BoringSSL with their symbols, and crypto/tls \
                     from Go 1.18"
                ),
            )
            .remedy("--requests --tls on the program at the other end, or on a proxy between them"),
        })
    }
}

fn passed_over(unpairable: u64) -> Option<PairingStep> {
    (unpairable != 0).then_some(PairingStep::PassedOver(PassedOver {
        unpairable,
        ..PassedOver::default()
    }))
}
