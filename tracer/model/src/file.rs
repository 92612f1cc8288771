//! The file behind a descriptor or a mapping, as the kernel described it.

use std::net::{IpAddr, SocketAddr};

use linux_raw_sys::general::{ANON_INODE_FS_MAGIC, NSFS_MAGIC, PID_FS_MAGIC, PIPEFS_MAGIC};
use rtrace_ebpf::piece::{File, Socket, file_flag};
use zerocopy::{FromBytes, IntoBytes};

use super::Pid;

/// The kinds of file for which `size` holds some other value, such as a pid or a signal mask.
const HANDLES: u16 =
    file_flag::PIDFD | file_flag::EVENTFD | file_flag::SIGNALFD | file_flag::PTY_MASTER;

#[derive(Clone, Copy, Debug)]
pub struct OpenFile<'a> {
    pub stat: File,
    rest: &'a [u8],
}

/// The state of an eventfd.
#[derive(Clone, Copy, Debug)]
pub struct EventCounter {
    pub count: u64,
    pub id: u32,
    pub is_semaphore: bool,
}

/// The directory that a task has made its root, as with `chroot`.
#[derive(Clone, Copy, Debug)]
pub struct ChangedRoot<'a> {
    names: &'a [u8],
    /// Whether the start of its path is missing.
    pub is_cut: bool,
}

impl ChangedRoot<'_> {
    pub fn write_path(&self, out: &mut Vec<u8>) {
        write_names(out, self.names);
    }
}

/// Appends a path. `names` lists its components from the file up to the root, separated by NULs.
fn write_names(out: &mut Vec<u8>, names: &[u8]) {
    for name in names.rsplit(|&byte| byte == 0) {
        out.push(b'/');
        out.extend_from_slice(name);
    }
}

impl<'a> OpenFile<'a> {
    /// Reads the bytes of a `FILE` piece.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (stat, rest) = File::read_from_prefix(bytes).ok()?;
        Some(Self { stat, rest })
    }

    /// The bytes of this file's piece without its size, modification time and other changing state,
    /// so that they identify the file.
    pub fn identity(&self) -> Box<[u8]> {
        let stat = File {
            size: 0,
            modified_seconds: 0,
            flags: self.stat.flags & !HANDLES,
            ..self.stat
        };
        [stat.as_bytes(), self.rest].concat().into()
    }

    fn has(&self, flag: u16) -> bool {
        self.stat.flags & flag != 0
    }

    /// Whether the file has been unlinked. A memfd counts too, though it never had a directory
    /// entry.
    pub fn is_deleted(&self) -> bool {
        let memfd = self.has(file_flag::PSEUDO) && self.rest.starts_with(b"memfd:");
        self.has(file_flag::DELETED) && !self.has(file_flag::PSEUDO | file_flag::SOCKET) || memfd
    }

    /// Whether the start of its path is missing.
    pub fn is_cut(&self) -> bool {
        self.has(file_flag::CUT)
    }

    /// A socket's ends, and its `sun_path`, which may be empty.
    pub fn socket(&self) -> Option<(Socket, &'a [u8])> {
        self.has(file_flag::SOCKET)
            .then(|| Socket::read_from_prefix(self.rest).ok())?
    }

    /// The two ends of a TCP or UDP socket. A port is 0 until it is bound or connected.
    pub fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        let (ends, _) = self.socket()?;
        let ip = |bytes: [u8; 16]| match i32::from(ends.family) {
            libc::AF_INET => Some(IpAddr::from(*bytes.first_chunk::<4>()?)),
            libc::AF_INET6 => Some(IpAddr::from(bytes).to_canonical()),
            _ => None,
        };
        Some((
            (ip(ends.local)?, ends.local_port).into(),
            (ip(ends.remote)?, ends.remote_port).into(),
        ))
    }

    pub fn is_pipe(&self) -> bool {
        u32::from(self.stat.mode) & libc::S_IFMT == libc::S_IFIFO
    }

    /// The process that a pidfd refers to, until that process is reaped.
    pub fn process(&self) -> Option<Pid> {
        (self.has(file_flag::PIDFD) && self.stat.size != 0).then_some(Pid(self.stat.size as u32))
    }

    pub fn counter(&self) -> Option<EventCounter> {
        self.has(file_flag::EVENTFD).then_some(EventCounter {
            count: self.stat.size,
            id: self.stat.modified_seconds as u32,
            is_semaphore: self.stat.modified_seconds >> 32 != 0,
        })
    }

    /// The signals that a signalfd accepts, as a mask in which bit 0 is signal 1.
    pub fn signals(&self) -> Option<u64> {
        self.has(file_flag::SIGNALFD).then_some(self.stat.size)
    }

    /// For the master side of a terminal, its number under `/dev/pts`.
    pub fn terminal(&self) -> Option<u32> {
        self.has(file_flag::PTY_MASTER)
            .then_some(self.stat.size as u32)
    }

    /// The task's root directory, if that is not the root of its mount namespace.
    pub fn root(&self) -> Option<ChangedRoot<'a>> {
        self.has(file_flag::ROOT_NAMED).then(|| ChangedRoot {
            names: self.names().1,
            is_cut: self.has(file_flag::ROOT_CUT),
        })
    }

    /// The path's components below the task's root, and the components of that root.
    fn names(&self) -> (&'a [u8], &'a [u8]) {
        let (below, root) = match self.rest {
            all if !self.has(file_flag::ROOT_NAMED) => (all, &[][..]),
            [0, root @ ..] => (&[][..], root),
            all => match memchr::memmem::find(all, b"\0\0") {
                Some(end) => (&all[..end], &all[end + 2..]),
                None => (all, &[][..]),
            },
        };
        let trimmed = |names: &'a [u8]| names.strip_suffix(b"\0").unwrap_or(names);
        (trimmed(below), trimmed(root))
    }

    /// Appends the file's name as `/proc/PID/fd` shows it, unescaped: a path, `pipe:[7]` and so on.
    /// A path whose start is missing begins with `...`.
    pub fn write_path(&self, out: &mut Vec<u8>) {
        let (names, _) = self.names();
        let mut numbered = |kind: &[u8]| {
            out.extend_from_slice(kind);
            out.extend_from_slice(b":[");
            out.extend_from_slice(itoa::Buffer::new().format(self.stat.inode).as_bytes());
            out.push(b']');
        };
        match self.stat.magic {
            _ if self.has(file_flag::SOCKET) => numbered(b"socket"),
            PIPEFS_MAGIC => numbered(b"pipe"),
            NSFS_MAGIC if self.has(file_flag::PSEUDO) => {
                numbered(if matches!(names, b"" | b"/") {
                    b"ns"
                } else {
                    names
                });
            }
            PID_FS_MAGIC => out.extend_from_slice(b"anon_inode:[pidfd]"),
            ANON_INODE_FS_MAGIC => {
                out.extend_from_slice(b"anon_inode:");
                out.extend_from_slice(names);
            }
            _ => {
                if self.is_cut() {
                    out.extend_from_slice(b"...");
                }
                write_names(out, names);
            }
        }
    }
}
