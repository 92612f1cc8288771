//! How much of a call is captured and decoded.

use super::limits;
use crate::Fd;

#[derive(Clone, Debug)]
pub struct Detail {
    /// `-s`: the bytes of a buffer, and the elements of an array.
    pub string_limit: usize,
    /// The elements of an array, if that is more.
    pub array_limit: usize,
    /// The bytes of a buffer that goes through a socket, if that is more. Unless it is 0, all data is
    /// [dumped](crate::Call::dumps), as far as it was captured.
    pub socket_limit: usize,
    /// `-v`: whole structures, arrays and environments.
    pub verbose: bool,
    pub descriptors: Descriptors,
    /// `-e read=`: the descriptors whose input is dumped whole.
    pub dump_reads: FdSet,
    /// `-e write=`: likewise for output.
    pub dump_writes: FdSet,
    /// `-e trace-fds=`. The kernel drops only calls that plainly fail it: test the others with
    /// [`Call::descriptors`](crate::Call::descriptors).
    pub only_descriptors: Option<FdSet>,
    /// Describes the working directory for the calls that take a path but no base directory.
    pub describe_cwd: bool,
    /// Copies nothing at all, for when calls are only counted.
    pub capture_nothing: bool,
    /// Shows less where strace does: `-s` applies to the target that `readlink` returns, though it is
    /// a path, and the control messages of IPv6 and UDP are bytes.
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

/// Which way a call moves data through its first argument, for `-e read=` and `-e write=`.
#[derive(Clone, Copy, Debug)]
pub enum Transfer {
    Reads,
    Writes,
}

/// A set of descriptors, empty by default.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct FdSet {
    pub listed: Vec<Fd>,
    /// The set is all that are not listed.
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
    /// A write or a read of a deep pipeline fits, and a download is not copied whole.
    pub const SOCKET_LIMIT: usize = 32 << 10;

    /// Leaves out the program's data, and keeps what says on which descriptor a call waited.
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

    /// How many of an exec's arguments or variables are shown.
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
