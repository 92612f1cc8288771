//! Tracks the sampled heap blocks, to show what was allocated and what is still held.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::profile::{Measure, Owner, Profile, Weight};
use rtrace_model::{Frame, HeapChange, Pid, Stack};

/// Functions that only forward to the allocator, so the frame that matters is their caller's.
const WRAPPERS: [&str; 9] = [
    "operator new",
    "malloc",
    "calloc",
    "realloc",
    "__rust_alloc",
    "__rust_realloc",
    "__rdl_alloc",
    "__rdl_realloc",
    "tc_",
];

pub struct LiveAllocations {
    held: FxHashMap<Pid, FxHashMap<u64, (Owner, Stack, Weight)>>,
    allocated: Profile,
}

impl Default for LiveAllocations {
    fn default() -> Self {
        Self {
            held: FxHashMap::default(),
            allocated: Profile::new(Measure::Allocated),
        }
    }
}

impl LiveAllocations {
    pub fn add(&mut self, pid: Pid, change: HeapChange, whose: impl FnOnce() -> (Owner, Stack)) {
        let blocks = self.held.entry(pid).or_default();
        let Some((size, value)) = change.allocated else {
            blocks.remove(&change.address);
            return;
        };
        let ((owner, stack), count) = (whose(), value.saturating_add(size / 2) / size.max(1));
        self.allocated
            .add_weight(&owner, &stack, Weight { count, value });
        blocks.insert(change.address, (owner, stack, Weight { count, value }));
    }

    /// Frees all of a process's blocks, as an exec does.
    pub fn clear(&mut self, pid: Pid) {
        self.held.remove(&pid);
    }

    /// Fills `profile` with the bytes held or allocated, as its measure says, and makes the other
    /// of the two its companion.
    pub fn close(self, profile: &mut Profile) {
        let mut held = Profile::new(Measure::Held);
        for (owner, stack, weight) in self.held.values().flat_map(FxHashMap::values) {
            held.add_weight(owner, stack, *weight);
        }
        let (own, other) = if profile.measure == Measure::Held {
            (held, self.allocated)
        } else {
            (self.allocated, held)
        };
        own.entries()
            .iter()
            .for_each(|it| profile.add_weight(&it.owner, &it.stack, it.weight));
        profile.companion = Some(other.into());
    }
}

/// The frames of an allocation's stack without the innermost ones, which are the allocator's own.
pub fn callers(frames: &[Arc<Frame>]) -> &[Arc<Frame>] {
    let is_wrapper = |frame: &Frame| {
        let name = frame
            .symbol
            .as_deref()
            .filter(|_| frame.language.is_none())
            .unwrap_or_default();
        WRAPPERS.iter().any(|start| {
            name.strip_prefix(start)
                .is_some_and(|rest| matches!(rest, "" | "[]" | "_zeroed") || *start == "tc_")
        })
    };
    let mut functions = frames.split_inclusive(|frame| !frame.is_folded());
    let first = functions.next().map_or(0, <[_]>::len);
    let wrappers = functions.take_while(|function| is_wrapper(&function[function.len() - 1]));
    &frames[first + wrappers.map(<[_]>::len).sum::<usize>()..]
}
