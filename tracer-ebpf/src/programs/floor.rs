//! Empty programs: the least that any tracer on the syscall tracepoints can cost.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};

#[btf_tracepoint(function = "sys_enter")]
fn floor_enter(_: BtfTracePointContext) -> i32 {
    0
}

#[btf_tracepoint(function = "sys_exit")]
fn floor_exit(_: BtfTracePointContext) -> i32 {
    0
}
