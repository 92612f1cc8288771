//! `--tls`: how the loader describes a TLS library's function, and the records that its probes send.

/// The most bytes of plaintext in one record.
pub const PLAINTEXT_CHUNK: usize = 4096;
/// The value of [`Plaintext::fd`] for a C library, whose call runs on one thread from start to end.
pub const IN_THREAD: i32 = -1;
/// The value of [`Plaintext::fd`] for a Go connection whose socket was not found.
pub const NO_SOCKET: i32 = -2;

layouts! {
    /// The body of a `PLAINTEXT` record. `flags` is one of [`step`]. The bytes follow.
    pub struct Plaintext {
        /// The address of the library's object for the connection.
        pub session: u64,
        /// When the call of the library began.
        pub entered: u64,
        /// How many bytes the call read, was offered or accepted.
        pub total: u64,
        /// How many bytes after those of this record will not be sent.
        pub missing: u64,
        /// How many of the call's bytes were in earlier records.
        pub offset: u32,
        /// The connection's socket, [`IN_THREAD`] or [`NO_SOCKET`].
        pub fd: i32,
    }
}

pub mod step {
    /// A read has returned. `total` is 0 if it failed.
    pub const READ: u16 = 0;
    /// A write has begun.
    pub const OFFERED: u16 = 1;
    /// A write has returned. No bytes follow.
    pub const ACCEPTED: u16 = 2;
    pub const FREED: u16 = 3;
    /// A read has returned data, but its entry was not seen, so its session and buffer are unknown.
    pub const MISSED: u16 = 4;
}

/// What a probed function does.
pub mod operation {
    pub const READ: u64 = 0;
    pub const WRITE: u64 = 1;
    pub const FREE: u64 = 2;
}

/// Indexes into the `values` of a function's [`UprobeSpec`](crate::uprobe::UprobeSpec).
pub mod value {
    /// A constant from [`operation`](super::operation).
    pub const OPERATION: usize = 0;
    /// A constant: the most bytes to copy of one call.
    pub const LIMIT: usize = 1;
    /// A constant: not 0 if the length and the result are 32 bits wide.
    pub const IS_NARROW: usize = 2;
    pub const SESSION: usize = 3;
    pub const BUFFER: usize = 4;
    pub const LENGTH: usize = 5;
    /// Where the function stores its count of bytes, or 0 if it returns the count.
    pub const COUNT_AT: usize = 6;
}
