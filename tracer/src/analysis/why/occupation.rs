//! Whether a thread was busy, idle, or waiting in a way that could be either idle or stuck.
//!
//! To the kernel, a worker that waits for a job looks like a thread in a deadlock: the locks of
//! Python and Java are condition variables and semaphores, as their queues are. A timeout or an
//! earlier wake-up proves nothing either, since contended locks have both. So no wait on a futex
//! shows that a thread is idle. Nor does a sleep, which may be a retry, or a wait for one peer.

use crate::model::{AccountedCause, Nanos, Occupation, Reason, Task, ThreadActivity, WaitObject};

/// A thread is busy if it does anything but wait for one part in this many of its life.
const BUSY_SHARE: u64 = 100;

#[derive(Clone, Copy, Eq, PartialEq)]
enum WaitPurpose {
    NewWork,
    Unknown,
}

pub fn of(task: &Task, wall: Nanos, items: &[AccountedCause]) -> Occupation {
    let waits = |wanted| {
        items
            .iter()
            .filter(move |item| purpose(task, &item.reason) == Some(wanted))
    };
    let time = |wanted| waits(wanted).fold(Nanos(0), |sum, item| sum + item.time);
    let is_small = |time: Nanos| time.0 < wall.0 / BUSY_SHARE;
    let not_idle = wall - time(WaitPurpose::NewWork);
    // If a process's first thread only waits, that is the answer.
    if task.pid.0 == task.tid.0 || !is_small(not_idle - time(WaitPurpose::Unknown)) {
        return Occupation::Busy;
    }
    match waits(WaitPurpose::Unknown).next() {
        Some(longest) if !is_small(not_idle) => Occupation::Waiting(longest.reason.clone()),
        _ => Occupation::Idle,
    }
}

/// `None` for time that the thread's work is known to have taken.
fn purpose(task: &Task, reason: &Reason) -> Option<WaitPurpose> {
    let is_for_work_in_hand = matches!(reason.object, WaitObject::Lock(_) | WaitObject::Child(_));
    if reason.activity != ThreadActivity::Blocked || is_for_work_in_hand {
        return None;
    }
    let is_for_new_work = match reason.call {
        Some(
            "accept" | "accept4" | "epoll_wait" | "epoll_pwait" | "epoll_pwait2"
            | "rt_sigtimedwait" | "pause",
        ) => true,
        Some("poll" | "ppoll" | "select" | "pselect6") => reason.object == WaitObject::Several,
        Some("futex" | "futex_wait" | "futex_waitv" | "nanosleep" | "clock_nanosleep") => false,
        // io_uring's workers wait outside any call.
        None if reason.object == WaitObject::None => task.comm.bytes().starts_with(b"iou-"),
        _ => return None,
    };
    Some(if is_for_new_work {
        WaitPurpose::NewWork
    } else {
        WaitPurpose::Unknown
    })
}
