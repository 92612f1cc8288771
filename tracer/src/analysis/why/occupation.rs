//! Whether a thread was busy, idle, or waiting in a way that could be either idle or stuck.

use crate::model::{
    AccountedCause, Nanos, Occupation, Task, ThreadActivity, WaitObject, WaitPurpose,
};

/// A thread is busy if it does anything but wait for one part in this many of its life.
const BUSY_SHARE: u64 = 100;

pub fn of(task: &Task, wall: Nanos, items: &[AccountedCause]) -> Occupation {
    let sum = |time: &dyn Fn(&AccountedCause) -> Nanos| {
        items.iter().fold(Nanos(0), |sum, item| sum + time(item))
    };
    let is_small = |time: Nanos| time.0 < wall.0 / BUSY_SHARE;
    let not_idle = wall - sum(&|item| item.time_for(WaitPurpose::NewWork));
    // If a process's first thread only waits, that is the answer.
    if task.pid.0 == task.tid.0 || !is_small(not_idle - sum(&unexplained)) {
        return Occupation::Busy;
    }
    match items.iter().rev().max_by_key(|item| unexplained(item)) {
        Some(longest) if !is_small(not_idle) => Occupation::Waiting(longest.reason.clone()),
        _ => Occupation::Idle,
    }
}

/// Time in which it waited for who knows what, even if it had work in hand.
fn unexplained(item: &AccountedCause) -> Nanos {
    let is_on_futex = item.reason.activity == ThreadActivity::Blocked
        && matches!(item.reason.object, WaitObject::Futex(_));
    let rest = item.time - item.time_for(WaitPurpose::NewWork);
    match is_on_futex {
        true => rest,
        false => rest - item.time_for(WaitPurpose::InHand),
    }
}
