//! Tracks the sampled heap blocks and the mappings, to show what was allocated and what is held.

mod mappings;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::mappings::Mappings;
use super::profile::{Measure, Owner, Profile, Weight};
use rtrace_model::{
    Event, Frame, HeapChange, HeapMemory, Kind, Language, Nanos, Pid, Stack, StackId, Task,
};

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

/// The size of CPython's arenas, from version 3.10 and before it.
const ARENA_SIZES: [u64; 2] = [1 << 20, 256 << 10];
/// The name under which arenas are shown if the objects in them were not seen.
const ARENAS: &str = "[Python's small objects]";

/// Where the weights of allocations are added up.
pub trait HeapTotals {
    /// Who made an allocation.
    type Owner: Clone;

    fn add_allocated(&mut self, owner: &Self::Owner, stack: &Stack, weight: Weight);

    /// Adds what is left of an allocation at the end of its process or of the trace.
    fn add_held(&mut self, owner: &Self::Owner, stack: &Stack, weight: Weight);
}

pub(crate) struct HeapProfiles {
    allocated: Profile,
    held: Profile,
}

/// Who is charged for some memory.
#[derive(Clone)]
struct Maker<O> {
    owner: O,
    stack: Stack,
    is_arena: bool,
}

struct ProcessHeap<O> {
    /// Each block by its address, with the time of its allocation.
    blocks: FxHashMap<u64, (Maker<O>, Weight, Nanos)>,
    mappings: Mappings<Maker<O>>,
    /// The blocks in CPython's arenas are seen, so the arenas themselves must not count too.
    has_pooled_blocks: bool,
    /// The total of the arenas that were ever mapped.
    arenas: Option<(Maker<O>, Weight)>,
}

pub struct LiveAllocations<T: HeapTotals> {
    processes: FxHashMap<Pid, ProcessHeap<T::Owner>>,
    /// Each stack without the allocator's frames, by its original.
    trimmed: FxHashMap<StackId, Stack>,
    pub totals: T,
}

impl Default for HeapProfiles {
    fn default() -> Self {
        Self {
            allocated: Profile::new(Measure::Allocated),
            held: Profile::new(Measure::Held),
        }
    }
}

impl HeapTotals for HeapProfiles {
    type Owner = Owner;

    fn add_allocated(&mut self, owner: &Owner, stack: &Stack, weight: Weight) {
        self.allocated.add_weight(owner, stack, weight);
    }

    fn add_held(&mut self, owner: &Owner, stack: &Stack, weight: Weight) {
        self.held.add_weight(owner, stack, weight);
    }
}

impl HeapProfiles {
    /// Fills `profile` with the bytes held or allocated, as its measure says, and makes the other
    /// of the two its companion.
    pub fn fill(self, profile: &mut Profile) {
        let (own, other) = if profile.measure == Measure::Held {
            (self.held, self.allocated)
        } else {
            (self.allocated, self.held)
        };
        own.entries()
            .iter()
            .for_each(|it| profile.add_weight(&it.owner, &it.stack, it.weight));
        profile.companion = Some(other.into());
    }
}

impl<T: HeapTotals> LiveAllocations<T> {
    pub fn new(totals: T) -> Self {
        Self {
            processes: FxHashMap::default(),
            trimmed: FxHashMap::default(),
            totals,
        }
    }

    pub fn observe(&mut self, event: &Event<'_>, task: &Task, owner: impl FnOnce() -> T::Owner) {
        if let Kind::Heap(change) = event.kind {
            match change.allocated {
                Some((size, value)) => {
                    let maker = self.maker(owner(), event.stack, change.memory, size);
                    let count = value.saturating_add(size / 2) / size.max(1);
                    self.allocate(
                        task.pid,
                        change,
                        maker,
                        Weight { count, value },
                        event.ended,
                    );
                }
                None => _ = self.release(task.pid, change, event.began),
            }
        } else if let Kind::Exec { .. } = event.kind {
            if let Some(heap) = self.processes.get_mut(&task.pid) {
                (heap.blocks, heap.mappings) = Default::default();
            }
            self.retire(task.pid);
        } else if let Kind::Fork { pid, tid } = event.kind
            && pid.0 == tid.0
        {
            // The pid may be that of an earlier process.
            self.retire(pid);
        }
    }

    fn maker(
        &mut self,
        owner: T::Owner,
        stack: Option<&Stack>,
        memory: HeapMemory,
        size: u64,
    ) -> Maker<T::Owner> {
        let mut stack = match stack {
            None => Stack::new([], None),
            // CPython's allocator is inlined or hidden, so the stack has no frame of it.
            Some(whole) if memory == HeapMemory::Pooled => whole.clone(),
            Some(whole) => {
                let trim = || Stack::new(callers(whole.frames()).iter().cloned(), whole.cut());
                self.trimmed.entry(whole.id()).or_insert_with(trim).clone()
            }
        };
        // An arena is filled by all the code that runs after it is mapped, so its stack says
        // nothing about who holds it.
        let is_arena = memory == HeapMemory::Mapping { is_shared: false }
            && ARENA_SIZES.contains(&size)
            && stack.frames().first().is_some_and(|it| is_cpython(it));
        if is_arena {
            let frame = Frame {
                symbol: Some(ARENAS.into()),
                ..Frame::default()
            };
            stack = Stack::new([Arc::new(frame)], None);
        }
        Maker {
            owner,
            stack,
            is_arena,
        }
    }

    fn allocate(
        &mut self,
        pid: Pid,
        change: HeapChange,
        maker: Maker<T::Owner>,
        weight: Weight,
        now: Nanos,
    ) {
        let heap = self.processes.entry(pid).or_insert_with(|| ProcessHeap {
            blocks: FxHashMap::default(),
            mappings: Mappings::default(),
            has_pooled_blocks: false,
            arenas: None,
        });
        let address = change.address;
        if maker.is_arena {
            let none = || (maker.clone(), Weight::default());
            heap.arenas.get_or_insert_with(none).1 += weight;
        } else {
            self.totals
                .add_allocated(&maker.owner, &maker.stack, weight);
        }
        heap.has_pooled_blocks |= change.memory == HeapMemory::Pooled;
        if let HeapMemory::Mapping { .. } = change.memory {
            let range = address..address.saturating_add(weight.value);
            heap.mappings.map(range, now, maker);
        } else {
            heap.blocks.insert(address, (maker, weight, now));
        }
    }

    /// Memory that was allocated after the call `began` is not what the call released: another
    /// thread got the same address before the call returned.
    fn release(&mut self, pid: Pid, change: HeapChange, began: Nanos) -> Option<()> {
        let (heap, address) = (self.processes.get_mut(&pid)?, change.address);
        if let HeapMemory::Unmapped(size) = change.memory {
            let range = address..address.saturating_add(size);
            heap.mappings.unmap(range, began);
        } else if heap.blocks.get(&address)?.2 <= began {
            heap.blocks.remove(&address);
        }
        Some(())
    }

    /// Adds what a process holds to the profile, once none of it can be released any more.
    fn retire(&mut self, pid: Pid) {
        let Some(heap) = self.processes.remove(&pid) else {
            return;
        };
        let blocks = heap
            .blocks
            .values()
            .map(|(maker, weight, _)| (maker, *weight));
        let pieces = heap.mappings.pieces();
        let mappings = pieces.map(|(value, maker)| (maker, Weight { count: 1, value }));
        let counts = |maker: &Maker<_>| !(maker.is_arena && heap.has_pooled_blocks);
        for (maker, weight) in blocks.chain(mappings).filter(|it| counts(it.0)) {
            self.totals.add_held(&maker.owner, &maker.stack, weight);
        }
        if let Some((maker, weight)) = heap.arenas.as_ref().filter(|it| counts(&it.0)) {
            self.totals
                .add_allocated(&maker.owner, &maker.stack, *weight);
        }
    }

    /// Adds what every process still holds, at the end of the trace.
    pub fn close(&mut self) {
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.retire(pid);
        }
    }
}

/// Whether the frame is the interpreter's own, or is a Python frame that stands for such frames.
fn is_cpython(frame: &Frame) -> bool {
    let module = frame.module.as_ref().map_or("", |it| &*it.name);
    frame.language == Some(Language::Python)
        || module.starts_with("libpython")
        || module.starts_with("python") && !module.contains(".so")
}

/// The frames of an allocation's stack without the innermost ones, which are the allocator's own.
fn callers(frames: &[Arc<Frame>]) -> &[Arc<Frame>] {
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
