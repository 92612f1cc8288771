//! Charges the time of one event to all that it belongs to.

use crate::accounts::{Breakdown, OwnTime, RecentCauses, SampledWork};
use rtrace_model::{AccountedCause, Nanos, WaitObject};

/// Where the time of one event goes, besides its thread.
#[derive(Default)]
pub struct Charged<'a> {
    /// The time of its task, and that of its trail.
    pub own: [Option<&'a mut OwnTime>; 2],
    /// The thread's previous event was another task's, or no task's.
    pub is_after_switch: bool,
}

/// Gives the causes of an event to its thread, and to the task and the trail that it belongs to.
pub struct SharedCauses<'a> {
    pub thread: &'a mut RecentCauses,
    pub charged: Charged<'a>,
    /// One of the causes was a wait on a futex that is not known to be a lock.
    pub is_on_futex: bool,
}

impl Breakdown for SharedCauses<'_> {
    #[inline]
    fn add(&mut self, cause: AccountedCause) {
        self.is_on_futex |= matches!(cause.reason.object, WaitObject::Futex(_));
        self.charged
            .own
            .iter_mut()
            .flatten()
            .for_each(|it| it.add(&cause));
        self.thread.add(cause);
    }

    fn add_earlier(&mut self, cause: AccountedCause) {
        if !self.charged.is_after_switch {
            self.charged
                .own
                .iter_mut()
                .flatten()
                .for_each(|it| it.add(&cause));
        }
        self.thread.add_earlier(cause);
    }

    fn add_sample(&mut self, work: SampledWork, period: Option<Nanos>) {
        let [task, trail] = &mut self.charged.own;
        task.iter_mut()
            .for_each(|it| it.add_sample(&work, period, self.charged.is_after_switch));
        trail
            .iter_mut()
            .for_each(|it| it.add_sample(&work, period, false));
        self.thread.add_sample(work, period);
    }
}
