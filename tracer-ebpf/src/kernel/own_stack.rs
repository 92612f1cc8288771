//! Keeps a program on the stack of the task that it runs in.

use core::arch::asm;

use aya_ebpf::bindings::bpf_func_id::BPF_FUNC_tail_call;

/// A program must call this first if a second run of it can begin on a CPU before the first has ended.
///
/// From Linux 6.13 the kernel gives each larger function of a program one stack for each CPU. Two
/// runs would overwrite each other's pointers there, and crash the kernel. A program that has a tail
/// call gets no such stack. This one is never reached, so the verifier notes it and then removes it.
#[inline(always)]
pub fn keep_to_the_tasks_stack() {
    // SAFETY: the call is jumped over, so only the one register changes.
    unsafe {
        asm!("{zero} = 0", "if {zero} == 0 goto +1", "call {helper}",
            zero = out(reg) _, helper = const BPF_FUNC_tail_call, options(nomem, nostack));
    }
}
