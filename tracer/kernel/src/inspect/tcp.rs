//! Finds the other end of a local TCP connection.
//!
//! `/proc/net/tcp` walks the kernel's whole table of connections, which takes milliseconds even if it
//! is empty. sock_diag finds one socket at once, but needs its addresses, and sees only rtrace's own
//! network namespace. So the table is read only when that fails.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    os::unix::fs::MetadataExt,
};

use procfs::net::{TcpNetEntry, TcpState};
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::{descriptors::connections, identity::open};
use crate::{sockets::ask_sock_diag, status::path_of};
use rtrace_model::{Pid, Tid};

const MOST_KNOWN_ENDS: usize = 1 << 14;

/// A socket's local address and its remote one.
pub type TcpEnds = (SocketAddr, SocketAddr);

#[derive(Default)]
pub struct TcpSockets {
    /// Every socket of a network namespace, by the namespace's inode.
    tables: FxHashMap<u64, Vec<TcpNetEntry>>,
    /// The addresses of sockets, by inode. They are checked at each use.
    ends: FxHashMap<u64, TcpEnds>,
}

/// What is at the other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TcpPeer {
    /// The socket with this inode. Until the connection is accepted, it is the listening one.
    Socket(u64),
    /// No socket of this network namespace.
    Elsewhere,
}

impl TcpSockets {
    pub fn forget_tables(&mut self) {
        self.tables.clear();
    }

    pub fn note_ends(&mut self, inode: u64, ends: TcpEnds) {
        if self.ends.len() == MOST_KNOWN_ENDS {
            self.ends.clear();
        }
        self.ends.insert(inode, ends);
    }

    /// The sockets in the network namespace of process `pid`.
    pub fn table_of(&mut self, pid: Pid) -> &[TcpNetEntry] {
        let namespace = path_of(Tid(pid.0), "ns/net").and_then(|it| fs::metadata(it).ok());
        let Some((namespace, process)) = namespace.zip(open(Tid(pid.0))) else {
            return &[];
        };
        let read = || connections(&process).collect();
        self.tables.entry(namespace.ino()).or_insert_with(read)
    }

    /// The peer of the socket `inode` of process `pid`. `None` if that is not known.
    pub fn peer(&mut self, pid: Pid, inode: u64) -> Option<TcpPeer> {
        self.peer_by_ends(inode)
            .or_else(|| self.peer_in_table(pid, inode))
    }

    fn peer_by_ends(&self, inode: u64) -> Option<TcpPeer> {
        let (local, remote) = *self.ends.get(&inode)?;
        // Another namespace may have a connection with the same addresses, but not with this inode.
        (inode_with((local, remote))? == inode).then_some(())?;
        match inode_with((remote, local)) {
            // Only the table shows whether one listener alone can accept this connection.
            Some(0) => None,
            Some(peer) => Some(TcpPeer::Socket(peer)),
            None => Some(TcpPeer::Elsewhere),
        }
    }

    fn peer_in_table(&mut self, pid: Pid, inode: u64) -> Option<TcpPeer> {
        let ends = |it: &TcpNetEntry| (canonical(it.local_address), canonical(it.remote_address));
        let (local, remote) = ends(self.table_of(pid).iter().find(|it| it.inode == inode)?);
        self.note_ends(inode, (local, remote));
        let all = self.table_of(pid);
        let is_listener = |it: &&TcpNetEntry| {
            let (own, _) = ends(it);
            it.state == TcpState::Listen
                && own.port() == remote.port()
                && (own.ip().is_unspecified() || own == remote)
        };
        match all.iter().find(|it| ends(it) == (remote, local))? {
            peer if peer.inode != 0 => Some(TcpPeer::Socket(peer.inode)),
            peer if peer.state == TcpState::Established => {
                // With `SO_REUSEPORT` there are several listeners, and any may have the connection.
                match Vec::from_iter(all.iter().filter(is_listener))[..] {
                    [listener] => Some(TcpPeer::Socket(listener.inode)),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

/// Turns an IPv4 address that is mapped into IPv6 back into one of IPv4.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// The inode of the socket with these addresses, or 0 if no process has it open.
fn inode_with((local, remote): TcpEnds) -> Option<u64> {
    const LISTENING: u32 = 10;
    const INODE: usize = 17;
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let family = if local.is_ipv4() {
        libc::AF_INET
    } else {
        libc::AF_INET6
    };
    let (any_state, any_interface, no_cookie) = (u32::MAX, 0, u32::MAX);
    // This is an `inet_diag_req_v2`, and the answer an `inet_diag_msg`.
    let query = [
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0][..],
        any_state.as_bytes(),
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &octets(local),
        &octets(remote),
        [any_interface, no_cookie, no_cookie].as_bytes(),
    ]
    .concat();
    let answer = ask_sock_diag(&query)?;
    // If no connection has the addresses, the kernel gives a listener that would accept one.
    (answer[0] >> 8 & 0xff != LISTENING).then_some(answer[INODE].into())
}

#[cfg(test)]
mod tests {
    use std::{
        net::{TcpListener, TcpStream},
        os::fd::AsFd,
    };

    use super::*;

    fn inode(socket: &impl AsFd) -> u64 {
        rustix::fs::fstat(socket).unwrap().st_ino
    }

    #[test]
    fn known_addresses_give_the_peer_that_the_table_gives_without_reading_it() {
        let own = Pid(std::process::id());
        for address in ["127.0.0.1:0", "[::1]:0", "[::ffff:127.0.0.1]:0"] {
            let listener = TcpListener::bind(address).unwrap();
            let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let ends = [client.local_addr(), client.peer_addr()].map(|it| canonical(it.unwrap()));
            let mut sockets = TcpSockets::default();
            sockets.note_ends(inode(&client), ends.into());
            let unaccepted = sockets.peer(own, inode(&client));
            assert_eq!(unaccepted, Some(TcpPeer::Socket(inode(&listener))));

            let (server, _) = listener.accept().unwrap();
            sockets.forget_tables();
            let found = sockets.peer(own, inode(&client));
            assert_eq!(found, Some(TcpPeer::Socket(inode(&server))), "{address}");
            assert!(sockets.tables.is_empty());
            assert_eq!(sockets.peer_in_table(own, inode(&client)), found);

            // A socket of another namespace may have the addresses of one in this namespace.
            sockets.note_ends(u64::MAX, ends.into());
            assert_eq!(sockets.peer(own, u64::MAX), None);
            assert_eq!(
                inode_with((ends[1], SocketAddr::new(ends[0].ip(), 1))),
                None
            );
        }
    }
}
