//! The other ends of the traced programs' sockets.

use std::{collections::BTreeMap, net::SocketAddr};

use super::{
    addresses::Address,
    usage::{Budget, Name, Usage, Worth},
};
use crate::{accounts::Generations, sockets::ListeningPorts};
use rtrace_model::{OpenFile, RequestRole};

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Peer {
    pub direction: Direction,
    /// The other end's address. Clients are named by their host alone, since each connection has a
    /// new port. For a listening socket, and for the clients of a Unix socket, the socket's own.
    pub name: Name,
    /// `tcp`, `udp`, `unix` or `ip`.
    pub protocol: &'static str,
    /// For clients over the network, the address that they reached.
    pub local: Option<SocketAddr>,
}

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Direction {
    Outgoing,
    Listening,
    Incoming,
    /// The connection is older than the trace, and either end may have begun it.
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct TouchedPeer {
    pub usage: Usage,
    /// How many connections were accepted, or were begun and not seen to fail.
    pub connections: u64,
}

#[derive(Clone, Default)]
struct KnownSocket {
    peer: Option<Peer>,
    /// A `connect` is in progress, and has been counted as a connection.
    is_connecting: bool,
    /// The socket received a datagram before it sent any, so it is a server's.
    is_serving: bool,
}

#[derive(Default)]
pub struct PeerTable {
    pub peers: BTreeMap<Peer, TouchedPeer>,
    /// By inode. A socket's description lacks its peer after a failure, and a Unix client's always.
    sockets: Generations<u64, KnownSocket, { 1 << 15 }>,
    ports: ListeningPorts,
}

impl PeerTable {
    pub fn entry(&mut self, peer: &Peer, budget: &mut Budget) -> Option<&mut TouchedPeer> {
        if !self.peers.contains_key(peer) {
            let worth = match peer.direction {
                Direction::Outgoing | Direction::Listening => Worth::High,
                Direction::Incoming | Direction::Unknown => Worth::Low,
            };
            budget.admits(peer.name.len(), worth).then_some(())?;
            self.peers.insert(peer.clone(), TouchedPeer::default());
        }
        self.peers.get_mut(peer)
    }

    /// The peer that the socket with this inode last had.
    pub fn last_peer(&self, inode: u64) -> Option<&Peer> {
        self.sockets.get(&inode)?.peer.as_ref()
    }

    fn remember(&mut self, file: &OpenFile<'_>, peer: Option<Peer>) -> Option<Peer> {
        self.sockets.entry(file.stat.inode).peer.clone_from(&peer);
        peer
    }

    pub fn connect(&mut self, file: &OpenFile<'_>, to: &Address) -> Option<Peer> {
        self.remember(file, named(file, Direction::Outgoing, to))
    }

    /// Sets whether the socket's `connect` is in progress, and returns whether it was.
    pub fn set_connecting(&mut self, file: &OpenFile<'_>, is_connecting: bool) -> bool {
        let socket = self.sockets.entry(file.stat.inode);
        std::mem::replace(&mut socket.is_connecting, is_connecting)
    }

    pub fn listen(&mut self, file: &OpenFile<'_>, on: &Address) -> Option<Peer> {
        self.ports.add(file, false);
        self.remember(file, named(file, Direction::Listening, on))
    }

    pub fn accept(&mut self, listener: &OpenFile<'_>, file: &OpenFile<'_>) -> Option<Peer> {
        self.ports.add(listener, false);
        let peer = match file.addresses() {
            Some((local, remote)) => client(file, local, remote),
            None => named(file, Direction::Incoming, &Address::local(listener)?),
        };
        self.remember(file, peer)
    }

    /// Whom a read or a write was with. `address` is the one among the call's arguments.
    pub fn other_end(
        &mut self,
        file: &OpenFile<'_>,
        address: Option<Address>,
        is_write: bool,
    ) -> Option<Peer> {
        let is_stream = i32::from(file.socket()?.0.kind) == libc::SOCK_STREAM;
        let socket = self.sockets.entry(file.stat.inode);
        if let Some(address) = address.filter(|_| !is_stream) {
            let has_sent = socket.peer.as_ref().map(|it| it.direction) == Some(Direction::Outgoing);
            socket.is_serving |= !is_write && !has_sent;
            let peer = match (&address, file.addresses()) {
                (Address::Internet(remote), Some((local, _))) if socket.is_serving => {
                    return client(file, local, *remote);
                }
                _ if socket.is_serving => return named(file, Direction::Incoming, &address),
                _ => named(file, Direction::Outgoing, &address),
            };
            return self.remember(file, peer);
        }
        if socket.peer.is_some() {
            return socket.peer.clone();
        }
        let peer = match file.addresses() {
            Some((_, remote)) if remote.port() == 0 => None,
            Some((local, remote)) => match self.ports.role(file) {
                Some(RequestRole::Server) => client(file, local, remote),
                Some(RequestRole::Client) => {
                    named(file, Direction::Outgoing, &Address::Internet(remote))
                }
                None => named(file, Direction::Unknown, &Address::Internet(remote)),
            },
            None => named(file, Direction::Incoming, &Address::local(file)?),
        };
        self.remember(file, peer)
    }
}

fn named(file: &OpenFile<'_>, direction: Direction, address: &Address) -> Option<Peer> {
    Some(Peer {
        direction,
        name: address.text().into(),
        protocol: protocol(file)?,
        local: None,
    })
}

fn client(file: &OpenFile<'_>, local: SocketAddr, remote: SocketAddr) -> Option<Peer> {
    Some(Peer {
        direction: Direction::Incoming,
        name: remote.ip().to_string().as_bytes().into(),
        protocol: protocol(file)?,
        local: Some(local),
    })
}

/// `None` for a socket that talks only to the kernel, such as netlink.
pub fn protocol(file: &OpenFile<'_>) -> Option<&'static str> {
    let (socket, _) = file.socket()?;
    match (i32::from(socket.family), i32::from(socket.protocol)) {
        (libc::AF_UNIX, _) => Some("unix"),
        (libc::AF_INET | libc::AF_INET6, libc::IPPROTO_TCP | libc::IPPROTO_MPTCP) => Some("tcp"),
        (libc::AF_INET | libc::AF_INET6, libc::IPPROTO_UDP) => Some("udp"),
        (libc::AF_INET | libc::AF_INET6, _) => Some("ip"),
        _ => None,
    }
}
