//! Finds the function that some bytecode belongs to, by going through all of an isolate's functions.
//!
//! Bytecode has no pointer to its function. A frame's closure has one, but a young closure is soon
//! moved and overwritten. What this search finds is only a hint, which its user checks.

use rustc_hash::FxHashMap;

use super::{
    function::bytecode_of,
    heap::{ELEMENTS, Heap, Object, pointer},
    memory::BlockMemory,
    script,
};
use rtrace_kernel::clock;
use rtrace_model::Nanos;

/// An isolate's roots, one of which is the list of its scripts, are within this distance below its
/// `Heap`.
const ROOTS_REACH: u64 = 96 << 10;
const LIST_LENGTH: usize = 16;
const LIST_ELEMENTS: u64 = 24;
/// The most scripts and functions that one search visits. The newest scripts come first.
const VISITS_LIMIT: usize = 1 << 18;
/// After a search, the next one waits for this many times as long as it took.
const REST: u64 = 4;

#[derive(Default)]
pub struct FunctionSearch {
    /// The address of the root that points to the list of scripts.
    root: Option<u64>,
    /// The tagged pointer to each function, by the address of its bytecode.
    found: FxHashMap<u64, u64>,
    /// When the last search began, and when the next one may.
    began: Option<Nanos>,
    rests_until: Nanos,
}

impl FunctionSearch {
    /// The function that had this bytecode at the last search.
    pub fn hint(&self, bytecode: u64) -> Option<u64> {
        self.found.get(&bytecode).copied()
    }

    pub fn weight(&self) -> usize {
        20 * self.found.capacity()
    }

    /// Searches the isolate whose `Heap` is at `owner`, unless that was done after `since`, or
    /// searches would take too much of the time.
    pub fn renew(&mut self, heap: Heap, owner: u64, since: Nanos) {
        let (now, as_of) = (clock::now(), heap.memory.as_of().unwrap_or_default());
        if self.began >= Some(since.min(as_of)) || now < self.rests_until {
            return;
        }
        let memory = &BlockMemory::new(heap.memory);
        self.found.clear();
        self.search(Heap { memory, ..heap }, owner);
        let end = clock::now();
        (self.began, self.rests_until) = (Some(as_of), end + Nanos(REST * (end - now).0));
    }

    fn search(&mut self, heap: Heap, owner: u64) -> Option<()> {
        self.root = self.root.or_else(|| find_root(heap, owner));
        let list = script_list(heap, heap.memory.word(self.root?)?)?;
        let count = usize::try_from(list.integer(LIST_LENGTH)?).ok()?;
        let scripts = heap.words(list.address + LIST_ELEMENTS, count.min(VISITS_LIMIT));
        let mut left = VISITS_LIMIT;
        for script in scripts.into_iter().rev() {
            let script = heap.object_of(heap.layout.types.script, script);
            let Some(array) = script.and_then(|it| heap.object(it.word(script::FUNCTIONS)?)) else {
                continue;
            };
            let count = array.len().unwrap_or(0).min(left);
            for shared in heap.words(array.address + ELEMENTS, count) {
                if let Some(bytecode) = bytecode_of(heap, shared) {
                    self.found.insert(bytecode.address, shared);
                }
            }
            left = left.checked_sub(count + 1)?;
        }
        Some(())
    }
}

/// No symbol gives the place of the list among the roots, so this looks for it by its contents.
fn find_root(heap: Heap, owner: u64) -> Option<u64> {
    let blocks = (1..=ROOTS_REACH / 4096).filter_map(|it| (owner & !4095).checked_sub(it * 4096));
    blocks.into_iter().find_map(|start| {
        let words = heap.words(start, 512);
        let index = words
            .iter()
            .position(|&it| script_list(heap, it).is_some())?;
        Some(start + 8 * index as u64)
    })
}

fn script_list(heap: Heap, value: u64) -> Option<Object> {
    let list = heap.object_of(heap.layout.types.weak_list, value)?;
    let count = usize::try_from(list.integer(LIST_LENGTH)?).ok()?;
    let first = heap.words(list.address + LIST_ELEMENTS, count.min(64));
    // The entries of scripts that have been freed point nowhere.
    let first = first.into_iter().find(|&it| pointer(it).is_some())?;
    heap.object_of(heap.layout.types.script, first)
        .map(|_| list)
}
