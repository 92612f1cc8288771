//! A syscall, and the totals of calls that are counted in the kernel.

use crate::{Abi, Call, Errno, Nanos};

#[derive(Clone, Copy, Debug)]
pub struct Syscall<'a> {
    pub call: Call<'a>,
    /// The raw arguments. Registers that the syscall does not use are 0.
    pub registers: &'a [u64; 6],
    /// The call's duration, or `None` if its entry was not seen.
    pub took: Option<Nanos>,
    pub outcome: CallOutcome,
    /// The user-space instruction pointer at the call.
    pub ip: Option<u64>,
    pub spent: CallTime,
    /// Whether a [`Tallied`] also counts this call, so that a summary must not count it again.
    pub is_tallied: bool,
    pub tampering: Tampering,
}

/// What fault injection did to a call.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Tampering {
    /// The syscall was not executed, and its result was injected.
    pub is_faked: bool,
    pub is_delayed: bool,
    pub is_signalled: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum CallOutcome {
    Succeeded,
    Failed,
    /// The call is still in progress, or the task exited during it.
    Unfinished,
    /// The trace ended before the call returned.
    Detached,
}

/// Waits and page faults that belong to a syscall. Each field is `None` unless it was traced.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallTime {
    /// The time spent blocked, and the time spent waiting for a CPU.
    pub off_cpu: Option<(Nanos, Nanos)>,
    pub minor_faults: Option<u32>,
    pub major_faults: Option<u32>,
    /// For a read from a socket, the least time for which its data had been in the kernel when the
    /// call returned. For an accept, the same for what the new connection has received.
    pub queued: Option<Nanos>,
}

/// In-kernel totals for calls with the same number, error and duration bucket.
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
    /// Splits the call's duration into time on a CPU, time blocked, and time waiting for a CPU.
    pub fn account(&self) -> Option<[Nanos; 3]> {
        let (blocked, runnable) = self.spent.off_cpu?;
        Some([self.took? - blocked - runnable, blocked, runnable])
    }
}
