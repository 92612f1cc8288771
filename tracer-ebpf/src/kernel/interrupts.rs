//! Tells whether a program is running in task context or in an interrupt.

use rtrace_ebpf::{offsets::ABSENT, record::waker};

use super::{memory::Address, task::KernelTask};

const SERVING_SOFT_INTERRUPT: u32 = 0x100;

/// The current context, as one of [`waker`]. It comes from the preemption count, which arm64 keeps
/// in the task, and x86-64 in a per-CPU variable at a fixed distance from the CPU's run queue.
#[inline(always)]
pub fn context_of(current: KernelTask) -> u16 {
    let count: u32 = if at!(task_preempt_count) != ABSENT {
        current.0.read(at!(task_preempt_count))
    } else if config!(queue_to_preempt_count) != 0 {
        let queue = current.0.follow(at!(task_queue)).follow(at!(queue_cpu));
        if queue.is_null() {
            return waker::UNKNOWN;
        }
        Address(queue.0.wrapping_add_signed(config!(queue_to_preempt_count))).read(0)
    } else {
        return waker::UNKNOWN;
    };
    // Under PREEMPT_RT soft interrupts can be preempted, so each task counts its own.
    let soft = match at!(task_soft_interrupts) {
        ABSENT => count,
        offset => current.0.read(offset),
    };
    if count & setting!(interrupt_mask) != 0 {
        waker::INTERRUPT
    } else if soft & SERVING_SOFT_INTERRUPT != 0 {
        waker::SOFT_INTERRUPT
    } else {
        waker::TASK
    }
}
