//! Gets a thread its CPU on a saturated machine, without letting it take the machine.

use rustix::time::{ClockId, clock_gettime};

use super::clock;
use rtrace_model::Nanos;

/// Beside hundreds of busy threads, this gives too small a share by itself.
const NICE: i32 = -10;
const WINDOW: Nanos = Nanos(100_000_000);
/// The CPU time in each window for which the thread goes before all ordinary ones.
const ALLOWANCE: Nanos = Nanos(50_000_000);

/// The calling thread's priority: the lowest real-time one, for up to half of one CPU. Without the
/// privilege it does with less.
pub struct BoundedPriority {
    is_real_time: bool,
    may_be_real_time: bool,
    window_began: Nanos,
    used_before: Nanos,
}

impl BoundedPriority {
    pub fn raise() -> Self {
        // On Linux this sets only the calling thread.
        _ = rustix::process::setpriority_process(None, NICE);
        // A policy that the user chose for rtrace is left alone.
        // SAFETY: it only asks.
        let policy = unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) };
        let is_real_time = policy == i64::from(libc::SCHED_OTHER) && set_real_time(true);
        Self {
            is_real_time,
            may_be_real_time: is_real_time,
            window_began: clock::now(),
            used_before: used(),
        }
    }

    /// To be called between short pieces of work.
    pub fn keep_within_bounds(&mut self, now: Nanos) {
        let elapsed = now - self.window_began;
        if !self.may_be_real_time || elapsed < ALLOWANCE {
            return;
        }
        let used = used();
        if elapsed >= WINDOW {
            (self.window_began, self.used_before) = (now, used);
        }
        let wanted = used - self.used_before < ALLOWANCE;
        if wanted != self.is_real_time && set_real_time(wanted) {
            self.is_real_time = wanted;
        }
    }
}

fn used() -> Nanos {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

fn set_real_time(is_on: bool) -> bool {
    let (policy, priority): (i32, i32) = if is_on {
        (libc::SCHED_FIFO, 1)
    } else {
        (libc::SCHED_OTHER, 0)
    };
    // SAFETY: `sched_param` is one integer, which outlives the call. It is a raw call because musl's
    // function always fails.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &raw const priority) == 0 }
}
