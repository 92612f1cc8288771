//! What is known of one connection that carries TLS.

use super::{records::each_record, session::SessionKey};
use crate::requests::protocols::{Input, IoCall};
use rtrace_model::{Fd, Nanos, Pid};

/// How many records can be matched with a read of the library, which takes the oldest first.
const MOST_UNREAD: usize = 16;

#[derive(Default)]
pub struct TlsConnection {
    /// Requests are paired from the plaintext. Until then, they are paired from the ciphertext.
    pub is_decrypted: bool,
    /// The library's object for this connection.
    pub(super) session: Option<SessionKey>,
    /// The session that a thread tried to read straight after it had read this connection.
    pub(super) likely_session: Option<SessionKey>,
    pub(super) user: Option<(Pid, Fd)>,
    pub(super) first_seen: Nanos,
    /// The first record that was seen is of the handshake.
    pub(super) is_from_handshake: bool,
    pub(super) last_used: Nanos,
    pub(super) last_read: IoCall,
    /// The lengths of the records that were read since the last write, while there is no session.
    pub(super) unread: Vec<u16>,
    /// A record was marked as data, so the ciphertext may look like a request.
    pub(super) has_data: bool,
    /// When the latest request began that was seen only as ciphertext.
    pub(super) turn_began: Nanos,
    /// That request is still open, and is taken over by the first that the plaintext begins.
    pub(super) keeps_turn: bool,
    /// A write that looked like the reply to that request was taken for a session ticket.
    pub(super) has_skipped_reply: bool,
    /// When plaintext last went by without being paired.
    pub(super) missed_at: Option<Nanos>,
    /// Some requests were seen only as ciphertext.
    pub(super) has_hidden_requests: bool,
    /// The connection's library has probes.
    pub(super) is_readable: bool,
    /// How often the ciphertext could not be paired. That is no loss if the plaintext is read.
    pub(super) unpairable: u64,
}

impl TlsConnection {
    /// Notes the records of a syscall, until the connection is decrypted.
    pub(super) fn note_records(&mut self, is_write: bool, inputs: &[Input<'_>]) {
        if !is_write && self.unread.len() == MOST_UNREAD {
            self.unread.clear();
        }
        each_record(inputs, |is_data, len| {
            self.has_data |= is_data;
            if is_data && !is_write && self.unread.len() < MOST_UNREAD {
                self.unread.push(len);
            }
        });
    }

    /// Whether no plaintext has gone by unpaired, given that the handshake was seen.
    pub fn has_missed_nothing(&self) -> bool {
        self.missed_at.is_none() && !self.has_hidden_requests
    }

    /// Whether the latest request began with the ciphertext of a library's read that has just
    /// returned, and was entered at this time.
    pub fn has_turn_of(&self, entered: Nanos) -> bool {
        self.turn_began >= entered.min(self.last_read.ended)
    }

    /// Whether the start of the latest request was missed, so that the plaintext will not show it.
    pub fn has_missed_turn(&self) -> bool {
        self.missed_at.is_some_and(|it| it >= self.turn_began)
    }
}
