//! Raises a thread's priority so that it gets CPU time on a saturated machine, with a cap so that
//! it cannot starve other work.

use super::clock;
use rtrace_model::Nanos;

/// The thread's nice value. On its own, this gives too small a share against hundreds of busy
/// threads.
const NICE: i32 = -10;
const WINDOW: Nanos = Nanos(100_000_000);
/// How much CPU time the thread may use at real-time priority in each `WINDOW`.
const ALLOWANCE: Nanos = Nanos(50_000_000);

/// Runs the calling thread at the lowest real-time priority, for up to half of one CPU. Without the
/// privilege for that, the thread runs at the best priority that it can get.
pub struct BoundedPriority {
    is_real_time: bool,
    may_be_real_time: bool,
    window_began: Nanos,
    used_before: Nanos,
}

/// Gives the calling thread a larger share of the CPU, if rtrace may. Unlike [`BoundedPriority`],
/// this is safe for a thread whose pieces of work can be long.
pub fn lower_nice() {
    // On Linux this sets only the calling thread.
    _ = rustix::process::setpriority_process(None, NICE);
}

impl BoundedPriority {
    pub fn raise() -> Self {
        lower_nice();
        // If the user chose a scheduling policy for rtrace, leave it alone.
        //
        // SAFETY: the call takes no pointers and changes nothing.
        let policy = unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) };
        let is_real_time = policy == i64::from(libc::SCHED_OTHER) && set_real_time(true);
        Self {
            is_real_time,
            may_be_real_time: is_real_time,
            window_began: clock::now(),
            used_before: clock::thread_cpu_time(),
        }
    }

    /// Drops or restores real-time priority according to the CPU time used. Call this often,
    /// between short pieces of work.
    pub fn keep_within_bounds(&mut self, now: Nanos) {
        let elapsed = now - self.window_began;
        if !self.may_be_real_time || elapsed < ALLOWANCE {
            return;
        }
        let used = clock::thread_cpu_time();
        if elapsed >= WINDOW {
            (self.window_began, self.used_before) = (now, used);
        }
        let wanted = used - self.used_before < ALLOWANCE;
        if wanted != self.is_real_time && set_real_time(wanted) {
            self.is_real_time = wanted;
        }
    }
}

fn set_real_time(is_on: bool) -> bool {
    let (policy, priority): (i32, i32) = if is_on {
        (libc::SCHED_FIFO, 1)
    } else {
        (libc::SCHED_OTHER, 0)
    };
    // SAFETY: `sched_param` is a single integer, and `priority` outlives the call. This is a raw
    // syscall because musl's wrapper always fails.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &raw const priority) == 0 }
}
