//! When HotSpot last unloaded classes. It then gives their memory to others, which may look just like
//! them: so what is read now tells of a stack only if none has been unloaded since that was copied.

use super::{
    layout::Vm,
    memory::{Memory, PagedMemory},
};
use rtrace_kernel::clock;
use rtrace_model::Nanos;

/// Among the counters that `jstat` shows.
const COUNTER: &str = "java.cls.unloadedClasses";
const COUNTERS_LIMIT: i64 = 4096;
/// With `-XX:-UsePerfData` there is no counter, and what was read is believed for this long.
const BLIND_PERIOD: u64 = 100_000_000;

#[derive(Clone, Copy, Default)]
pub struct Unloading {
    counter: Option<u64>,
    /// While this stays the same, so does every method.
    pub era: u64,
    /// When the era was first and last seen. The first one counts as having always been.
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

    /// Makes the era that of the stack at hand, or a later one.
    pub fn catch_up(&mut self, vm: Vm) {
        if vm.then > self.seen {
            self.look(vm);
        }
    }

    /// To be called after reading what may have been unloaded.
    pub fn look(&mut self, vm: Vm) {
        self.seen = clock::now();
        let Some(counter) = self.counter else {
            if !vm.memory.is_gone() {
                self.era = self.seen.0 / BLIND_PERIOD;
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
