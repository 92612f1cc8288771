//! The state that pairing keeps for each connection, and the bytes that it is given.

use super::{
    lookups::Lookups,
    protocols::{Conversation, Input, is_surely_request},
};
use crate::sockets::Connection;
use rtrace_model::{Call, Nanos, RequestRole};

/// After more writes than this with no reply, a stream in an unknown protocol counts as one-way.
const ONE_WAY_CALLS: u32 = 2;

#[derive(Default)]
pub struct Stream {
    pub conversation: Conversation,
    /// Takes the place of `conversation` on a UDP socket.
    pub lookups: Lookups,
    /// Whether the connection was read, and whether it was written, while its role was unknown.
    pub undecided: [bool; 2],
    /// How many syscalls have moved bytes from the client to the server.
    pub request_calls: u32,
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
