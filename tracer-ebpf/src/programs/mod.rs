//! The programs, by source of events. The loader loads only those that were asked for.

mod calls;
mod exit_wakeups;
mod faults;
mod floor;
mod functions;
mod heap;
mod life;
mod plaintext;
mod samples;
mod scan;
mod signals;
mod tally;
mod tracepoints;
mod uring;
mod waits;

use aya_ebpf::{EbpfContext, programs::BtfTracePointContext};

use crate::kernel::{memory::Address, task::KernelTask};

#[inline(always)]
fn address(context: &BtfTracePointContext, index: usize) -> Address {
    Address(context.arg(index))
}

/// A tracepoint argument as a plain number, whatever type this kernel gives it. The verifier
/// assumes that a typed pointer is never null, and would remove the null checks.
#[inline(always)]
fn untyped(context: &BtfTracePointContext, index: u32) -> Address {
    Address(context.as_ptr() as u64).follow(index * 8)
}

#[inline(always)]
fn task(context: &BtfTracePointContext, index: usize) -> KernelTask {
    KernelTask(address(context, index))
}
