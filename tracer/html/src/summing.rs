//! Keeps a long trace within what a browser can hold, by adding up brief events that are alike.
//!
//! Time is cut into slots. The events of one thread that lie within one slot, and have the same
//! name, outcome, file and stack, become one row. So every total stays exact.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::rows::{Row, Rows};

#[derive(Clone, Copy)]
pub struct Limits {
    pub rows: usize,
    pub text_bytes: usize,
    /// This many of the longest events of each type are never added up.
    pub spared: usize,
}

impl Limits {
    pub const OF_BROWSER: Self = Self {
        rows: 1_200_000,
        text_bytes: 200 << 20,
        spared: 1000,
    };
}

const SHORTEST_SLOT: u64 = 10_000;

pub struct Summing {
    limits: Limits,
    /// The length of a slot, once there have been too many events. It only ever doubles, so a sum
    /// never has to be split.
    pub slot: Option<u64>,
}

impl Summing {
    pub fn new(limits: Limits) -> Self {
        Self { limits, slot: None }
    }

    fn fits(&self, rows: &Rows, quarters: usize) -> bool {
        rows.all.len() <= self.limits.rows / 4 * quarters
            && rows.texts.bytes() <= self.limits.text_bytes / 4 * quarters
    }

    /// Returns false if the rows are over a limit, and too different to be added up.
    #[inline]
    pub fn make_room(&mut self, rows: &mut Rows) -> bool {
        self.fits(rows, 4) || self.shrink(rows, 3)
    }

    /// Gives the last events the same slots as the earlier ones.
    pub fn close(&mut self, rows: &mut Rows) -> bool {
        self.slot.is_none() && self.fits(rows, 4) || self.shrink(rows, 4)
    }

    /// Lengthens the slots until the rows take no more than `quarters` of the limits.
    fn shrink(&mut self, rows: &mut Rows, quarters: usize) -> bool {
        let end = rows.all.iter().map(|it| it.ended).max().unwrap_or_default();
        let spared = self.shortest_spared(rows);
        let mut slot = self.slot.unwrap_or(SHORTEST_SLOT);
        loop {
            add_up(&mut rows.all, slot, &spared);
            if rows.all.len() <= self.limits.rows / 4 * quarters {
                rows.renumber_texts();
            }
            self.slot = Some(slot);
            if self.fits(rows, quarters) || slot > end {
                return self.fits(rows, quarters);
            }
            slot *= 2;
        }
    }

    /// For each name, the duration above which an event is among the longest of its type.
    fn shortest_spared(&self, rows: &Rows) -> FxHashMap<u32, u64> {
        let mut kinds = FxHashMap::default();
        let mut times = FxHashMap::<&str, Vec<u64>>::default();
        for row in &rows.all {
            let kind = *kinds.entry(row.name).or_insert_with(|| rows.kind_of(row));
            times.entry(kind).or_default().push(row.longest);
        }
        let threshold = |(kind, mut times): (_, Vec<u64>)| {
            let place = times.len().checked_sub(self.limits.spared + 1);
            (kind, place.map_or(0, |it| *times.select_nth_unstable(it).1))
        };
        let thresholds = FxHashMap::from_iter(times.into_iter().map(threshold));
        FxHashMap::from_iter(kinds.iter().map(|(&name, kind)| (name, thresholds[kind])))
    }
}

fn add_up(rows: &mut Vec<Row>, slot: u64, spared: &FxHashMap<u32, u64>) {
    let mut sums = FxHashMap::<_, usize>::default();
    let mut kept = 0;
    for index in 0..rows.len() {
        let row = rows[index];
        let is_spared = row.count == 1 && row.longest > spared[&row.name];
        if !is_spared && row.began / slot == row.ended / slot {
            let alike = (row.name, row.flags, row.stack, row.object, row.source);
            match sums.entry((row.began / slot, row.thread, alike)) {
                Entry::Occupied(sum) => {
                    add(&mut rows[*sum.get()], &row);
                    continue;
                }
                Entry::Vacant(place) => _ = place.insert(kept),
            }
        }
        rows[kept] = row;
        kept += 1;
    }
    rows.truncate(kept);
}

fn add(sum: &mut Row, row: &Row) {
    *sum = Row {
        began: sum.began.min(row.began),
        ended: sum.ended.max(row.ended),
        count: sum.count.saturating_add(row.count),
        time: sum.time.saturating_add(row.time),
        longest: sum.longest.max(row.longest),
        value: sum.value.saturating_add(row.value),
        text: 0,
        waker: 0,
        ..*sum
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits {
        rows: 400,
        text_bytes: 1 << 20,
        spared: 3,
    };

    /// Adds calls that are 7 µs apart, as `change` leaves them. Returns whether they fitted.
    fn fill(rows: &mut Rows, calls: u64, change: impl Fn(u64, &mut Row)) -> bool {
        let mut summing = Summing::new(LIMITS);
        let name = rows.name("syscall", "read");
        let fitted = (0..calls).all(|index| {
            let took = if index == 5000 { 6000 } else { 1000 };
            let mut row = Row::new(index as u32 % 3, index * 7000, index * 7000 + took);
            (row.name, row.value) = (name, 10);
            row.text = rows.texts.add(&format!("call {index}"));
            change(index, &mut row);
            rows.all.push(row);
            summing.make_room(rows)
        });
        fitted && summing.close(rows)
    }

    #[test]
    fn totals_stay_exact_and_the_slowest_and_the_rare_keep_their_text() {
        let mut rows = Rows::default();
        let fail_once = |index, row: &mut Row| row.flags = u8::from(index == 777);
        assert!(fill(&mut rows, 30_000, fail_once));
        assert!(rows.all.len() <= LIMITS.rows);
        let sum = |part: fn(&Row) -> u64| rows.all.iter().map(part).sum::<u64>();
        assert_eq!(
            sum(|it| u64::from(it.count * u32::from(it.thread == 1))),
            10_000
        );
        assert_eq!(
            (sum(|it| it.value), sum(|it| it.time)),
            (300_000, 30_005_000)
        );
        let texts = Vec::from_iter(rows.all.iter().map(|it| rows.texts.get(it.text)));
        assert!(texts.contains(&"call 5000") && texts.contains(&"call 777"));
        assert!(rows.texts.iter().len() <= LIMITS.rows);
    }

    #[test]
    fn nothing_is_added_up_within_the_limit() {
        let mut rows = Rows::default();
        assert!(fill(&mut rows, 400, |_, _| {}));
        assert_eq!(rows.all.len(), 400);
    }

    #[test]
    fn events_that_all_differ_do_not_fit() {
        let own_stack = |index, row: &mut Row| row.stack = index as u32;
        assert!(!fill(&mut Rows::default(), 1000, own_stack));
    }
}
