//! A runner's recent causes, which give the breakdown of its time since any bookmark.
//!
//! Time that nearly every syscall has is kept as running totals. Only waits and long syscalls are
//! kept one by one.

use std::collections::BTreeMap;

use super::{
    attribution::Breakdown,
    causes::{TimeByCause, rank},
    clock::StateClock,
    suspects::{SampledWork, time_collecting},
};
use rtrace_model::{
    AccountedCause, Nanos, Reason, Suspect, ThreadActivity, TimeAccount, WaitObject, WaitPurpose,
};

/// A syscall that uses this much CPU time or more is named in the breakdown.
pub(super) const LONG_CALL: Nanos = Nanos(100_000);
const MOST_ENTRIES: usize = 256;
const MOST_SAMPLES: usize = 256;
/// Fewer samples than this say too little about how much of a period went on collecting garbage.
pub(super) const FEW_SAMPLES: u64 = 3;

#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub blocked: Nanos,
    pub runnable: Nanos,
    pub in_short_calls: Nanos,
}

/// The start of a period to break down, such as a request, with the running totals at that time.
#[derive(Clone, Copy)]
pub struct Bookmark {
    time: Nanos,
    totals: Totals,
}

#[derive(Default)]
pub struct RecentCauses {
    /// The CPU time of all syscalls that were too short to keep one by one.
    in_short_calls: Nanos,
    /// When the current event began and ended.
    span: (Nanos, Nanos),
    /// How much the current event has added to `in_short_calls`.
    short_call: Nanos,
    /// Each cause with the time at which it ended, sorted by that time.
    entries: Vec<(Nanos, AccountedCause)>,
    /// One in every 2 to the power of `thinning` samples.
    samples: Vec<(Nanos, SampledWork)>,
    thinning: u32,
    samples_seen: u64,
    sample_period: Option<Nanos>,
    /// The number of unreleased bookmarks at each time.
    bookmarks: BTreeMap<Nanos, u32>,
}

impl Breakdown for RecentCauses {
    #[inline]
    fn add(&mut self, cause: AccountedCause) {
        match cause.reason.activity {
            // The runner's `StateClock` has this total.
            ThreadActivity::Runnable if cause.reason.suspect().is_none() => {}
            ThreadActivity::Kernel if cause.time < LONG_CALL => {
                self.short_call = cause.time;
                self.in_short_calls += cause.time;
            }
            _ if cause.time.0 == 0 => {}
            _ => self.entries.push((self.span.1, cause)),
        }
    }

    fn add_sample(&mut self, work: SampledWork, period: Option<Nanos>) {
        self.samples_seen += 1;
        self.sample_period = period;
        if self.samples_seen.trailing_zeros() >= self.thinning {
            self.samples.push((self.span.1, work));
        }
        // Keeping only the latest samples would put a long request's time down to its last phase.
        if self.samples.len() == MOST_SAMPLES {
            self.samples = self.samples.drain(..).step_by(2).collect();
            self.thinning += 1;
        }
    }

    fn add_earlier(&mut self, cause: AccountedCause) {
        let place = self
            .entries
            .partition_point(|(ended, _)| *ended <= self.span.0);
        if cause.time.0 != 0 {
            self.entries.insert(place, (self.span.0, cause));
        }
    }
}

impl RecentCauses {
    /// Call this before adding the causes of each event.
    #[inline]
    pub fn begin_event(&mut self, began: Nanos, ended: Nanos) {
        (self.span, self.short_call) = ((began, ended), Nanos(0));
        if self.bookmarks.is_empty() {
            self.entries.clear();
            self.samples.clear();
            self.thinning = 0;
        } else if self.entries.len() >= MOST_ENTRIES {
            self.condense();
        }
    }

    fn totals(&self, clock: &StateClock) -> Totals {
        Totals {
            blocked: clock.blocked,
            runnable: clock.runnable,
            in_short_calls: self.in_short_calls,
        }
    }

    /// Merges the entries that no bookmark separates. If too many remain, the smallest are dropped,
    /// and their blocked time shows only in the totals.
    fn condense(&mut self) {
        let mut spans = BTreeMap::<Nanos, TimeByCause>::new();
        for (ended, cause) in self.entries.drain(..) {
            if let Some((bookmark, _)) = self.bookmarks.range(..ended).next_back() {
                spans.entry(*bookmark + Nanos(1)).or_default().add(cause);
            }
        }
        for (time, causes) in spans {
            self.entries
                .extend(causes.into_causes().map(|cause| (time, cause)));
        }
        self.entries
            .sort_by_key(|(_, cause)| std::cmp::Reverse(cause.time));
        self.entries.truncate(MOST_ENTRIES / 2);
        self.entries.sort_by_key(|(time, _)| *time);
    }

    /// Sets a bookmark at the end of the current syscall. Given `off_cpu`, the time that the
    /// syscall was blocked and runnable, sets it at the syscall's start instead.
    pub fn bookmark(&mut self, clock: &StateClock, off_cpu: Option<(Nanos, Nanos)>) -> Bookmark {
        let bookmark = match off_cpu {
            None => Bookmark {
                time: self.span.1,
                totals: self.totals(clock),
            },
            Some((blocked, runnable)) => Bookmark {
                time: self.span.0,
                totals: self.totals(clock).less(Totals {
                    blocked,
                    runnable,
                    in_short_calls: self.short_call,
                }),
            },
        };
        *self.bookmarks.entry(bookmark.time).or_default() += 1;
        bookmark
    }

    pub fn release(&mut self, bookmark: Bookmark) {
        if let Some(count) = self.bookmarks.get_mut(&bookmark.time) {
            *count -= 1;
            if *count == 0 {
                self.bookmarks.remove(&bookmark.time);
            }
        }
    }

    /// The breakdown of the time since `bookmark`, which was `wall` ago.
    pub fn account(&self, clock: &StateClock, bookmark: Bookmark, wall: Nanos) -> TimeAccount {
        let totals = self.totals(clock).less(bookmark.totals);
        let first = self
            .entries
            .partition_point(|(ended, _)| *ended <= bookmark.time);
        let mut items = Vec::new();
        if first < self.entries.len() {
            let mut causes = TimeByCause::default();
            self.entries[first..]
                .iter()
                .for_each(|(_, cause)| causes.add(cause.clone()));
            items = causes.into_items();
        }
        let mut items = with_remainders(items, totals, wall);
        if let Some(user) = items.last_mut() {
            let collection = self.spread_over_samples(user, bookmark.time);
            items.push(collection);
        }
        items.retain(|item| item.time.0 != 0);
        items.sort_by_key(|item| std::cmp::Reverse(item.time));
        let blocked = totals.blocked.min(wall);
        TimeAccount {
            wall,
            blocked,
            runnable: totals.runnable.min(wall - blocked),
            items,
            ..TimeAccount::default()
        }
    }

    /// Divides the time in user code among the samples' sites. Returns the part that went on
    /// collecting garbage, which is taken out of `user`.
    fn spread_over_samples(&self, user: &mut AccountedCause, since: Nanos) -> AccountedCause {
        let samples = self
            .samples
            .iter()
            .rev()
            .take_while(|(time, _)| *time > since);
        let count = samples.clone().count() as u64;
        let each = Nanos(user.time.0 / count.max(1));
        let collecting = samples
            .clone()
            .filter(|(_, it)| count >= FEW_SAMPLES && it.is_collection());
        let period = self.sample_period.map(|it| Nanos(it.0 << self.thinning));
        let collecting = time_collecting(collecting.count() as u64, each, period);
        user.time = user.time - collecting;
        rank(
            &mut user.sites,
            samples.filter_map(|(_, work)| Some((work.site()?.clone(), each))),
        );
        user.sites.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
        let reason = Reason::due_to(ThreadActivity::User, Suspect::Collection);
        AccountedCause::new(reason, collecting, 0, WaitPurpose::CurrentWork)
    }
}

/// Adds to `items` the parts of `totals` that they do not name. The last item is the time in user
/// code, which makes them add up to `wall`.
pub(super) fn with_remainders(
    mut items: Vec<AccountedCause>,
    totals: Totals,
    wall: Nanos,
) -> Vec<AccountedCause> {
    let (mut unnamed, mut crowded) = (totals.blocked, totals.runnable);
    for item in &items {
        match item.reason.activity {
            ThreadActivity::Kernel => {}
            ThreadActivity::Runnable => crowded = crowded - item.time,
            _ => unnamed = unnamed - item.time,
        }
    }
    let sum = |activity, object, time| {
        AccountedCause::new(
            Reason {
                activity,
                call: None,
                object,
            },
            time,
            0,
            WaitPurpose::CurrentWork,
        )
    };
    items.extend([
        sum(ThreadActivity::Blocked, WaitObject::Several, unnamed),
        sum(ThreadActivity::Runnable, WaitObject::None, crowded),
        sum(
            ThreadActivity::Kernel,
            WaitObject::Several,
            totals.in_short_calls,
        ),
        sum(ThreadActivity::User, WaitObject::None, wall),
    ]);
    // Cap each item at the time that is left. User code comes last, so it gets the rest.
    let mut left = wall;
    for item in &mut items {
        item.time = item.time.min(left);
        left = left - item.time;
    }
    items
}

impl Totals {
    fn less(self, other: Self) -> Self {
        Self {
            blocked: self.blocked - other.blocked,
            runnable: self.runnable - other.runnable,
            in_short_calls: self.in_short_calls - other.in_short_calls,
        }
    }
}
