//! The pages that one process has mapped, of which any range can be unmapped or replaced.

use std::{collections::BTreeMap, ops::Range};

use rtrace_model::Nanos;

/// Disjoint ranges by their start. `T` says who mapped a range.
pub struct Mappings<T>(BTreeMap<u64, Piece<T>>);

#[derive(Clone)]
struct Piece<T> {
    end: u64,
    mapped: Nanos,
    maker: T,
}

impl<T> Default for Mappings<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Mappings<T> {
    pub fn map(&mut self, range: Range<u64>, mapped: Nanos, maker: T) {
        self.unmap(range.clone(), Nanos(u64::MAX));
        let end = range.end;
        self.0.insert(range.start, Piece { end, mapped, maker });
    }

    /// Removes `range` from the mappings that existed when the call `began`. A later mapping is
    /// another thread's, which got the addresses before this call returned.
    pub fn unmap(&mut self, range: Range<u64>, began: Nanos) {
        let below = self.0.range(..range.end).rev();
        let overlapping = below.take_while(|(_, it)| it.end > range.start);
        let earlier = overlapping.filter(|(_, it)| it.mapped <= began);
        for (start, piece) in Vec::from_iter(earlier.map(|(start, it)| (*start, it.clone()))) {
            self.0.remove(&start);
            for rest in [start..range.start, range.end..piece.end] {
                if !rest.is_empty() {
                    let end = rest.end;
                    self.0.insert(
                        rest.start,
                        Piece {
                            end,
                            ..piece.clone()
                        },
                    );
                }
            }
        }
    }

    /// The size and the maker of each range that is still mapped.
    pub fn pieces(&self) -> impl Iterator<Item = (u64, &T)> {
        self.0.iter().map(|(start, it)| (it.end - start, &it.maker))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_munmap_spares_what_another_thread_has_mapped_since() {
        let mut mappings = Mappings::default();
        mappings.map(0..100, Nanos(1), "old");
        mappings.map(20..30, Nanos(3), "new");
        mappings.unmap(10..90, Nanos(2));
        let left = Vec::from_iter(mappings.pieces());
        assert_eq!(left, [(10, &"old"), (10, &"new"), (10, &"old")]);
    }
}
