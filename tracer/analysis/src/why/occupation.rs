//! Whether a thread was busy, idle, or waiting in a way that could be either idle or stuck.

use rtrace_model::{
    AccountedCause, Nanos, Occupation, Task, ThreadActivity, WaitObject, WaitPurpose,
};

/// A thread is busy if it does anything but wait for one part in this many of its life.
const BUSY_SHARE: u64 = 100;
/// On a crowded machine a thread queues for a CPU only to go to sleep. That does not make it busy,
/// if it then sleeps this many times as long.
const QUEUE_SHARE: u64 = 10;

pub fn of(task: &Task, wall: Nanos, items: &[AccountedCause]) -> Occupation {
    let sum = |time: &dyn Fn(&AccountedCause) -> Nanos| {
        items.iter().fold(Nanos(0), |sum, item| sum + time(item))
    };
    let is_small = |time: Nanos| time.0 < wall.0 / BUSY_SHARE;
    let not_idle = wall - sum(&|item| item.time_for(WaitPurpose::NewWork));
    let (asleep, queued) = (sum(&unexplained), sum(&queued));
    let mut active = not_idle - asleep;
    if queued.0 < asleep.0 / QUEUE_SHARE {
        active = active - queued;
    }
    // If a process's first thread only waits, that is the answer.
    if task.pid.0 == task.tid.0 || !is_small(active) {
        return Occupation::Busy;
    }
    match items.iter().rev().max_by_key(|item| unexplained(item)) {
        Some(longest) if !is_small(not_idle) => Occupation::Waiting(longest.reason.clone()),
        _ => Occupation::Idle,
    }
}

fn queued(item: &AccountedCause) -> Nanos {
    match item.reason.activity {
        ThreadActivity::Runnable => item.time,
        _ => Nanos(0),
    }
}

/// Time in which it waited for who knows what, even if it had work in hand.
fn unexplained(item: &AccountedCause) -> Nanos {
    let is_on_futex = item.reason.activity == ThreadActivity::Blocked
        && matches!(item.reason.object, WaitObject::Futex(_));
    let rest = item.time - item.time_for(WaitPurpose::NewWork);
    match is_on_futex {
        true => rest,
        false => rest - item.time_for(WaitPurpose::CurrentWork),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_model::{Reason, Tid};

    /// A thread of a pool that queues for a CPU, and is blocked for the rest of 1,000 ns.
    fn after_queueing(time: u64, purpose: WaitPurpose) -> Occupation {
        let spent = |activity, time, purpose| {
            AccountedCause::new(Reason::plain(activity), Nanos(time), 1, purpose)
        };
        let task = Task {
            tid: Tid(1),
            ..Task::default()
        };
        let items = [
            spent(ThreadActivity::Blocked, 1000 - time, purpose),
            spent(ThreadActivity::Runnable, time, WaitPurpose::CurrentWork),
        ];
        of(&task, Nanos(1000), &items)
    }

    #[test]
    fn a_short_queue_for_a_cpu_does_not_make_a_sleeper_busy() {
        let asleep = Occupation::Waiting(Reason::plain(ThreadActivity::Blocked));
        assert_eq!(after_queueing(30, WaitPurpose::Unknown), asleep);
        assert_eq!(after_queueing(300, WaitPurpose::Unknown), Occupation::Busy);
        // This one was woken for work, which the queue held up.
        assert_eq!(after_queueing(30, WaitPurpose::NewWork), Occupation::Busy);
    }
}
