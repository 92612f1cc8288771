//! Tracks when HotSpot last unloaded classes. Their memory is then reused for other classes, which
//! look equally valid. So metadata read from the JVM applies to a stack only if no class has been
//! unloaded since the stack was copied.

use super::{
    layout::Vm,
    memory::{JvmMemory, PagedMemory},
};
use rtrace_kernel::clock;
use rtrace_model::Nanos;

/// The performance counter of unloaded classes, which `jstat` also shows.
const COUNTER: &str = "java.cls.unloadedClasses";
const COUNTERS_LIMIT: i64 = 4096;
/// How long cached methods are trusted, in nanoseconds, when `-XX:-UsePerfData` disables the
/// counter.
const ERA_WITHOUT_COUNTER: u64 = 100_000_000;

#[derive(Clone, Copy, Default)]
pub struct Unloading {
    counter: Option<u64>,
    /// The counter's value. Cached methods stay valid while it is unchanged.
    pub era: u64,
    /// When the current era was first seen, or 0 for the first era. `seen` is when it was last
    /// checked.
    pub since: Nanos,
    seen: Nanos,
}

impl Unloading {
    pub fn find(vm: Vm) -> Self {
        let counter = find_counter(vm);
        let era = counter
            .and_then(|address| vm.memory.word(address, 0))
            .unwrap_or(0);
        Self {
            counter,
            era,
            ..Self::default()
        }
    }

    /// Rereads the counter if the current stack was copied after the last check.
    pub fn catch_up(&mut self, vm: Vm) {
        if vm.copied_at > self.seen {
            self.refresh(vm);
        }
    }

    /// Rereads the counter. Call it after reading metadata that may have been unloaded.
    pub fn refresh(&mut self, vm: Vm) {
        self.seen = clock::now();
        let Some(counter) = self.counter else {
            if !vm.memory.is_gone() {
                self.era = self.seen.0 / ERA_WITHOUT_COUNTER;
            }
            return;
        };
        if let Some(era) = vm.memory.word(counter, 0).filter(|&era| era != self.era) {
            (self.era, self.since) = (era, clock::now());
        }
    }
}

fn find_counter(vm: Vm) -> Option<u64> {
    let (memory, at) = (PagedMemory::new(vm.memory), &vm.layout.counters);
    let start = memory.word(at.prologue, 0)?;
    let prologue = memory.fields(start, at.prologue_size)?;
    let mut address = start.checked_add_signed(prologue.int(at.first)?)?;
    for _ in 0..prologue.int(at.count)?.min(COUNTERS_LIMIT) {
        let entry = memory.fields(address, at.entry_size)?;
        let part = |field| address.checked_add_signed(entry.int(field)?);
        if memory.c_string(part(at.name)?)? == COUNTER {
            return part(at.value);
        }
        address = part(at.next)?;
    }
    None
}
