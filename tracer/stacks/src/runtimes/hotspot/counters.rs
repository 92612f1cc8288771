//! The JVM's performance counters, which `jstat` also shows, as far as they tell when it has freed
//! classes or code.

use super::{
    layout::Vm,
    memory::{JvmMemory, PagedMemory},
};
use rtrace_kernel::clock;
use rtrace_model::Nanos;

const COUNTERS_LIMIT: i64 = 4096;
/// The most bytes between the first and the last counter. All of them take 32 KiB by default.
const SPAN_LIMIT: u64 = 256 << 10;
/// The JVM's start is given in whole milliseconds.
const START_PRECISION: Nanos = Nanos(1_000_000);

/// The addresses of the counters.
#[derive(Default)]
pub struct Counters {
    /// How many counters the JVM had. It adds more as it starts.
    count: i64,
    named: Vec<(Counter, u64)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Counter {
    Loaded,
    Unloaded,
    Started,
    Collections,
    LastCollection,
}

#[derive(Clone, Copy, Default)]
pub struct CounterValues {
    pub loaded_classes: u64,
    pub unloaded_classes: u64,
    /// The pauses of the collectors that can unload classes and code.
    pub collections: u64,
    /// The last of those pauses began no later than this.
    pub last_collection: Option<Nanos>,
}

impl Counter {
    fn named(name: &str) -> Option<Self> {
        // Collector 0 is that of the young generation, which unloads nothing.
        let of_collector = name.strip_prefix("sun.gc.collector.");
        let of_collector = of_collector.and_then(|it| it.split_once('.'));
        Some(match (name, of_collector.filter(|it| it.0 != "0")) {
            ("java.cls.loadedClasses", _) => Self::Loaded,
            ("java.cls.unloadedClasses", _) => Self::Unloaded,
            ("sun.rt.createVmBeginTime", _) => Self::Started,
            (_, Some((_, "invocations"))) => Self::Collections,
            (_, Some((_, "lastEntryTime"))) => Self::LastCollection,
            _ => return None,
        })
    }
}

impl Counters {
    /// The present values. `None` if the JVM keeps no counters, as with `-XX:-UsePerfData`.
    pub fn read(&mut self, vm: Vm) -> Option<CounterValues> {
        let at = &vm.layout.counters;
        let start = vm.memory.word(at.prologue, 0).filter(|&it| it != 0)?;
        let prologue = vm.memory.fields(start, at.prologue_size)?;
        let count = prologue.int(at.count)?.min(COUNTERS_LIMIT);
        if count != self.count {
            let first = start.checked_add_signed(prologue.int(at.first)?)?;
            (self.named, self.count) = (find(vm, first, count)?, count);
        }
        self.named.iter().find(|it| it.0 == Counter::Unloaded)?;
        let (low, high) = (self.named.first()?.1, self.named.last()?.1);
        let span = high.checked_sub(low).filter(|&it| it <= SPAN_LIMIT)?;
        let bytes = vm.memory.fields(low, span as usize + 8)?;
        let (mut values, mut started, mut last) = (CounterValues::default(), 0, 0);
        for &(counter, address) in &self.named {
            let value = bytes.word(address.checked_sub(low)? as usize)?;
            match counter {
                Counter::Loaded => values.loaded_classes = value,
                Counter::Unloaded => values.unloaded_classes = value,
                Counter::Started => started = value,
                Counter::Collections => values.collections = values.collections.wrapping_add(value),
                Counter::LastCollection => last = value.max(last),
            }
        }
        // The start is in milliseconds since 1970, and a pause in nanoseconds since just before it.
        let started = started
            .checked_mul(1_000_000)
            .filter(|&it| it != 0 && last != 0);
        let started = started.and_then(|it| it.checked_add_signed(clock::to_wall().checked_neg()?));
        values.last_collection = started.map(|it| Nanos(it) + START_PRECISION + Nanos(last));
        Some(values)
    }
}

fn find(vm: Vm, mut address: u64, count: i64) -> Option<Vec<(Counter, u64)>> {
    let (memory, at) = (PagedMemory::new(vm.memory), &vm.layout.counters);
    let mut named = Vec::new();
    for _ in 0..count {
        let entry = memory.fields(address, at.entry_size)?;
        let part = |field| address.checked_add_signed(entry.int(field)?);
        let name = memory.c_string(part(at.name)?).unwrap_or_default();
        named.extend(Counter::named(&name).zip(part(at.value)));
        address = part(at.next)?;
    }
    Some(named)
}
