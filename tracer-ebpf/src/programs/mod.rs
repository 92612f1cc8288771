//! The programs, by source of events. The loader loads only those that were asked for.

mod calls;
mod faults;
mod floor;
mod life;
mod samples;
mod scan;
mod signals;
mod tally;
mod waits;

use aya_ebpf::programs::BtfTracePointContext;

use crate::kernel::{memory::Address, task::Task};

#[inline(always)]
fn address(context: &BtfTracePointContext, index: usize) -> Address {
    Address(context.arg(index))
}

#[inline(always)]
fn task(context: &BtfTracePointContext, index: usize) -> Task {
    Task(address(context, index))
}
