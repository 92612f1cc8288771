//! Time by reason, in bounded memory.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::model::{AccountedCause, Nanos, Reason, WaitObject, Waker};

/// With this many reasons, the small ones lose their object.
const MOST_REASONS: usize = 512;
const MOST_WAKERS: usize = 16;
/// An object is worth naming beside others of its call if it has one part in this many of all time.
const NOTABLE: u64 = 50;

#[derive(Default)]
pub struct TimeByCause(FxHashMap<Reason, CauseTotals>);

#[derive(Default)]
struct CauseTotals {
    time: Nanos,
    count: u64,
    wakers: Vec<(Waker, Nanos)>,
}

impl CauseTotals {
    fn add(&mut self, time: Nanos, count: u64, wakers: &[(Waker, Nanos)]) {
        self.time += time;
        self.count = self.count.saturating_add(count);
        for (waker, time) in wakers {
            match self.wakers.iter().position(|(known, _)| known == waker) {
                Some(index) => self.wakers[index].1 += *time,
                None => self.wakers.push((waker.clone(), *time)),
            }
            if self.wakers.len() > MOST_WAKERS {
                self.wakers.sort_by_key(|(_, time)| Reverse(*time));
                self.wakers.truncate(MOST_WAKERS / 2);
            }
        }
    }
}

impl TimeByCause {
    pub fn add(&mut self, reason: Reason, time: Nanos, count: u64, wakers: &[(Waker, Nanos)]) {
        if time.0 == 0 {
            return;
        }
        self.0.entry(reason).or_default().add(time, count, wakers);
        if self.0.len() > 2 * MOST_REASONS {
            self.merge_below(Nanos(self.total().0 / MOST_REASONS as u64));
        }
    }

    pub fn add_item(&mut self, item: &AccountedCause) {
        self.add(item.reason.clone(), item.time, item.count, &item.wakers);
    }

    pub fn total(&self) -> Nanos {
        self.0
            .values()
            .fold(Nanos(0), |sum, entry| sum + entry.time)
    }

    /// Many small waits on different objects may together be the answer.
    fn merge_below(&mut self, least: Nanos) {
        let is_small = |reason: &Reason, entry: &mut CauseTotals| {
            entry.time < least && reason.object != WaitObject::None
        };
        let mut groups: FxHashMap<Reason, Vec<(Reason, CauseTotals)>> = FxHashMap::default();
        for (reason, entry) in self.0.extract_if(is_small) {
            let object = if matches!(reason.object, WaitObject::Child(_)) {
                WaitObject::Child(None)
            } else {
                WaitObject::Several
            };
            groups
                .entry(Reason { object, ..reason })
                .or_default()
                .push((reason, entry));
        }
        for (merged, members) in groups {
            let is_alone = members.len() == 1 && !self.0.contains_key(&merged);
            for (reason, entry) in members {
                let reason = if is_alone { reason } else { merged.clone() };
                self.0
                    .entry(reason)
                    .or_default()
                    .add(entry.time, entry.count, &entry.wakers);
            }
        }
    }

    /// The largest first.
    pub fn into_items(mut self) -> Vec<AccountedCause> {
        self.merge_below(Nanos(self.total().0 / NOTABLE));
        let item = |(
            reason,
            CauseTotals {
                time,
                count,
                mut wakers,
            },
        )| {
            wakers.sort_by_key(|(_, time)| Reverse(*time));
            AccountedCause {
                reason,
                time,
                count,
                wakers,
            }
        };
        let mut items: Vec<AccountedCause> = self.0.into_iter().map(item).collect();
        items.sort_by_key(|item| (Reverse(item.time), item.reason.activity, item.reason.call));
        items
    }
}
