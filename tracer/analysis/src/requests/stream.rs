//! The state that pairing keeps for each connection, and the bytes that it is given.

use std::{mem, sync::Arc};

use super::{
    http2::{self, Http2, Search, Sniffed, Sniffer},
    lookups::{Datagram, Lookups, QueueStep},
    open::{Beginning, PairingStep, PassedOver},
    protocols::{Conversation, Input, IoCall, Progress, is_surely_request},
};
use crate::sockets::Connection;
use rtrace_model::{Call, Nanos, OpenFile, RequestEnding, RequestRole};

/// Roughly how many bytes an open request uses, with its account.
pub const REQUEST_WEIGHT: usize = 1280;
/// After more writes than this with no reply, a stream in an unknown protocol counts as one-way.
const ONE_WAY_CALLS: u32 = 2;
/// A MySQL or DNS server reads up to this many bytes with a request's length, and then the rest.
const LONGEST_LENGTH: usize = 4;

/// An HTTP/2 stream's queue is its socket's inode, with the stream's id from this bit up.
const STREAM_SHIFT: u32 = 32;

/// The role of the traced end of a connection, and the bytes of its socket's `OpenFile`.
pub type OwnEnd<'a> = (RequestRole, &'a Arc<[u8]>);

/// Is given a connection's bytes, and turns them into steps. Call [`Stream::take_steps`] after each
/// change, since a request begins in the event that is current when its step is taken.
#[derive(Default)]
pub struct Stream {
    conversation: Conversation,
    /// The conversation's progress that has been taken from it, and not yet turned into steps.
    progress: Vec<Progress>,
    /// Takes the place of `conversation` once the connection has proved to carry HTTP/2.
    http2: Option<Box<Http2>>,
    /// The first stream's request began in HTTP/1, and so is in the connection's own queue.
    is_upgraded: bool,
    /// For the bytes that are read and those that are written, if HTTP/2's preface may be unseen.
    sniffers: Option<[Sniffer; 2]>,
    /// Takes the place of `conversation` on a UDP socket.
    lookups: Lookups,
    lookup_steps: Vec<QueueStep>,
    /// Whether the connection was read, and whether it was written, while its role was unknown.
    pub undecided: [bool; 2],
    /// The latest read while the role was unknown, if it may have been a request's length alone.
    lone_length: Vec<u8>,
    /// How many syscalls have moved bytes from the client to the server.
    request_calls: u32,
}

impl Stream {
    /// For a connection that was already open, and is known to have been silent for `silence`.
    pub fn joined(silence: Nanos) -> Self {
        Self {
            conversation: Conversation::joined(silence),
            sniffers: Some(Default::default()),
            ..Self::default()
        }
    }

    /// Whether the client sends and never gets a reply, as with a log.
    pub fn is_one_way(&self) -> bool {
        self.http2.is_none()
            && self.request_calls > ONE_WAY_CALLS
            && self.conversation.may_be_one_way()
    }

    /// Roughly how many bytes the stream holds on the heap. That includes the open requests that
    /// have a queue of their own, but not those in the connection's queue.
    pub fn weight(&self) -> usize {
        let http2 = self.http2.as_ref();
        self.conversation.weight()
            + self.lookups.count() * REQUEST_WEIGHT
            + http2.map_or(0, |it| it.weight() + it.count() * REQUEST_WEIGHT)
    }

    /// Processes the bytes that one call moved from the client to the server.
    pub fn request(&mut self, at: IoCall, inputs: &[Input<'_>]) {
        self.request_calls = self.request_calls.saturating_add(1);
        let bytes = &mem::take(&mut self.lone_length)[..];
        if !bytes.is_empty() && !at.is_write {
            self.conversation
                .request(at, &[Input { bytes, missing: 0 }]);
        }
        self.transfer(RequestRole::Client, at, inputs);
    }

    /// Processes the bytes that one call moved from the server to the client.
    pub fn reply(&mut self, at: IoCall, inputs: &[Input<'_>]) {
        self.transfer(RequestRole::Server, at, inputs);
    }

    fn transfer(&mut self, sender: RequestRole, at: IoCall, inputs: &[Input<'_>]) {
        let role = http2::own_role(sender, at.is_write);
        if let Sniffed::Frames(_, search) = self.sniff(at.is_write, inputs) {
            self.join_http2(role, at.is_write, search);
        }
        if self.http2.is_none() {
            match sender {
                RequestRole::Client => self.conversation.request(at, inputs),
                RequestRole::Server => self.conversation.reply(at, inputs),
            }
            if self.conversation.is_http2 {
                self.open_http2(role);
            }
        }
        if let Some(http2) = &mut self.http2 {
            http2.follow(at, inputs);
        }
    }

    fn sniff(&mut self, is_write: bool, inputs: &[Input<'_>]) -> Sniffed {
        match &mut self.sniffers {
            Some(sniffers) if self.http2.is_none() && !self.conversation.knows_protocol() => {
                sniffers[usize::from(is_write)].sniff(inputs)
            }
            _ => Sniffed::Nothing,
        }
    }

    /// Goes on in HTTP/2 after its preface, or after an upgrade from HTTP/1.
    fn open_http2(&mut self, role: RequestRole) {
        self.progress.extend(self.conversation.progress());
        self.conversation = Conversation::default();
        let is_upgrade = |it: &mut Progress| matches!(it, Progress::Ended(label, ..) if label.status == Some(101));
        let upgrade = match self.progress.pop_if(is_upgrade) {
            Some(Progress::Ended(label, ..)) => Some(label),
            _ => None,
        };
        self.is_upgraded = upgrade.is_some();
        self.http2 = Some(Box::new(Http2::opened(role, upgrade)));
    }

    /// Goes on in HTTP/2 from its middle, and withdraws what was taken for a request until now.
    fn join_http2(&mut self, role: RequestRole, is_write: bool, search: Search) {
        let mut conversation = mem::take(&mut self.conversation);
        self.progress.extend(conversation.progress());
        conversation.lose_track();
        (self.progress).extend(conversation.progress().map(|_| Progress::Withdrawn));
        self.http2 = Some(Box::new(Http2::joined(role, is_write, search)));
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
        if let Some(http2) = &mut self.http2 {
            http2.end(at, ending);
        }
    }

    /// Syscalls were lost after `since`, so what the bytes have shown since then may be false.
    pub fn doubt(&mut self, since: Nanos) {
        self.conversation.doubt(since);
    }

    /// Gives up on the open requests, because some bytes may have been missed.
    pub fn lose_track(&mut self) {
        self.conversation.lose_track();
        self.lookup_steps.extend(self.lookups.lose_track());
        self.sniffers = Some(Default::default());
        self.lone_length.clear();
        if let Some(http2) = &mut self.http2 {
            http2.lose_track();
        }
    }

    /// Calls `visit` with the value of each HTTP/2 header that was spelt out since the last call of
    /// [`Stream::take_steps`]. The values may be secrets.
    pub fn each_new_header(&self, visit: impl FnMut(&[u8])) {
        if let Some(http2) = &self.http2 {
            http2.each_new_header(visit);
        }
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
        for progress in self.progress.drain(..).chain(self.conversation.progress()) {
            steps.extend(step_of(progress, own_end, 0).map(|step| (inode, step)));
        }
        let mut shortfalls = mem::take(&mut self.conversation.shortfalls);
        if let Some(http2) = &mut self.http2 {
            let own_end = own_end.map(|(_, socket)| (http2.role(), socket));
            for (stream, progress) in http2.progress() {
                let queue = match stream {
                    1 if self.is_upgraded => inode,
                    _ => inode ^ u64::from(stream) << STREAM_SHIFT,
                };
                steps.extend(step_of(progress, own_end, stream).map(|step| (queue, step)));
            }
            shortfalls.unseen += mem::take(&mut http2.unseen);
        }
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

fn step_of(progress: Progress, own_end: Option<OwnEnd<'_>>, stream: u32) -> Option<PairingStep> {
    Some(match progress {
        Progress::Began => {
            let (role, socket) = own_end?;
            PairingStep::Began(Beginning {
                role,
                socket: socket.clone(),
                stream,
                time: None,
            })
        }
        Progress::Replied(at) => PairingStep::Replied(at),
        Progress::Ended(label, ending, at) => PairingStep::Ended(label, ending, at),
        Progress::Unpaired => PairingStep::Unpaired,
        Progress::Withdrawn => PairingStep::Withdrawn,
    })
}

/// Sets a connection's role from bytes that it has moved, if they show which end sent them.
pub fn decide_role(connection: &mut Connection<Stream>, is_write: bool, inputs: &[Input<'_>]) {
    let is_request = |input: &Input<'_>| is_surely_request(input.bytes);
    let length = mem::take(&mut connection.state.lone_length);
    if connection.is_seen_from_start || inputs.first().is_some_and(is_request) {
        connection.role = Some(http2::own_role(RequestRole::Client, is_write));
        return;
    }
    if let Some(first) = inputs.first().filter(|_| !is_write) {
        if !length.is_empty() && is_surely_request(&[&length, first.bytes].concat()) {
            (connection.role, connection.state.lone_length) = (Some(RequestRole::Server), length);
            return;
        } else if first.bytes.len() <= LONGEST_LENGTH && first.missing == 0 {
            connection.state.lone_length = first.bytes.to_vec();
        }
    }
    match connection.state.sniff(is_write, inputs) {
        Sniffed::Frames(Some(sender), search) => {
            let role = http2::own_role(sender, is_write);
            connection.role = Some(role);
            connection.state.join_http2(role, is_write, search);
        }
        // No request begins in these, so none is missed.
        Sniffed::Frames(None, _) | Sniffed::Header => {}
        Sniffed::Nothing => connection.state.undecided[usize::from(is_write)] = true,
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
