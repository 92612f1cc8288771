//! Tells whether a wake-up comes from a timer. Each CPU notes which timer's function it is running,
//! in per-CPU variables at a fixed distance from its run queue.

use rtrace_ebpf::{offsets::ABSENT, record::waker};

use super::{memory::Address, task::KernelTask};

/// High-resolution timers have a base for each of four clocks whose timers run in an interrupt, and
/// then four more for those that run in a soft interrupt.
const CLOCKS: u32 = 4;
/// A sleeper's timeout is in one of a CPU's first two timer wheels.
const WHEELS: u32 = 2;

/// Whether a timer is waking `woken`. `context` is a [`waker`].
#[inline(always)]
pub fn is_waking(current: KernelTask, woken: KernelTask, context: u16) -> bool {
    let is_soft = context == waker::SOFT_INTERRUPT;
    if !is_soft && context != waker::INTERRUPT || at!(task_queue) | at!(queue_cpu) == ABSENT {
        return false;
    }
    let queue = current.0.follow(at!(task_queue)).follow(at!(queue_cpu));
    if queue.is_null() {
        return false;
    }
    // Under PREEMPT_RT a soft interrupt can be preempted, so a running timer may be another task's.
    if is_soft && at!(task_soft_interrupts) != ABSENT {
        return is_timeout_of(queue, woken);
    }
    runs_precise_timer(queue, is_soft) || is_soft && is_timeout_of(queue, woken)
}

#[inline(always)]
fn runs_precise_timer(queue: Address, is_soft: bool) -> bool {
    let size = setting!(timer_clock_size);
    if size == 0 {
        return false;
    }
    let first = Address(queue.0.wrapping_add_signed(config!(queue_to_precise_timer)));
    let first = first.plus(u32::from(is_soft) * CLOCKS * size);
    (0..CLOCKS).fold(0, |any, clock| any | first.follow(clock * size).0) != 0
}

/// Whether the running timer is that of the task's `schedule_timeout`. Another CPU may be running
/// this CPU's timers, so it is not enough that one is running.
#[inline(always)]
fn is_timeout_of(queue: Address, task: KernelTask) -> bool {
    let size = setting!(timer_wheel_size);
    if size == 0 || at!(timeout_task) == ABSENT {
        return false;
    }
    let first = Address(queue.0.wrapping_add_signed(config!(queue_to_wheel_timer)));
    (0..WHEELS).any(|wheel| {
        let timer = first.follow(wheel * size);
        !timer.is_null() && timer.follow(at!(timeout_task)) == task.0
    })
}
