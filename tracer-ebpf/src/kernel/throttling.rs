//! How much of a wait for a CPU was due to a cgroup that had used up its quota.
//!
//! Each cgroup has a run queue on each CPU. The kernel sums the time for which that queue, or an
//! ancestor's, was throttled. The sum is read when a task joins the queue, and again when it runs.

use rtrace_ebpf::offsets::ABSENT;

use super::{memory::Address, task::KernelTask};

/// The run queue that a task waits on, and its throttled time when the wait began.
#[repr(C)]
pub struct QueuedSince {
    /// Null if the task is not known to wait for a CPU.
    queue: Address,
    throttled: u64,
}

impl QueuedSince {
    /// Call this when `task` begins to wait for a CPU, under the lock of its run queue.
    #[inline(always)]
    pub fn begin(&mut self, task: KernelTask) {
        if at!(task_queue) | at!(queue_throttled_for) != ABSENT {
            self.queue = task.0.follow(at!(task_queue));
            let ended: u64 = self.queue.read(at!(queue_throttled_for));
            self.throttled = ended.wrapping_add(throttled_so_far(self.queue));
        }
    }

    /// Ends the wait, and returns the nanoseconds for which its queue was throttled meanwhile.
    #[inline(always)]
    pub fn end(&mut self) -> u64 {
        let queue = core::mem::replace(&mut self.queue, Address(0));
        if queue.is_null() {
            return 0;
        }
        let ended: u64 = queue.read(at!(queue_throttled_for));
        ended.saturating_sub(self.throttled)
    }
}

/// The length of the throttling that is in progress, which the kernel has not added to its sum yet.
#[inline(always)]
fn throttled_so_far(queue: Address) -> u64 {
    if queue.read::<u32>(at!(queue_throttles)) == 0 {
        return 0;
    }
    let cpu = queue.follow(at!(queue_cpu));
    if at!(queue_throttled_at) != ABSENT {
        return match queue.read::<u64>(at!(queue_throttled_at)) {
            0 => 0,
            began => cpu.read::<u64>(at!(cpu_clock)).saturating_sub(began),
        };
    }
    // Before Linux 6.6 the only sum is by the load tracker's clock, which is slower on a slowed CPU.
    let scaled: u64 = cpu.read(at!(cpu_scaled_clock));
    let now = scaled.wrapping_sub(cpu.read(at!(cpu_lost_idle)));
    now.saturating_sub(queue.read(at!(queue_throttled_at_scaled)))
}
