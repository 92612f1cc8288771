//! Finds the processes that have the other end of a pipe or socket, or hold a lock on a file.

use std::{
    hash::BuildHasher,
    time::{Duration, Instant},
};

use procfs::{
    net::{TcpNetEntry, TcpState, UnixState},
    process::{FDInfo, FDPermissions, FDTarget},
};
use rustc_hash::{FxBuildHasher, FxHashMap};
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};

use super::{
    descriptors::may_be_tcp,
    identity::open,
    tcp::{TcpEnds, TcpPeer, TcpSockets},
};
use crate::{
    processes, sockets,
    status::{TaskStatus, path_of, text_of},
};
use rtrace_model::{Pid, Tid};

/// How long one scan of all processes' descriptors is reused: at least, and if it has answered every
/// question. A scan is so slow that repeating it would leave little time to look at threads.
const SHORTEST_LIFETIME: Duration = Duration::from_millis(100);
const LONGEST_LIFETIME: Duration = Duration::from_secs(1);

/// A short-lived cache of which processes have which pipes, sockets and files open.
#[derive(Default)]
pub struct Holders {
    /// Every process's descriptors, keyed by the inode of the pipe or socket, or by a hash of the
    /// path.
    open: Option<FxHashMap<u64, Vec<OpenDescriptor>>>,
    tcp: TcpSockets,
    /// The inodes of the listening Unix sockets in each process's network namespace.
    unix_listeners: FxHashMap<Pid, Vec<u64>>,
    created: Option<Instant>,
    is_doubted: bool,
}

#[derive(Clone, Copy)]
struct OpenDescriptor {
    pid: Pid,
    fd: i32,
    mode: FDPermissions,
}

fn digest(target: &FDTarget) -> Option<u64> {
    match target {
        // Sockets and pipes get their inode numbers from the same counter, so they do not collide.
        FDTarget::Socket(inode) | FDTarget::Pipe(inode) => Some(*inode),
        FDTarget::Path(path) => Some(FxBuildHasher.hash_one(path)),
        _ => None,
    }
}

fn scan() -> FxHashMap<u64, Vec<OpenDescriptor>> {
    let mut found = FxHashMap::<_, Vec<_>>::default();
    for pid in processes::all().filter(|pid| pid.0 != std::process::id()) {
        let descriptors = open(Tid(pid.0)).and_then(|it| it.fd().ok());
        for info in descriptors.into_iter().flatten().flatten() {
            if let Some(digest) = digest(&info.target) {
                let (fd, mode) = (info.fd, info.mode());
                found
                    .entry(digest)
                    .or_default()
                    .push(OpenDescriptor { pid, fd, mode });
            }
        }
    }
    found
}

impl Holders {
    /// Drops the cached scan if it is too old. Call this before each round of look-ups.
    pub fn expire(&mut self) {
        let lifetime = if self.is_doubted {
            SHORTEST_LIFETIME
        } else {
            LONGEST_LIFETIME
        };
        if self.created.is_none_or(|it| it.elapsed() > lifetime) {
            let mut tcp = std::mem::take(&mut self.tcp);
            tcp.forget_tables();
            *self = Self {
                tcp,
                ..Self::default()
            };
            self.created = Some(Instant::now());
        }
    }

    /// Has the scan repeated soon, because it may be too old for a question that was asked.
    pub fn doubt(&mut self) {
        self.is_doubted = true;
    }

    /// Notes a TCP socket's addresses, with which its peer is found much faster.
    pub fn note_ends(&mut self, inode: u64, ends: TcpEnds) {
        self.tcp.note_ends(inode, ends);
    }

    fn of(&mut self, digest: u64) -> &[OpenDescriptor] {
        let open = self.open.get_or_insert_with(scan);
        open.get(&digest).map_or(&[], |it| it)
    }

    /// The processes that have the other end of the pipe or socket `own`. They may include `pid`.
    /// `None` if that end is not known, which a new scan of descriptors would not change.
    pub fn peers(&mut self, pid: Pid, own: &FDInfo) -> Option<Vec<Pid>> {
        Some(pids(self.other_ends(pid, own)?))
    }

    /// Whether `pid` itself has the other end of `own`, in non-blocking mode. A parent that has only
    /// forgotten to close its child's end of a pipe has left that end blocking.
    pub fn is_self_pipe(&mut self, pid: Pid, own: &FDInfo) -> bool {
        let is_nonblocking = |end: &OpenDescriptor| {
            let details = TaskStatus::of_descriptor(Tid(pid.0), end.fd);
            i32::from_str_radix(details.text("flags"), 8).is_ok_and(|it| it & libc::O_NONBLOCK != 0)
        };
        let mut ends = self.other_ends(pid, own).into_iter().flatten();
        ends.any(|end| end.pid == pid && is_nonblocking(end))
    }

    /// Whether a process may have more than one client: it listens on a Unix socket, or on a TCP port
    /// where several connections are open or waiting to be accepted.
    pub fn has_several_clients(&mut self, pid: Pid) -> bool {
        let Some(process) = open(Tid(pid.0)) else {
            return false;
        };
        let descriptors = process.fd().into_iter().flatten().flatten();
        let sockets = FxHashMap::from_iter(descriptors.filter_map(|it| match it.target {
            FDTarget::Socket(inode) => Some((inode, it.fd)),
            _ => None,
        }));
        if sockets.is_empty() {
            return false;
        }
        let has_tcp = sockets.values().any(|fd| may_be_tcp(Tid(pid.0), *fd));
        let table = if has_tcp { self.tcp.table_of(pid) } else { &[] };
        let own = table.iter().filter(|it| sockets.contains_key(&it.inode));
        let (listeners, connected): (Vec<_>, Vec<_>) =
            own.partition(|it| it.state == TcpState::Listen);
        let is_accepted = |it: &&&TcpNetEntry| {
            listeners
                .iter()
                .any(|listener| listener.local_address.port() == it.local_address.port())
        };
        // A listener's `rx_queue` is the length of its accept queue.
        let has_queue = listeners.iter().any(|it| it.rx_queue != 0);
        if has_queue || connected.iter().filter(is_accepted).count() > 1 {
            return true;
        }
        let on_paths = self.unix_listeners.entry(pid).or_insert_with(|| {
            let all = process.unix().into_iter().flatten();
            let listeners =
                all.filter(|it| it.state == UnixState::UNCONNECTED && it.path.is_some());
            listeners.map(|it| it.inode).collect()
        });
        on_paths.iter().any(|inode| sockets.contains_key(inode))
    }

    fn other_ends(
        &mut self,
        pid: Pid,
        own: &FDInfo,
    ) -> Option<impl Iterator<Item = &OpenDescriptor>> {
        let (digest, wanted) = match own.target {
            FDTarget::Socket(inode) => {
                let unix = sockets::peer_of(inode as u32).map(u64::from);
                (
                    unix.or_else(|| self.tcp_peer(pid, own.fd, inode))?,
                    FDPermissions::empty(),
                )
            }
            FDTarget::Path(_) if !is_fifo(pid, own.fd) => return None,
            _ if own.mode().contains(FDPermissions::READ) => {
                (digest(&own.target)?, FDPermissions::WRITE)
            }
            _ => (digest(&own.target)?, FDPermissions::READ),
        };
        Some(
            self.of(digest)
                .iter()
                .filter(move |it| it.mode.contains(wanted)),
        )
    }

    /// The inode of the socket at the other end, if `fd` is a local TCP connection.
    fn tcp_peer(&mut self, pid: Pid, fd: i32, inode: u64) -> Option<u64> {
        may_be_tcp(Tid(pid.0), fd).then_some(())?;
        let peer = self.tcp.peer(pid, inode);
        self.is_doubted |= peer.is_none();
        match peer? {
            TcpPeer::Socket(inode) => Some(inode),
            TcpPeer::Elsewhere => None,
        }
    }

    /// The processes that hold a conflicting lock on the file `own`. `/proc/locks` is not enough:
    /// for a `flock` it names the process that took the lock, which may have exited, and for an
    /// open file description lock it names none.
    pub fn lock_holders(
        &mut self,
        pid: Pid,
        own: &FDInfo,
        conflicts: impl Fn(&HeldLock<'_>) -> bool,
    ) -> Option<Vec<Pid>> {
        // A lock can pass to a process that has only just opened the file.
        self.doubt();
        let holds = |it: &&OpenDescriptor| {
            let details = text_of(Tid(it.pid.0), &format!("fdinfo/{}", it.fd));
            (it.pid, it.fd) != (pid, own.fd)
                && details
                    .lines()
                    .filter_map(HeldLock::parse)
                    .any(|it| conflicts(&it))
        };
        Some(pids(self.of(digest(&own.target)?).iter().filter(holds)))
    }
}

pub struct HeldLock<'a> {
    /// `FLOCK`, `POSIX` or `OFDLCK`.
    pub kind: &'a str,
    pub is_exclusive: bool,
    pub first: u64,
    pub last: u64,
}

impl<'a> HeldLock<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let words = Vec::from_iter(line.strip_prefix("lock:")?.split_whitespace());
        let [_, kind, _, access, _, _, first, last] = words[..] else {
            return None;
        };
        Some(Self {
            kind,
            is_exclusive: access == "WRITE",
            first: first.parse().ok()?,
            last: last.parse().unwrap_or(u64::MAX),
        })
    }
}

fn pids<'a>(descriptors: impl Iterator<Item = &'a OpenDescriptor>) -> Vec<Pid> {
    let mut pids = Vec::from_iter(descriptors.map(|it| it.pid));
    pids.dedup();
    pids
}

/// Uses cached attributes only, because the file system may be the very thing that hangs.
fn is_fifo(pid: Pid, fd: i32) -> bool {
    let link = path_of(Tid(pid.0), &format!("fd/{fd}")).unwrap_or_default();
    let stat = statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE);
    stat.is_ok_and(|it| FileType::from_raw_mode(it.stx_mode.into()) == FileType::Fifo)
}
