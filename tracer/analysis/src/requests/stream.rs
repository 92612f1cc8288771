//! The state that pairing keeps for each connection, and the bytes that it is given.

use std::{mem, sync::Arc};

use super::{
    lookups::{Datagram, Lookups, QueueStep},
    open::{PairingStep, PassedOver},
    protocols::{Conversation, Input, IoCall, Progress, is_surely_request},
};
use crate::sockets::Connection;
use rtrace_model::{Call, Nanos, OpenFile, RequestEnding, RequestRole};

/// Roughly how many bytes an open request uses, with its account.
pub const REQUEST_WEIGHT: usize = 1280;
/// After more writes than this with no reply, a stream in an unknown protocol counts as one-way.
const ONE_WAY_CALLS: u32 = 2;

/// The role of the traced end of a connection, and the bytes of its socket's `OpenFile`.
pub type OwnEnd<'a> = (RequestRole, &'a Arc<[u8]>);

/// Is given a connection's bytes, and turns them into steps. Call [`Stream::take_steps`] after each
/// change, since a request begins in the event that is current when its step is taken.
#[derive(Default)]
pub struct Stream {
    conversation: Conversation,
    /// Takes the place of `conversation` on a UDP socket.
    lookups: Lookups,
    lookup_steps: Vec<QueueStep>,
    /// Whether the connection was read, and whether it was written, while its role was unknown.
    pub undecided: [bool; 2],
    /// How many syscalls have moved bytes from the client to the server.
    request_calls: u32,
}

impl Stream {
    /// For a connection that was already open, and is known to have been silent for `silence`.
    pub fn joined(silence: Nanos) -> Self {
        Self {
            conversation: Conversation::joined(silence),
            ..Self::default()
        }
    }

    /// Whether the client sends and never gets a reply, as with a log.
    pub fn is_one_way(&self) -> bool {
        self.request_calls > ONE_WAY_CALLS && self.conversation.may_be_one_way()
    }

    /// Roughly how many bytes the stream holds on the heap. That includes the open requests that
    /// have a queue of their own, but not those in the connection's queue.
    pub fn weight(&self) -> usize {
        self.conversation.weight() + self.lookups.count() * REQUEST_WEIGHT
    }

    /// Processes the bytes that one call moved from the client to the server.
    pub fn request(&mut self, at: IoCall, inputs: &[Input<'_>]) {
        self.request_calls = self.request_calls.saturating_add(1);
        self.conversation.request(at, inputs);
    }

    /// Processes the bytes that one call moved from the server to the client.
    pub fn reply(&mut self, at: IoCall, inputs: &[Input<'_>]) {
        self.conversation.reply(at, inputs);
    }

    /// Processes a datagram that went through a UDP socket, in either direction.
    pub fn datagram(&mut self, datagram: Datagram, socket: &OpenFile<'_>, at: IoCall) {
        (self.lookups).follow(datagram, (socket, at), &mut self.lookup_steps);
    }

    /// Ends a reply whose end is not marked.
    pub fn end_turn(&mut self) {
        self.conversation.end_turn();
    }

    /// Ends every open request, because the connection or the trace has ended.
    pub fn end(&mut self, at: IoCall, ending: RequestEnding) {
        if self.is_one_way() {
            // Ending it as closed withdraws the bytes that looked like a request.
            (self.conversation).end(IoCall::default(), RequestEnding::Closed);
        }
        self.conversation.end(at, ending);
        self.lookup_steps.extend(self.lookups.end(at, ending));
    }

    /// Syscalls were lost after `since`, so what the bytes have shown since then may be false.
    pub fn doubt(&mut self, since: Nanos) {
        self.conversation.doubt(since);
    }

    /// Gives up on the open requests, because some bytes may have been missed.
    pub fn lose_track(&mut self) {
        self.conversation.lose_track();
        self.lookup_steps.extend(self.lookups.lose_track());
    }

    /// Moves to `steps` those that have come about since the last call of this method. `own_end` is
    /// `None` until the client has sent something.
    pub fn take_steps(
        &mut self,
        inode: u64,
        own_end: Option<OwnEnd<'_>>,
        steps: &mut Vec<QueueStep>,
    ) {
        steps.append(&mut self.lookup_steps);
        for progress in self.conversation.progress() {
            let step = match (progress, own_end) {
                (Progress::Began, Some((role, socket))) => PairingStep::began(role, socket.clone()),
                (Progress::Began, None) => continue,
                (Progress::Replied(at), _) => PairingStep::Replied(at),
                (Progress::Ended(label, ending, at), _) => PairingStep::Ended(label, ending, at),
                (Progress::Unpaired, _) => PairingStep::Unpaired,
                (Progress::Withdrawn, _) => PairingStep::Withdrawn,
            };
            steps.push((inode, step));
        }
        let shortfalls = mem::take(&mut self.conversation.shortfalls);
        let missed = PassedOver {
            unpairable: shortfalls.unpairable,
            undecided: 0,
            unseen: shortfalls.unseen,
        };
        if missed != PassedOver::default() {
            steps.push((inode, PairingStep::PassedOver(missed)));
        }
    }
}

/// Sets a connection's role from bytes that it has moved, if they are known to be a request.
pub fn decide_role(connection: &mut Connection<Stream>, is_write: bool, inputs: &[Input<'_>]) {
    let is_request = |input: &Input<'_>| is_surely_request(input.bytes);
    if connection.is_seen_from_start || inputs.first().is_some_and(is_request) {
        connection.role = Some(match is_write {
            true => RequestRole::Client,
            false => RequestRole::Server,
        });
    } else {
        connection.state.undecided[usize::from(is_write)] = true;
    }
}

/// The first `len` bytes of the syscall's buffers. A short write leaves the rest of them unsent.
pub fn inputs<'a>(call: &Call<'a>, mut len: u64) -> Vec<Input<'a>> {
    let mut inputs = Vec::with_capacity(call.dumps.len() + 1);
    for dump in call.dumps {
        let (used, bytes) = (dump.len.min(len), dump.span.of(call.args.data));
        let bytes = &bytes[..(bytes.len() as u64).min(used) as usize];
        inputs.push(Input {
            bytes,
            missing: used - bytes.len() as u64,
        });
        len -= used;
    }
    inputs.push(Input {
        bytes: &[],
        missing: len,
    });
    inputs
}
