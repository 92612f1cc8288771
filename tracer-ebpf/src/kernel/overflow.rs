//! Reads `bpf_perf_event_data`, the context of a program that runs when a perf event overflows.
//!
//! The context begins with the registers, so its layout differs between x86-64 and arm64. The
//! verifier requires constant offsets into it. The loads are assembly, because the compiler would
//! merge the two into one load at a variable offset.

use core::arch::asm;

use aya_ebpf::{EbpfContext, programs::PerfEventContext};
use rtrace_ebpf::control::option;

use super::settings::on;

const X86_64_REGISTERS: usize = 21 * 8;
const ARM64_REGISTERS: usize = 34 * 8;

#[inline(always)]
fn word<const AT: usize>(context: &PerfEventContext) -> u64 {
    let value;
    // SAFETY: the verifier checks the offset against this architecture's context.
    unsafe {
        asm!("{0} = *(u64 *)({1} + {2})", out(reg) value, in(reg) context.as_ptr(), const AT,
            options(readonly, nostack));
    }
    value
}

#[inline(always)]
fn field<const X86_64: usize, const ARM64: usize>(context: &PerfEventContext) -> u64 {
    if on(option::ARM64) {
        word::<ARM64>(context)
    } else {
        word::<X86_64>(context)
    }
}

#[inline(always)]
pub fn ip(context: &PerfEventContext) -> u64 {
    field::<{ 16 * 8 }, { 32 * 8 }>(context)
}

/// On arm64, the processor's state.
#[inline(always)]
pub fn arm64_state(context: &PerfEventContext) -> u64 {
    word::<{ 33 * 8 }>(context)
}

#[inline(always)]
pub fn period(context: &PerfEventContext) -> u64 {
    field::<X86_64_REGISTERS, ARM64_REGISTERS>(context)
}

#[inline(always)]
pub fn address(context: &PerfEventContext) -> u64 {
    field::<{ X86_64_REGISTERS + 8 }, { ARM64_REGISTERS + 8 }>(context)
}
