//! What is known to have been done for one request.

use crate::{accounts::OwnTime, requests::sent::SentList};
use rtrace_model::{CallSite, Event, Nanos, Tid};

#[derive(Clone, Default)]
pub struct Work {
    pub own: OwnTime,
    pub sent: SentList,
    /// Some of the work was done by a thread to which it was handed.
    pub has_worker: bool,
    /// The longest time for which the work kept a thread from doing anything else.
    pub longest: Occupied,
    current: Occupied,
}

#[derive(Clone, Copy, Default)]
pub struct Occupied {
    pub tid: Tid,
    pub from: Nanos,
    pub to: Nanos,
}

/// A task was found waiting at one place at two times, and at no other place in between.
pub struct Suspension {
    pub site: CallSite,
    pub from: Nanos,
    pub to: Nanos,
}

impl Occupied {
    pub fn time(self) -> Nanos {
        self.to - self.from
    }
}

impl Work {
    /// A thread takes up the work at `time`.
    pub fn resume(&mut self, tid: Tid, time: Nanos) {
        self.own.resume(time);
        self.current = Occupied {
            tid,
            from: time,
            to: time,
        };
    }

    /// Whether this thread was the last to do some of the work.
    pub fn is_on(&self, tid: Tid) -> bool {
        self.current.tid == tid
    }

    /// The thread has kept to the work until the end of `event`.
    pub fn advance(&mut self, event: &Event<'_>) {
        self.own.advance(event);
        self.current.to = event.ended;
        if self.current.time() > self.longest.time() {
            self.longest = self.current;
        }
    }
}
