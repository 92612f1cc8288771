//! Settings for how much of a syscall's arguments is captured and decoded.

use super::limits;
use crate::Fd;

#[derive(Clone, Debug)]
pub struct Detail {
    /// `-s`: the maximum number of bytes of a buffer, and of elements of an array.
    pub string_limit: usize,
    /// The maximum number of elements of an array, where this exceeds `string_limit`.
    pub array_limit: usize,
    /// The maximum number of bytes of a buffer read from or written to a socket, where this exceeds
    /// `string_limit`. If it is not 0, all captured data also appears in
    /// [`Call::dumps`](crate::Call::dumps).
    pub socket_limit: usize,
    /// `-v`: do not abbreviate structures, arrays and environments.
    pub verbose: bool,
    pub descriptors: Descriptors,
    /// `-e read=`: the file descriptors for which all data read is hex-dumped.
    pub dump_reads: FdSet,
    /// `-e write=`: the file descriptors for which all data written is hex-dumped.
    pub dump_writes: FdSet,
    /// `-e trace-fds=`. The in-kernel filter drops only the calls that clearly do not match, so the
    /// rest must still be tested with [`Call::descriptors`](crate::Call::descriptors).
    pub only_descriptors: Option<FdSet>,
    /// Capture the working directory for syscalls that take a path but no directory descriptor.
    pub describe_cwd: bool,
    /// Copy no argument data, because calls are only counted.
    pub capture_nothing: bool,
    /// Match strace where it shows less than rtrace: `-s` limits the target that `readlink`
    /// returns, although that is a path, and IPv6 and UDP control messages are shown as raw bytes.
    pub strace_lines: bool,
}

#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub enum Descriptors {
    #[default]
    Off,
    /// `-y`
    Paths,
    /// `-yy`
    Endpoints,
}

/// Whether a syscall reads or writes the descriptor in its first argument. Used by `-e read=` and
/// `-e write=`.
#[derive(Clone, Copy, Debug)]
pub enum Transfer {
    Reads,
    Writes,
}

/// A set of descriptors, empty by default.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct FdSet {
    pub listed: Vec<Fd>,
    /// If true, the set contains every descriptor except those in `listed`.
    pub inverted: bool,
}

impl FdSet {
    pub fn contains(&self, fd: Fd) -> bool {
        self.listed.contains(&fd) != self.inverted
    }

    pub fn is_empty(&self) -> bool {
        self.listed.is_empty() && !self.inverted
    }
}

impl Default for Detail {
    fn default() -> Self {
        Self {
            string_limit: limits::DEFAULT_STRING,
            array_limit: 0,
            socket_limit: 0,
            verbose: false,
            descriptors: Descriptors::Off,
            dump_reads: FdSet::default(),
            dump_writes: FdSet::default(),
            only_descriptors: None,
            describe_cwd: false,
            capture_nothing: false,
            strace_lines: false,
        }
    }
}

impl Detail {
    /// The `socket_limit` for decoding requests: enough for one read or write of many pipelined
    /// requests, but not so much that a download is copied whole.
    pub const SOCKET_LIMIT: usize = 32 << 10;

    /// Changes the settings to capture no buffer contents, but enough to identify the descriptors
    /// that a call waited on.
    pub fn for_waits(self) -> Self {
        Self {
            string_limit: 0,
            array_limit: limits::DEFAULT_STRING,
            descriptors: Descriptors::Endpoints,
            ..self
        }
    }

    pub fn bytes(&self) -> usize {
        self.string_limit.min(limits::BUFFER)
    }

    pub fn elements(&self) -> usize {
        if self.verbose {
            limits::ELEMENTS
        } else {
            self.string_limit
                .max(self.array_limit)
                .min(limits::ELEMENTS)
        }
    }

    /// The maximum number of an exec's arguments, or environment variables, to show.
    pub fn exec_strings(&self) -> usize {
        if self.verbose {
            limits::COUNTED
        } else {
            self.string_limit.min(limits::COUNTED)
        }
    }

    pub fn describes(&self) -> bool {
        self.descriptors != Descriptors::Off
    }

    pub fn dumped(&self, transfer: Transfer) -> &FdSet {
        match transfer {
            Transfer::Reads => &self.dump_reads,
            Transfer::Writes => &self.dump_writes,
        }
    }
}
