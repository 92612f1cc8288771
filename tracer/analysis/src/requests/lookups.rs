//! Pairs the DNS queries on a UDP socket with their replies.
//!
//! Replies come in any order, and one socket may talk to several servers. The requests of one queue
//! end in order, so each query gets a queue of its own.

use std::{
    collections::VecDeque,
    net::{IpAddr, SocketAddr},
};

use rtrace_ebpf::piece::{File, Socket};
use zerocopy::IntoBytes;

use super::{
    open::{PairingStep, PassedOver},
    protocols::{
        IoCall,
        dns::{self, Message},
    },
};
use crate::sockets::{FdOperation, IoForm};
use rtrace_model::{Call, OpenFile, RequestEnding, RequestLabel, RequestRole, Value};

const DNS_PORT: u16 = 53;
const MOST_OPEN: usize = 1024;
const MOST_EARLY: usize = 8;
/// A query's queue is its socket's inode, with a serial number from this bit up.
const SERIAL_SHIFT: u32 = 48;

/// A step, and the queue that it applies to.
pub type QueueStep = (u64, PairingStep);

pub struct Datagram {
    /// `None` if the datagram may be DNS, and too little of it was captured.
    message: Option<Message>,
    /// Has a name if the message is a query.
    label: RequestLabel,
    peer: Option<SocketAddr>,
}

#[derive(Default)]
pub struct Lookups {
    open: VecDeque<Lookup>,
    /// The latest replies that matched no query. Syscalls are reported when they end, so the write
    /// of the query may still be in progress in another thread.
    early: VecDeque<(Message, Option<SocketAddr>, IoCall)>,
    last_serial: u16,
}

struct Lookup {
    query: Message,
    label: RequestLabel,
    peer: Option<SocketAddr>,
    role: RequestRole,
    queue: u64,
}

impl Lookup {
    fn is_about(&self, message: &Message, peer: Option<SocketAddr>, role: RequestRole) -> bool {
        let peers = self.peer.zip(peer);
        self.role == role
            && self.query.matches(message)
            && peers.is_none_or(|(one, other)| one == other)
    }

    fn end(self, error: Option<&str>, ending: RequestEnding, at: IoCall) -> QueueStep {
        let label = RequestLabel {
            error: error.map(Into::into),
            ..self.label
        };
        (self.queue, PairingStep::Ended(label, ending, Some(at)))
    }
}

impl Lookups {
    pub fn count(&self) -> usize {
        self.open.len()
    }

    /// Adds to `steps` those that a datagram causes.
    pub fn follow(
        &mut self,
        Datagram {
            message,
            label,
            peer,
        }: Datagram,
        (socket, at): (&OpenFile<'_>, IoCall),
        steps: &mut Vec<QueueStep>,
    ) {
        let Some(message) = message else {
            let missed = PassedOver {
                unseen: 1,
                ..PassedOver::default()
            };
            return steps.push((socket.stat.inode, PairingStep::PassedOver(missed)));
        };
        let role = match at.is_write == message.is_reply {
            true => RequestRole::Server,
            false => RequestRole::Client,
        };
        let known = (self.open.iter()).position(|it| it.is_about(&message, peer, role));
        match (message.is_reply, known) {
            (true, Some(index)) => {
                let answered = |it: Lookup| it.end(message.error(), RequestEnding::Answered, at);
                steps.extend(self.open.remove(index).map(answered));
            }
            (true, None) => {
                self.early.truncate(MOST_EARLY - 1);
                self.early.push_front((message, peer, at));
            }
            // A query that is sent again is still the same request.
            (false, Some(_)) => {}
            (false, None) => {
                let lookup = Lookup {
                    query: message,
                    label,
                    peer,
                    role,
                    queue: self.next_queue(socket.stat.inode, steps),
                };
                let began = PairingStep::began(role, with_peer(socket, peer).into());
                steps.push((lookup.queue, began));
                let early = self.early.iter().find(|(reply, peer, read)| {
                    at.is_write && read.ended > at.began && lookup.is_about(reply, *peer, role)
                });
                match early {
                    Some((reply, _, read)) => {
                        steps.push(lookup.end(reply.error(), RequestEnding::Answered, *read));
                    }
                    None => self.open.push_back(lookup),
                }
            }
        }
    }

    /// Gives up on the oldest query if too many are open, or if the serial numbers have come round
    /// to its own.
    fn next_queue(&mut self, inode: u64, steps: &mut Vec<QueueStep>) -> u64 {
        self.last_serial = self.last_serial.checked_add(1).unwrap_or(1);
        let queue = inode ^ u64::from(self.last_serial) << SERIAL_SHIFT;
        if self.open.len() == MOST_OPEN || self.open.front().is_some_and(|it| it.queue == queue) {
            let oldest = self.open.pop_front();
            steps.extend(oldest.map(|it| (it.queue, PairingStep::Unpaired)));
        }
        queue
    }

    /// Ends every open query, because the socket or the trace has ended.
    pub fn end(&mut self, at: IoCall, ending: RequestEnding) -> Vec<QueueStep> {
        Vec::from_iter(self.open.drain(..).map(|it| it.end(None, ending, at)))
    }

    /// Gives up on the open queries, because their replies may have been missed.
    pub fn lose_track(&mut self) -> Vec<QueueStep> {
        let open = self.open.drain(..);
        Vec::from_iter(open.map(|it| (it.queue, PairingStep::Unpaired)))
    }
}

/// The DNS messages that a syscall moved through a UDP socket.
pub fn datagrams(call: &Call<'_>, socket: &OpenFile<'_>) -> Vec<Datagram> {
    let count = match FdOperation::of(call.name) {
        Some(FdOperation::Read(IoForm::Batch) | FdOperation::Write(IoForm::Batch)) => {
            call.result.unwrap_or(0) as usize
        }
        _ => 1,
    };
    let connected = socket.addresses().map(|(_, remote)| remote);
    let connected = connected.filter(|remote| remote.port() != 0);
    let named = addresses(call);
    let is_dns_port = |peer: Option<SocketAddr>| peer.is_some_and(|it| it.port() == DNS_PORT);
    // The buffers of each message are numbered from 0.
    let mut messages = call.dumps.chunk_by(|one, next| one.index < next.index);
    let (mut found, mut bytes) = (Vec::new(), Vec::new());
    for index in 0..count {
        let peer = named.get(index).copied().or(connected);
        let buffers = messages.next();
        let mut is_cut = buffers.is_none();
        bytes.clear();
        for dump in buffers.unwrap_or_default() {
            if !is_cut {
                let captured = dump.span.of(call.args.data);
                let kept = captured.len().min(dns::PARSED - bytes.len());
                bytes.extend_from_slice(&captured[..kept]);
                is_cut = (kept as u64) < dump.len;
            }
        }
        let message = Message::parse(&bytes, is_cut);
        let is_unseen = is_cut && bytes.len() < dns::HEADER && is_dns_port(peer);
        // A multicast query, as in mDNS, has any number of replies.
        if (message.is_some() || is_unseen) && !peer.is_some_and(|it| it.ip().is_multicast()) {
            let label = match message.is_some_and(|it| !it.is_reply) {
                true => dns::label(&bytes),
                false => RequestLabel::default(),
            };
            found.push(Datagram {
                message,
                label,
                peer,
            });
        }
    }
    found
}

/// The IP addresses among a syscall's arguments, which has one for each message or none.
fn addresses(call: &Call<'_>) -> Vec<SocketAddr> {
    let (mut port, mut found) = (0, Vec::new());
    for node in call.args.nodes {
        match (node.name.key, node.value) {
            ("sin_port" | "sin6_port", Value::Number(number, _)) => port = number as u16,
            ("sin_addr" | "sin6_addr", Value::Bytes { span, .. }) => {
                let bytes = span.of(call.args.data);
                let ip = (<[u8; 4]>::try_from(bytes).map(IpAddr::from))
                    .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
                found.extend(ip.map(|ip| SocketAddr::new(ip.to_canonical(), port)));
            }
            _ => {}
        }
    }
    found
}

/// The socket's identity, as it would be if it were connected to `peer`.
fn with_peer(socket: &OpenFile<'_>, peer: Option<SocketAddr>) -> Box<[u8]> {
    let mut bytes = socket.identity();
    if let Some(((mut ends, _), peer)) = socket.socket().zip(peer) {
        ends.remote_port = peer.port();
        match (peer.ip(), i32::from(ends.family)) {
            (IpAddr::V4(ip), libc::AF_INET) => ends.remote[..4].copy_from_slice(&ip.octets()),
            (IpAddr::V4(ip), _) => ends.remote = ip.to_ipv6_mapped().octets(),
            (IpAddr::V6(ip), _) => ends.remote = ip.octets(),
        }
        bytes[size_of::<File>()..][..size_of::<Socket>()].copy_from_slice(ends.as_bytes());
    }
    bytes
}
