//! A syscall, and the totals of calls that the kernel counts by itself.

use crate::{Abi, Call, Errno, Nanos};

#[derive(Clone, Copy, Debug)]
pub struct Syscall<'a> {
    pub call: Call<'a>,
    /// Its arguments, undecoded. Those that it does not take are 0.
    pub registers: &'a [u64; 6],
    /// Unknown if the entry was not seen.
    pub took: Option<Nanos>,
    pub outcome: CallOutcome,
    /// Where the program made it.
    pub ip: Option<u64>,
    pub spent: CallTime,
    /// A [`Tallied`] counts it.
    pub is_tallied: bool,
    pub tampering: Tampering,
}

/// What fault injection did to a call.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Tampering {
    /// It was not made, and its result is made up.
    pub is_faked: bool,
    pub is_delayed: bool,
    pub is_signalled: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum CallOutcome {
    Succeeded,
    Failed,
    /// It is in progress, or the task ended in it.
    Unfinished,
    /// The trace ended first.
    Detached,
}

/// Each part is known only if it was traced.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallTime {
    /// Blocked, and waiting for a CPU.
    pub off_cpu: Option<(Nanos, Nanos)>,
    pub minor_faults: Option<u32>,
    pub major_faults: Option<u32>,
}

/// Calls of one kind, with one result, and of about one length.
#[derive(Clone, Copy, Debug)]
pub struct Tallied {
    pub abi: Abi,
    pub number: u32,
    pub errno: Option<Errno>,
    pub bucket: u16,
    pub calls: u64,
    pub total: Nanos,
    pub longest: Nanos,
}

impl Syscall<'_> {
    /// On the CPU, blocked, and waiting for a CPU.
    pub fn account(&self) -> Option<[Nanos; 3]> {
        let (blocked, runnable) = self.spent.off_cpu?;
        Some([self.took? - blocked - runnable, blocked, runnable])
    }
}
