//! Describes another process's epoll instances and sockets from `/proc`. Unlike `crate::sockets`,
//! this does not copy descriptors with `pidfd_getfd`, which would move a socket into rtrace's
//! network cgroup class.

use std::{cell::LazyCell, net::IpAddr, os::unix::ffi::OsStrExt};

use linux_raw_sys::general::{ANON_INODE_FS_MAGIC, PIPEFS_MAGIC, SOCKFS_MAGIC};
use procfs::{
    net::TcpNetEntry,
    process::{FDTarget, Process},
};
use rtrace_ebpf::piece::{File, Socket, file_flag};
use rustc_hash::FxHashMap;
use zerocopy::{FromZeros, IntoBytes};

use super::identity::open;
use crate::{
    sockets,
    status::{path_of, text_of},
};
use rtrace_model::{Finding, Tid};

/// The most descriptors to describe for one epoll instance.
const MAX_WATCHED: usize = 20_000;

/// The TCP sockets of a process's network namespace.
pub fn connections(process: &Process) -> impl Iterator<Item = TcpNetEntry> + use<> {
    [process.tcp(), process.tcp6()]
        .into_iter()
        .flatten()
        .flatten()
}

/// False for a socket whose protocol has another name. Asking that costs far less than reading the
/// table of TCP sockets.
pub fn may_be_tcp(tid: Tid, fd: i32) -> bool {
    let (link, mut name) = (
        path_of(tid, &format!("fd/{fd}")).unwrap_or_default(),
        [0; 32],
    );
    let len = rustix::fs::getxattr(link, "system.sockprotoname", &mut name);
    len.is_err() || name.starts_with(b"TCP") || name.starts_with(b"MPTCP")
}

/// The descriptors that are registered with an epoll instance, each with its `epoll_data`.
pub fn registrations(tid: Tid, epoll: i32) -> Vec<(i32, u64)> {
    let registration = |line: &str| {
        let mut words = line.strip_prefix("tfd:")?.split_whitespace();
        let fd = words.next()?.parse().ok()?;
        let data = words.skip_while(|it| *it != "data:").nth(1)?;
        Some((fd, u64::from_str_radix(data, 16).ok()?))
    };
    text_of(tid, &format!("fdinfo/{epoll}"))
        .lines()
        .filter_map(registration)
        .collect()
}

/// Describes each descriptor that an epoll instance watches. The list ends with
/// [`Finding::AllWatched`] if it is complete.
pub fn watched_by(tid: Tid, epoll: i32) -> Option<Vec<Finding>> {
    let process = open(tid)?;
    let registered = registrations(tid, epoll);
    let tcp =
        LazyCell::new(|| FxHashMap::from_iter(connections(&process).map(|it| (it.inode, it))));
    let unix = LazyCell::new(|| {
        let all = process.unix().into_iter().flatten();
        FxHashMap::from_iter(all.map(|it| (it.inode, it)))
    });
    let describe = |fd| {
        let mut file = File::new_zeroed();
        let rest = match process.fd_from_fd(fd).ok()?.target {
            FDTarget::Socket(inode) => {
                (file.inode, file.magic, file.flags) = (inode, SOCKFS_MAGIC, file_flag::SOCKET);
                let in_tcp = may_be_tcp(tid, fd).then(|| tcp.get(&inode)).flatten();
                match (in_tcp, in_tcp.is_none().then(|| unix.get(&inode)).flatten()) {
                    (Some(entry), _) => tcp_ends(entry).as_bytes().to_vec(),
                    (_, Some(entry)) => {
                        let ends = Socket {
                            family: libc::AF_UNIX as u16,
                            kind: entry.socket_type,
                            peer_inode: sockets::peer_of(inode as u32).unwrap_or(0).into(),
                            ..Socket::new_zeroed()
                        };
                        let path = entry.path.clone().unwrap_or_default();
                        [ends.as_bytes(), path.as_os_str().as_bytes()].concat()
                    }
                    _ => Socket::new_zeroed().as_bytes().to_vec(),
                }
            }
            FDTarget::Pipe(inode) => {
                (file.inode, file.magic, file.flags) = (inode, PIPEFS_MAGIC, file_flag::PSEUDO);
                file.mode = libc::S_IFIFO as u16;
                vec![0]
            }
            FDTarget::AnonInode(name) => {
                (file.magic, file.flags) = (ANON_INODE_FS_MAGIC, file_flag::PSEUDO);
                name.into_bytes()
            }
            FDTarget::Path(path) => {
                let names = path
                    .iter()
                    .skip(1)
                    .map(|name| [name.as_bytes(), &[0]].concat());
                Vec::from_iter(names).into_iter().rev().flatten().collect()
            }
            _ => return None,
        };
        Some([file.as_bytes(), &rest].concat())
    };
    let finding = |&(fd, data): &(i32, u64)| {
        Some(Finding::Watched {
            epoll,
            fd,
            data,
            file: describe(fd)?,
        })
    };
    let mut findings: Vec<_> = registered
        .iter()
        .take(MAX_WATCHED)
        .filter_map(finding)
        .collect();
    if !registered.is_empty() && findings.len() == registered.len() {
        findings.push(Finding::AllWatched { epoll });
    }
    Some(findings)
}

fn tcp_ends(entry: &TcpNetEntry) -> Socket {
    let bytes = |ip| match ip {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let (local, remote) = (entry.local_address, entry.remote_address);
    Socket {
        family: if local.is_ipv4() {
            libc::AF_INET
        } else {
            libc::AF_INET6
        } as u16,
        kind: libc::SOCK_STREAM as u16,
        protocol: libc::IPPROTO_TCP as u16,
        local: bytes(local.ip()),
        local_port: local.port(),
        remote: bytes(remote.ip()),
        remote_port: remote.port(),
        ..Socket::new_zeroed()
    }
}
