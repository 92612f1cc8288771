//! Pieces: the variable part of a record. Each is a [`Piece`], then `len` bytes, then padding to a
//! multiple of eight.
//!
//! A failed copy leaves no piece. So the decoder shows any value that it cannot find as unreadable,
//! whether the cause was a bad pointer, an exhausted budget or a lost record.

/// The most bytes in one piece as the kernel sends it; also `PATH_MAX`.
pub const CHUNK: usize = 4096;

layouts! {
    pub struct Piece {
        /// An address or a descriptor: see [`kind`].
        pub key: u64,
        pub len: u32,
        pub kind: u8,
        /// One of [`phase`].
        pub phase: u8,
        /// Not 0 if this piece continues the previous one. The decoder joins the two.
        pub continues: u8,
        pub reserved: u8,
    }

    /// An open file. The components of its path follow, each ended by NUL, from the file itself up
    /// to the task's root. For a socket, a [`Socket`] follows instead.
    pub struct File {
        pub inode: u64,
        pub size: u64,
        pub modified_seconds: u64,
        /// The file system's `s_magic`, which tells pipes and anonymous inodes from paths.
        pub magic: u32,
        /// The device number, in the kernel's own encoding: the major number is above the low 20
        /// bits.
        pub device: u32,
        pub special_device: u32,
        pub mode: u16,
        /// Bits of [`file_flag`].
        pub flags: u16,
    }

    /// A socket's type and addresses. A Unix socket's `sun_path` follows, if it has one.
    pub struct Socket {
        pub family: u16,
        pub kind: u16,
        pub protocol: u16,
        /// Ports are in the host's byte order.
        pub local_port: u16,
        pub remote_port: u16,
        pub reserved: u16,
        pub netlink_port: u32,
        /// An IPv4 address takes the first four bytes.
        pub local: [u8; 16],
        pub remote: [u8; 16],
        /// The inode of a Unix socket's peer, or 0.
        pub peer_inode: u64,
    }

    /// A private mapping that its process has never written to, so that it still holds the bytes
    /// of its file, or zeros.
    pub struct Pristine {
        pub start: u64,
        pub end: u64,
        /// The file offset of `start`.
        pub offset: u64,
        /// Not 0 if the mapping has a file, which a `MAPPED_FILE` piece then describes.
        pub has_file: u64,
    }

    /// Where in the program a call was made.
    pub struct Site {
        pub ip: u64,
        pub sp: u64,
    }

    /// The nanoseconds that a syscall spent off the CPU, and the page faults that it took.
    pub struct Spent {
        pub blocked: u64,
        pub runnable: u64,
        pub minor_faults: u32,
        pub major_faults: u32,
    }
}

pub mod kind {
    /// The task's memory at the address `key`.
    pub const BYTES: u8 = 0;
    /// The string at `key`, without its NUL. If it fills the step's limit, it may have been
    /// truncated. A string of `CHUNK - 1` bytes or more continues in further pieces, and is
    /// complete only if the last ends in NUL.
    pub const STRING: u8 = 1;
    /// A [`File`](super::File) for the descriptor `key`, sign-extended; `AT_FDCWD` is the working
    /// directory. For another process's descriptor, see [`foreign_owner`](super::foreign_owner).
    /// There is none for a descriptor that is not open.
    pub const FILE: u8 = 2;
    /// A [`Site`](super::Site).
    pub const SITE: u8 = 3;
    /// A [`Spent`](super::Spent). `key` says what was [`measured`](super::measured).
    pub const SPENT: u8 = 4;
    /// The kernel's copy of an exec's file name. The `EXEC_*` pieces are sent if the entry could
    /// not read memory that was not resident. For `execveat` with a descriptor and a relative name,
    /// the path begins with `/dev/fd/N`.
    pub const EXEC_PATH: u8 = 5;
    /// The start of the new program's arguments, each ended by NUL. `key` is their total length,
    /// with [`INTERPRETED`](super::INTERPRETED) set for a script.
    pub const EXEC_ARGS: u8 = 6;
    /// The start of the new program's environment, in the same form as `EXEC_ARGS`.
    pub const EXEC_ENV: u8 = 7;
    /// The new program's counts: `key` has the number of arguments in its low half, and the number
    /// of environment variables in its high half.
    pub const EXEC_COUNTS: u8 = 8;
    /// Continues `EXEC_ARGS` or `EXEC_ENV`. It means nothing if the piece before it was lost.
    pub const EXEC_MORE: u8 = 9;
    /// A `BYTES` piece that could not be read even at the exit. It holds the length, as a `u64`.
    pub const UNREAD_BYTES: u8 = 10;
    /// A `STRING` piece that could not be read even at the exit. It holds the limit, as a `u64`.
    pub const UNREAD_STRING: u8 = 11;
    /// A [`Pristine`](super::Pristine) for the mapping that holds the last unread address.
    pub const PRISTINE: u8 = 12;
    /// A [`File`](super::File) for the mapping in the `PRISTINE` piece.
    pub const MAPPED_FILE: u8 = 13;
    /// A [`CurrentTask`](crate::runtimes::tasks::CurrentTask), or its start.
    pub const CURRENT_TASK: u8 = 14;
    /// It has no bytes. `key` is a time by which the data that a read returns had reached its
    /// socket, or by which an accepted connection had received all that it has.
    pub const ARRIVED: u8 = 15;
}

/// If the `key` of a `FILE` piece is for another process's descriptor, that process's pid as the
/// caller sees it. Such a key has the pid in its high half, and the descriptor in its low half.
#[inline(always)]
pub fn foreign_owner(key: u64) -> Option<u32> {
    let pid = (key >> 32) as i32;
    (pid > 0).then_some(pid as u32)
}

/// In the `key` of `EXEC_ARGS`: the program is a script, so the kernel has replaced the first
/// argument with the interpreter's command line.
pub const INTERPRETED: u64 = 1 << 63;

pub mod measured {
    pub const WAITS: u64 = 1;
    pub const MINOR_FAULTS: u64 = 2;
    pub const MAJOR_FAULTS: u64 = 4;
}

pub mod phase {
    /// Copied as the call began.
    pub const ENTRY: u8 = 0;
    /// Copied by running the entry's plan again at the exit, because a page was not resident or the
    /// entry was not seen.
    pub const LATE: u8 = 1;
    /// Copied as the call returned.
    pub const EXIT: u8 = 2;
}

pub mod file_flag {
    pub const DELETED: u16 = 1;
    /// The path is truncated: its components do not reach the root.
    pub const CUT: u16 = 2;
    /// The file is in no directory (a pipe, an anonymous inode, a memfd): its one name is a label.
    pub const PSEUDO: u16 = 4;
    /// A [`Socket`](super::Socket) follows in place of names.
    pub const SOCKET: u16 = 8;
    /// The task has changed its root. The file's components are followed by an empty name, and then
    /// by the components of that root, up to the top of the mount namespace.
    pub const ROOT_NAMED: u16 = 16;
    /// The root's path is truncated: it does not reach the top of the mount namespace.
    pub const ROOT_CUT: u16 = 32;

    // The files below have no size or modification time, so those fields hold other details.

    /// A pidfd of a process that is not yet reaped. `size` is its pid, or 0 outside the loader's
    /// namespace.
    pub const PIDFD: u16 = 64;
    /// `size` is the count. `modified_seconds` is the id, with bit 32 set for a semaphore.
    pub const EVENTFD: u16 = 128;
    /// `size` is the set of signals, from bit 0 for signal 1.
    pub const SIGNALFD: u16 = 256;
    /// `size` is the terminal's number under `/dev/pts`.
    pub const PTY_MASTER: u16 = 512;
}
