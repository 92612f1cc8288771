//! The time of one task or one request, collected from the events that are known to be its own.
//!
//! Unlike a thread, such a runner is not seen between those events. So the time between two of them
//! counts only if nothing else was seen to run on the thread meanwhile.

use super::{
    causes::{TimeByCause, rank},
    clock::StateClock,
    recent::{FEW_SAMPLES, LONG_CALL, Totals, with_remainders},
    suspects::{SampledWork, time_collecting},
};
use rtrace_model::{
    AccountedCause, CallSite, Event, Nanos, Reason, Suspect, ThreadActivity, WaitPurpose,
};

/// One sample that stands alone says too little about how long its runner had been running.
const FEW_LONE_SAMPLES: u64 = 2;

#[derive(Clone, Default)]
pub struct OwnTime {
    clock: StateClock,
    in_short_calls: Nanos,
    /// Most runners have neither waits nor samples.
    detail: Option<Box<Detail>>,
}

#[derive(Clone, Default)]
struct Detail {
    causes: TimeByCause,
    samples: u64,
    collecting: u64,
    /// Each site with its number of samples.
    sites: Vec<(CallSite, Nanos)>,
    /// The samples that did not follow another event of the runner. Each stands for one `period`.
    lone_samples: u64,
    period: Option<Nanos>,
}

impl OwnTime {
    /// The runner is on a CPU at `time`, and may not have been since its last event.
    pub fn resume(&mut self, time: Nanos) {
        self.clock.resume(time);
    }

    /// The runner has been on a CPU from its last event until `time`.
    pub fn run_until(&mut self, time: Nanos) {
        self.clock.run_until(time);
    }

    /// Call this for each of the runner's events, with its causes and its sample.
    pub fn advance(&mut self, event: &Event<'_>) {
        self.clock.advance(event);
    }

    #[inline]
    pub fn add(&mut self, cause: &AccountedCause) {
        match cause.reason.activity {
            ThreadActivity::Runnable if cause.reason.suspect().is_none() => {}
            ThreadActivity::Kernel if cause.time < LONG_CALL => self.in_short_calls += cause.time,
            _ if cause.time.0 == 0 => {}
            _ => self
                .detail
                .get_or_insert_default()
                .causes
                .add(cause.clone()),
        }
    }

    pub fn add_sample(&mut self, work: &SampledWork, period: Option<Nanos>, is_lone: bool) {
        let detail = self.detail.get_or_insert_default();
        detail.samples += 1;
        detail.collecting += u64::from(work.is_collection());
        detail.lone_samples += u64::from(is_lone);
        detail.period = period;
        rank(
            &mut detail.sites,
            work.site().map(|it| (it.clone(), Nanos(1))),
        );
    }

    /// Adds the time of a runner that worked on this one's behalf.
    pub fn merge(&mut self, other: Self) {
        self.clock.running += other.clock.running;
        self.clock.runnable += other.clock.runnable;
        self.clock.blocked += other.clock.blocked;
        self.in_short_calls += other.in_short_calls;
        let Some(more) = other.detail else { return };
        let detail = self.detail.get_or_insert_default();
        more.causes
            .into_causes()
            .for_each(|it| detail.causes.add(it));
        detail.samples += more.samples;
        detail.collecting += more.collecting;
        detail.lone_samples += more.lone_samples;
        detail.period = detail.period.or(more.period);
        rank(&mut detail.sites, more.sites);
    }

    /// The causes of the time, which together take `most` or less.
    pub fn into_items(self, most: Nanos) -> Vec<AccountedCause> {
        let detail = self.detail.map(|it| *it).unwrap_or_default();
        let period = detail
            .period
            .filter(|_| detail.lone_samples >= FEW_LONE_SAMPLES);
        let unseen = period.map_or(0, |it| it.0.saturating_mul(detail.lone_samples));
        let StateClock {
            running,
            runnable,
            blocked,
            ..
        } = self.clock;
        let totals = Totals {
            blocked,
            runnable,
            in_short_calls: self.in_short_calls,
        };
        let whole = running + runnable + blocked + Nanos(unseen);
        let mut items = with_remainders(detail.causes.into_items(), totals, whole.min(most));
        if let Some(user) = items.last_mut().filter(|_| detail.samples != 0) {
            let each = Nanos(user.time.0 / detail.samples);
            let count = if detail.samples >= FEW_SAMPLES {
                detail.collecting
            } else {
                0
            };
            let collecting = time_collecting(count, each, detail.period);
            user.time = user.time - collecting;
            let times = detail.sites.into_iter();
            user.sites
                .extend(times.map(|(site, count)| (site, Nanos(each.0 * count.0))));
            let reason = Reason::due_to(ThreadActivity::User, Suspect::Collection);
            items.push(AccountedCause::new(
                reason,
                collecting,
                0,
                WaitPurpose::CurrentWork,
            ));
        }
        items.retain(|item| item.time.0 != 0);
        items
    }
}
