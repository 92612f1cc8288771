//! A page fault.

use crate::{Nanos, OpenFile};

#[derive(Clone, Copy, Debug)]
pub struct Fault<'a> {
    pub address: u64,
    pub ip: u64,
    pub is_major: bool,
    pub took: Option<Nanos>,
    /// The mapping that contains the address, and the offset within it. `None` if another thread
    /// was changing the address space at the time.
    pub mapping: Option<(Mapping<'a>, u64)>,
    /// What the instruction did with the memory. `None` if that is not known.
    pub access: Option<Access>,
    /// Whether the memory is known to be a thread's stack. Only the main thread's stack has the
    /// name `[stack]`, and the others are `[anon]`.
    pub is_stack: bool,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Access {
    Read,
    Write,
    Execute,
}

impl Access {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Execute => "execute",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Mapping<'a> {
    File(OpenFile<'a>),
    /// A name as in `/proc/PID/maps`, such as `[heap]`, or else `[anon]`.
    Named(&'a [u8]),
}

impl Mapping<'_> {
    /// Appends the mapping's path or name, unescaped.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::File(file) => file.write_path(out),
            Self::Named(name) => out.extend_from_slice(name),
        }
    }
}
