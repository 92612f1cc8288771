//! A map from address ranges to values. A new range replaces any that it overlaps, as `mmap` does.

use std::{collections::BTreeMap, ops::Range};

#[derive(Clone)]
pub struct Ranges<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Ranges<T> {
    pub fn insert(&mut self, range: Range<u64>, value: T) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, &(end, _))) = self.0.range(..range.end).next_back()
            && end > range.start
            && let Some((_, old)) = self.0.remove(&start)
        {
            if end > range.end {
                self.0.insert(range.end, (end, old.clone()));
            }
            if start < range.start {
                self.0.insert(start, (range.start, old));
            }
        }
        self.0.insert(range.start, (range.end, value));
    }

    pub fn get(&self, address: u64) -> Option<&T> {
        let (_, (end, value)) = self.0.range(..=address).next_back()?;
        (address < *end).then_some(value)
    }

    /// The parts of `range` that have a value.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &T)> {
        let before = self.0.range(..range.end).rev();
        let parts = before
            .map(move |(&start, (end, it))| (start.max(range.start)..range.end.min(*end), it));
        parts.take_while(|(part, _)| !part.is_empty())
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values().map(|(_, value)| value)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_address_has_the_last_range_that_covered_it(
            made in prop::collection::vec((0..40u64, 0..40u64), 0..12),
        ) {
            let mut ranges = Ranges::default();
            for (index, &(start, end)) in made.iter().enumerate() {
                ranges.insert(start..end, index);
            }
            for address in 0..41 {
                let last = made.iter().rposition(|&(start, end)| (start..end).contains(&address));
                prop_assert_eq!(ranges.get(address).copied(), last);
            }
        }
    }
}
