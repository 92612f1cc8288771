//! Reads the properties of another process's descriptor that decide how long a read or write on it
//! blocks.

use std::{
    fs::Metadata,
    mem,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::{FileTypeExt, MetadataExt},
    },
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{fstat, getxattr, major, minor},
    net::sockopt::{self, Timeout},
    process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
    termios::{LocalModes, SpecialCodeIndex, tcgetattr},
};

use super::status::{TaskStatus, path_of};
use rtrace_model::{Pid, Tid};

/// Duplicates another process's descriptor, if it still refers to `inode`. This uses `pidfd_getfd`,
/// which needs Linux 5.6 and which some containers forbid.
pub fn borrow(pid: Pid, fd: i32, inode: u64) -> Option<OwnedFd> {
    let pid = rustix::process::Pid::from_raw(pid.0.cast_signed())?;
    let process = pidfd_open(pid, PidfdFlags::empty()).ok()?;
    let copy = pidfd_getfd(process, fd, PidfdGetfdFlags::empty()).ok()?;
    // The calling thread may have its own descriptor table, while this copy is from the main
    // thread's.
    fstat(&copy).ok().filter(|stat| stat.st_ino == inode)?;
    Some(copy)
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum FileKind {
    Pipe,
    Socket,
    Terminal,
    /// Devices such as `/dev/zero` and `/dev/urandom`. They never block, but a signal can cut a
    /// transfer short.
    Generator,
    Regular,
    Other,
}

pub struct ForeignFile {
    pub kind: FileKind,
    owner: (Pid, Tid),
    fd: i32,
    pub inode: u64,
}

impl ForeignFile {
    pub fn of(pid: Pid, tid: Tid, fd: i32) -> Option<Self> {
        let file = path_of(tid, &format!("fd/{fd}"))?.metadata().ok()?;
        Some(Self {
            kind: kind_of(&file),
            owner: (pid, tid),
            fd,
            inode: file.ino(),
        })
    }

    fn borrow(&self) -> Option<OwnedFd> {
        borrow(self.owner.0, self.fd, self.inode)
    }

    pub fn blocks(&self) -> bool {
        let flags = i32::from_str_radix(
            TaskStatus::of_descriptor(self.owner.1, self.fd).text("flags"),
            8,
        );
        flags.is_ok_and(|flags| flags & libc::O_NONBLOCK == 0)
    }

    /// The kernel's name for a socket's protocol, such as `TCPv6` or `UNIX-STREAM`.
    fn protocol(&self) -> Option<Vec<u8>> {
        let (path, mut name) = (path_of(self.owner.1, &format!("fd/{}", self.fd))?, [0; 32]);
        let len = getxattr(path, "system.sockprotoname", &mut name).ok()?;
        Some(name[..len].to_vec())
    }

    pub fn is_unix_socket(&self) -> bool {
        self.protocol()
            .is_some_and(|name| name.starts_with(b"UNIX"))
    }

    /// Whether this is a byte-stream socket, as opposed to one that keeps message boundaries.
    pub fn is_stream_socket(&self) -> bool {
        if let Some(socket) = self.borrow() {
            let is_sctp = self
                .protocol()
                .is_some_and(|name| name.starts_with(b"SCTP"));
            return sockopt::socket_type(socket) == Ok(rustix::net::SocketType::STREAM) && !is_sctp;
        }
        let streams: [&[u8]; 3] = [b"TCP", b"MPTCP", b"UNIX-STREAM"];
        self.protocol()
            .is_some_and(|name| streams.iter().any(|it| name.starts_with(it)))
    }

    /// A socket's `SO_RCVTIMEO` or `SO_SNDTIMEO`. The outer `None` means that it cannot be read.
    pub fn timeout(&self, which: Timeout) -> Option<Option<Duration>> {
        sockopt::socket_timeout(self.borrow()?, which).ok()
    }

    /// A socket's `SO_RCVLOWAT`.
    pub fn low_water_mark(&self) -> Option<u64> {
        let (socket, mut mark) = (self.borrow()?, 0_i32);
        let mut len = mem::size_of_val(&mark) as libc::socklen_t;
        // SAFETY: the kernel writes at most `len` bytes, which is the size of `mark`.
        let failed = unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_RCVLOWAT,
                (&raw mut mark).cast(),
                &mut len,
            )
        };
        u64::try_from(mark).ok().filter(|_| failed == 0)
    }

    /// `VMIN` and `VTIME`, if this is a terminal in non-canonical mode, where they control reads.
    pub fn raw_read_settings(&self) -> Option<(u64, Duration)> {
        let terminal = self.borrow().filter(|_| self.kind == FileKind::Terminal)?;
        // A pty master reports the settings of its slave, but its own reads do not follow them.
        let device = fstat(&terminal).ok()?.st_rdev;
        ((major(device), minor(device)) != (5, 2)).then_some(())?;
        let settings = tcgetattr(terminal).ok()?;
        let code = |index| u64::from(settings.special_codes[index]);
        let time = Duration::from_millis(100 * code(SpecialCodeIndex::VTIME));
        (!settings.local_modes.contains(LocalModes::ICANON))
            .then(|| (code(SpecialCodeIndex::VMIN), time))
    }

    /// How many bytes can be read without blocking.
    pub fn readable(&self) -> Option<u64> {
        rustix::io::ioctl_fionread(self.borrow()?).ok()
    }

    /// Whether the next read, or write if `sends`, will fail. Unlike reading `SO_ERROR`, this does
    /// not clear the error.
    pub fn has_error(&self, sends: bool) -> bool {
        let failures = if sends {
            PollFlags::ERR | PollFlags::HUP
        } else {
            PollFlags::ERR
        };
        self.borrow().is_some_and(|file| {
            let mut polled = [PollFd::new(&file, PollFlags::empty())];
            poll(&mut polled, Some(&Timespec::default())).is_ok()
                && polled[0].revents().intersects(failures)
        })
    }
}

fn kind_of(file: &Metadata) -> FileKind {
    let kind = file.file_type();
    match (major(file.rdev()), minor(file.rdev())) {
        _ if kind.is_fifo() => FileKind::Pipe,
        _ if kind.is_socket() => FileKind::Socket,
        _ if kind.is_file() || kind.is_block_device() => FileKind::Regular,
        _ if !kind.is_char_device() => FileKind::Other,
        (1, 5 | 7..=9) => FileKind::Generator,
        // Consoles and serial ports, ptys, and USB, Bluetooth and hypervisors' serial ports.
        (4 | 5 | 136..=143 | 166 | 188 | 204 | 216 | 229, _) => FileKind::Terminal,
        _ => FileKind::Other,
    }
}
