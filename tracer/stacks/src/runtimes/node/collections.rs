//! When an isolate's full garbage collections happened, as far as looks at their count show.
//!
//! Only a full collection moves or frees bytecode, compiled code and the objects that describe them.

use std::collections::VecDeque;

use rtrace_model::Nanos;

const PERIODS_LIMIT: usize = 1024;

/// The count was this at both of these times, and so also between them.
struct Period {
    count: u32,
    from: Nanos,
    to: Nanos,
}

/// Oldest first.
#[derive(Default)]
pub struct Collections(VecDeque<Period>);

/// The bounds on how many collections had begun at some time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CountBounds {
    pub least: u32,
    /// `None` if the count has not been seen since.
    pub most: Option<u32>,
}

impl Collections {
    /// Adds a count that was read at some instant between `earliest` and `latest`. Returns false if
    /// it is below an earlier one, so that the memory is older than what was read before, or is no
    /// longer the isolate's.
    pub fn add(&mut self, count: u32, earliest: Nanos, latest: Nanos) -> bool {
        // The last look ended before this one began. For a copy of memory, no other bound is known.
        if let Some(last) = self.0.back_mut().filter(|it| it.to < earliest) {
            last.from = last.from.min(earliest);
        }
        match self.0.back_mut() {
            Some(last) if count < last.count => return false,
            Some(last) if count == last.count => last.to = last.to.max(earliest),
            _ => {
                if self.0.len() >= PERIODS_LIMIT {
                    self.0.pop_front();
                }
                self.0.push_back(Period {
                    count,
                    from: latest,
                    to: earliest,
                });
            }
        }
        true
    }

    pub fn at(&self, time: Nanos) -> CountBounds {
        let before = self.0.iter().rev().find(|it| it.from <= time);
        let after = self.0.iter().rev().take_while(|it| it.to >= time).last();
        CountBounds {
            least: before.map_or(0, |it| it.count),
            most: after.map(|it| it.count),
        }
    }

    /// The highest count that has been seen.
    pub fn latest(&self) -> u32 {
        self.0.back().map_or(0, |it| it.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_is_known_only_between_two_looks_that_agree() {
        let mut seen = Collections::default();
        for (count, time) in [(2, 10), (2, 20), (5, 30), (5, 40)] {
            assert!(seen.add(count, Nanos(time), Nanos(time + 1)));
        }
        assert!(!seen.add(4, Nanos(50), Nanos(51)));
        let bounds = |time| (seen.at(Nanos(time)).least, seen.at(Nanos(time)).most);
        assert_eq!([5, 10].map(bounds), [(0, Some(2)); 2]);
        assert_eq!([11, 20].map(bounds), [(2, Some(2)); 2]);
        assert_eq!([21, 30].map(bounds), [(2, Some(5)); 2]);
        assert_eq!([35, 41].map(bounds), [(5, Some(5)), (5, None)]);
    }
}
