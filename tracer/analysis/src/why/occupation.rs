//! Whether a thread was busy, blocked, idle, or waiting in a way that could be either idle or stuck.

use rtrace_model::{
    AccountedCause, Nanos, Occupation, Task, ThreadActivity, WaitObject, WaitPurpose,
};

/// A thread is busy if it spends at least 1/100 of its life on anything but waiting.
const BUSY_SHARE: u64 = 100;
/// On a crowded machine a thread may wait for a CPU only to go back to sleep. That does not make it
/// busy, if it sleeps more than this many times as long as it waited.
const QUEUE_SHARE: u64 = 10;

pub fn of(task: &Task, wall: Nanos, items: &[AccountedCause]) -> Occupation {
    let sum = |time: &dyn Fn(&AccountedCause) -> Nanos| items.iter().map(time).sum::<Nanos>();
    let is_small = |time: Nanos| time.0 < wall.0 / BUSY_SHARE;
    let not_idle = wall - sum(&idle);
    let (asleep, queued) = (sum(&unexplained), sum(&queued));
    let mut active = not_idle - asleep;
    if queued.0 < asleep.0 / QUEUE_SHARE {
        active = active - queued;
    }
    // The waits of a main thread are always shown in full, unless they are known to be for new work.
    let is_in_work = !is_small(active) || task.is_main() && !is_small(asleep);
    if is_in_work {
        let blocked = sum(&|item| match item.reason.activity {
            ThreadActivity::Blocked | ThreadActivity::Stopped => item.time,
            _ => Nanos(0),
        });
        let in_work = blocked - (wall - not_idle);
        return match is_small(wall - blocked - queued) && queued.0 < in_work.0 / QUEUE_SHARE {
            true => Occupation::Blocked,
            false => Occupation::Busy,
        };
    }
    match items.iter().rev().max_by_key(|item| unexplained(item)) {
        Some(longest) if !is_small(not_idle) => Occupation::Waiting(longest.reason.clone()),
        _ => Occupation::Idle,
    }
}

/// The part of a cause that was a wait for new work. A poll on a pipe counts as background until the
/// inspector has seen whose pipe it is, so the later polls on that pipe decide.
fn idle(item: &AccountedCause) -> Nanos {
    match item.time_for(WaitPurpose::NewWork) {
        Nanos(0) => Nanos(0),
        time => time + item.time_for(WaitPurpose::Background),
    }
}

fn queued(item: &AccountedCause) -> Nanos {
    match item.reason.activity {
        ThreadActivity::Runnable => item.time,
        _ => Nanos(0),
    }
}

/// The part of a cause that could be either idle or stuck. That includes a wait on a futex that is
/// not a mutex, even during work.
fn unexplained(item: &AccountedCause) -> Nanos {
    let is_on_futex = item.reason.activity == ThreadActivity::Blocked
        && matches!(item.reason.object, WaitObject::Futex(_));
    let rest = item.time - idle(item);
    match is_on_futex {
        true => rest,
        false => rest - item.time_for(WaitPurpose::CurrentWork),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_model::{Reason, Tid};

    /// The occupation of a pool thread that waits `time` for a CPU, and sleeps for the rest of
    /// 1,000 ns.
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
        // This thread was woken for new work, so its wait for a CPU delayed that work.
        assert_eq!(after_queueing(30, WaitPurpose::NewWork), Occupation::Busy);
    }
}
