//! Opts a program out of the kernel's per-CPU private stacks, so that it runs on the task's stack.

use core::arch::asm;

use aya_ebpf::bindings::bpf_func_id::BPF_FUNC_tail_call;

/// A program must call this first if a second run of it can begin on a CPU before the first has ended.
///
/// From Linux 6.13 the kernel gives each of a program's larger functions one private stack per CPU.
/// Two overlapping runs would overwrite each other's pointers there, and crash the kernel. A
/// program that contains a tail call gets no private stack, so this adds an unreachable one, which
/// the verifier notes and then removes.
#[inline(always)]
pub fn keep_to_the_tasks_stack() {
    // SAFETY: the call is jumped over, so only the one register changes.
    unsafe {
        asm!("{zero} = 0", "if {zero} == 0 goto +1", "call {helper}",
            zero = out(reg) _, helper = const BPF_FUNC_tail_call, options(nomem, nostack));
    }
}
