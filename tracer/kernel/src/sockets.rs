//! Finds the local and remote addresses of another process's socket, without eBPF.

use std::{
    net::{IpAddr, SocketAddr},
    os::fd::OwnedFd,
};

use rtrace_ebpf::piece::Socket;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrAny, SocketAddrUnix, SocketFlags,
    SocketType, netlink, sockopt,
};
use zerocopy::{FromZeros, IntoBytes};

use super::open_file;
use rtrace_model::Pid;

/// A socket's addresses and, for a Unix socket, its `sun_path`. This briefly duplicates the
/// descriptor with `pidfd_getfd`, which needs Linux 5.6 and which some containers forbid.
pub fn ends_of(pid: Pid, fd: i32, inode: u64) -> Option<(Socket, Vec<u8>)> {
    let socket = open_file::borrow(pid, fd, inode)?;
    let family = sockopt::socket_domain(&socket).ok()?;
    let protocol = sockopt::socket_protocol(&socket).ok()?;
    let mut ends = Socket {
        family: family.as_raw(),
        kind: sockopt::socket_type(&socket).ok()?.as_raw() as u16,
        protocol: protocol.map_or(0, |it| it.as_raw().get() as u16),
        ..Socket::new_zeroed()
    };
    let mut path = Vec::new();
    match family {
        AddressFamily::INET | AddressFamily::INET6 => {
            (ends.local, ends.local_port) =
                endpoint(net::getsockname(&socket).ok()).unwrap_or_default();
            (ends.remote, ends.remote_port) =
                endpoint(net::getpeername(&socket).ok().flatten()).unwrap_or_default();
        }
        AddressFamily::NETLINK => {
            ends.netlink_port =
                netlink::SocketAddrNetlink::try_from(net::getsockname(&socket).ok()?)
                    .ok()?
                    .pid();
        }
        AddressFamily::UNIX => {
            ends.peer_inode = peer_of(inode as u32).unwrap_or(0).into();
            path = sun_path(&socket).unwrap_or_default();
        }
        _ => {}
    }
    Some((ends, path))
}

fn endpoint(address: Option<SocketAddrAny>) -> Option<([u8; 16], u16)> {
    let address = SocketAddr::try_from(address?).ok()?;
    let mut bytes = [0; 16];
    match address.ip() {
        IpAddr::V4(ip) => bytes[..4].copy_from_slice(&ip.octets()),
        IpAddr::V6(ip) => bytes = ip.octets(),
    }
    Some((bytes, address.port()))
}

fn sun_path(socket: &OwnedFd) -> Option<Vec<u8>> {
    let address = SocketAddrUnix::try_from(net::getsockname(socket).ok()?).ok()?;
    let named = address.path_bytes().map(<[u8]>::to_vec);
    named.or_else(|| {
        Some(
            [
                &[0],
                address.abstract_name().filter(|name| !name.is_empty())?,
            ]
            .concat(),
        )
    })
}

/// The inode of a Unix socket's peer. This asks sock_diag, which sees only the sockets in our own
/// network namespace.
pub(crate) fn peer_of(inode: u32) -> Option<u32> {
    const UDIAG_SHOW_PEER: u32 = 4;
    /// The header of the attribute: its length, then `UNIX_DIAG_PEER`.
    const PEER: u32 = 8 | 2 << 16;
    let (any_state, no_cookie) = (u32::MAX, u32::MAX);
    let query = [
        libc::AF_UNIX as u32,
        any_state,
        inode,
        UDIAG_SHOW_PEER,
        no_cookie,
        no_cookie,
    ];
    let answer = ask_sock_diag(query.as_bytes())?;
    (answer[4] == PEER).then_some(answer[5])
}

/// Asks sock_diag about one socket, and returns the start of the answer, after its netlink header.
pub(crate) fn ask_sock_diag(query: &[u8]) -> Option<[u32; 28]> {
    const SOCK_DIAG_BY_FAMILY: u32 = 20;
    let (family, kind) = (AddressFamily::NETLINK, SocketType::RAW);
    let diag =
        net::socket_with(family, kind, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG)).ok()?;
    let header = [
        16 + query.len() as u32,
        SOCK_DIAG_BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16,
        0,
        0,
    ];
    net::send(
        &diag,
        &[header.as_bytes(), query].concat(),
        SendFlags::empty(),
    )
    .ok()?;
    let mut answer = [0_u32; 32];
    net::recv(&diag, answer.as_mut_bytes(), RecvFlags::DONTWAIT).ok()?;
    let [_, kind, _, _, body @ ..] = answer;
    (kind & 0xffff == SOCK_DIAG_BY_FAMILY).then_some(body)
}
