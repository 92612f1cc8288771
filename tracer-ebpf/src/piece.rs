//! Pieces: the variable part of a record. Each is a [`Piece`], then `len` bytes, then padding to a
//! multiple of eight.
//!
//! A copy that fails leaves no piece, so whatever a decoder looks for and does not find is
//! unreadable, be the cause a bad pointer, a spent budget or a lost record.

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
        /// Not 0 if this goes on from the piece before it. The decoder joins the two.
        pub continues: u8,
        pub reserved: u8,
    }

    /// An open file. Its names follow, each ended by NUL, from the file itself up towards the root
    /// of the task. A socket has a [`Socket`] in their place.
    pub struct File {
        pub inode: u64,
        pub size: u64,
        pub modified_seconds: u64,
        /// The file system's `s_magic`, which tells pipes and anonymous inodes from paths.
        pub magic: u32,
        /// The kernel's own encoding: the major number is above the low 20 bits.
        pub device: u32,
        pub special_device: u32,
        pub mode: u16,
        /// Bits of [`file_flag`].
        pub flags: u16,
    }

    /// A socket's ends. A Unix socket's `sun_path` follows, if it has one.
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

    /// Where in the program a call was made.
    pub struct Site {
        pub ip: u64,
        pub sp: u64,
    }

    /// What a call spent off the CPU and in page faults.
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
    /// The string at `key`, without its NUL. It may be longer if it fills the step's limit. One
    /// of `CHUNK - 1` bytes or more goes on in further pieces, and is whole only if it ends in NUL.
    pub const STRING: u8 = 1;
    /// A [`File`](super::File) for the descriptor `key`, sign-extended; `AT_FDCWD` is the working
    /// directory. There is none for a descriptor that is not open.
    pub const FILE: u8 = 2;
    /// A [`Site`](super::Site).
    pub const SITE: u8 = 3;
    /// A [`Spent`](super::Spent). `key` says what was [`measured`](super::measured).
    pub const SPENT: u8 = 4;
    /// The kernel's copy of the file name, after an exec whose entry met cold memory. For
    /// `execveat` with a descriptor and a relative name it begins with `/dev/fd/N`.
    pub const EXEC_PATH: u8 = 5;
    /// The start of the new image's arguments, each ended by NUL, after such an exec. `key` is
    /// their whole length, with [`INTERPRETED`](super::INTERPRETED) set for a script.
    pub const EXEC_ARGS: u8 = 6;
    /// Likewise the environment.
    pub const EXEC_ENV: u8 = 7;
    /// The counts after such an exec: `key` has the arguments in its low half, and the variables in
    /// its high half.
    pub const EXEC_COUNTS: u8 = 8;
    /// Continues `EXEC_ARGS` or `EXEC_ENV`. It means nothing if the piece before it was lost.
    pub const EXEC_MORE: u8 = 9;
}

/// An interpreter's words have replaced the first argument.
pub const INTERPRETED: u64 = 1 << 63;

pub mod measured {
    pub const WAITS: u64 = 1;
    pub const MINOR_FAULTS: u64 = 2;
    pub const MAJOR_FAULTS: u64 = 4;
}

pub mod phase {
    /// Copied as the call began.
    pub const ENTRY: u8 = 0;
    /// The entry's plan, run again at the exit, since a page was cold or the entry was not seen.
    pub const LATE: u8 = 1;
    /// Copied as the call returned.
    pub const EXIT: u8 = 2;
}

pub mod file_flag {
    pub const DELETED: u16 = 1;
    /// The names stop short of the root.
    pub const CUT: u16 = 2;
    /// The file is in no directory (a pipe, an anonymous inode, a memfd): its one name is a label.
    pub const PSEUDO: u16 = 4;
    /// A [`Socket`](super::Socket) follows in place of names.
    pub const SOCKET: u16 = 8;
    /// The task has changed its root. An empty name follows the file's names, and then come those
    /// of that root, up to the top of the mount namespace.
    pub const ROOT_NAMED: u16 = 16;
    /// The names of the root stop short of the top.
    pub const ROOT_CUT: u16 = 32;

    // These files have no size or date, so those fields say what the descriptor stands for.

    /// `size` is the id of a process that is not reaped yet, or 0 outside the loader's namespace.
    pub const PIDFD: u16 = 64;
    /// `size` is the count. `modified_seconds` is the id, with bit 32 set for a semaphore.
    pub const EVENTFD: u16 = 128;
    /// `size` is the set of signals, from bit 0 for signal 1.
    pub const SIGNALFD: u16 = 256;
    /// `size` is the terminal's number under `/dev/pts`.
    pub const PTY_MASTER: u16 = 512;
}
