//! Tracks when HotSpot last freed classes or compiled code. Their memory is then reused for others,
//! which look equally valid. So what is read from the JVM applies to a stack only if nothing has been
//! freed since the stack was copied.
//!
//! A class with a frame on a stack is alive, so only a collection that begins later can unload it.

use super::{
    counters::{CounterValues, Counters},
    layout::Vm,
};
use rtrace_kernel::clock;
use rtrace_model::Nanos;

/// Where nothing says whether code was freed, code that ran is assumed to stay for this long. The
/// JVM frees a method only after two separate scans have found it on no stack.
pub const CODE_LINGERS: Nanos = Nanos(250_000_000);

#[derive(Default)]
pub struct Unloading {
    counters: Counters,
    values: CounterValues,
    /// How many compiled methods JDK 17's sweeper has freed.
    swept: u64,
    /// While this is unchanged, no class has taken the place of another. `None` if that is unknown.
    pub stamp: Option<[u64; 2]>,
    /// Every class that was on a stack at this time or later is still loaded.
    pub since: Nanos,
    /// The same for compiled code.
    pub code_since: Nanos,
    /// When the JVM was last checked.
    pub seen: Nanos,
}

impl Unloading {
    /// Checks the JVM if the current stack was copied after the last check.
    pub fn catch_up(&mut self, vm: Vm) {
        if vm.copied_at > self.seen {
            self.refresh(vm);
        }
    }

    /// The number of collections so far that may have unloaded classes.
    pub fn collections(&self) -> u64 {
        self.values.collections
    }

    /// Checks the JVM. Call it after reading anything that may have been freed.
    pub fn refresh(&mut self, vm: Vm) {
        let seen = vm.memory.as_of();
        let counted = self.counters.read(vm);
        let Some(values) = counted.or_else(|| without_counters(vm)) else {
            return;
        };
        let (seen, now) = (seen.min(vm.memory.as_of()), clock::now());
        let collected = values.last_collection.map_or(now, |it| it.min(now));
        if values.unloaded_classes != self.values.unloaded_classes {
            self.since = self.since.max(collected);
        }
        let swept = vm
            .layout
            .swept_methods
            .and_then(|it| vm.memory.fields(it, 4));
        let freed = match swept.and_then(|it| it.int(0)).map(i64::cast_unsigned) {
            Some(swept) => (std::mem::replace(&mut self.swept, swept) != swept).then_some(now),
            None if vm.layout.has_sweeper => Some(seen - CODE_LINGERS),
            None => (values.collections != self.values.collections).then_some(collected),
        };
        self.code_since = self.code_since.max(freed.unwrap_or_default());
        // An unloaded class stays readable until a class that is loaded later overwrites it.
        self.stamp = match values.unloaded_classes {
            0 => Some([0, 0]),
            unloaded => counted.map(|it| [unloaded, it.loaded_classes]),
        };
        (self.values, self.seen) = (values, seen);
    }
}

/// Without performance counters, any collection may have unloaded classes.
fn without_counters(vm: Vm) -> Option<CounterValues> {
    let at = &vm.layout.counters;
    let heap = vm.memory.word(at.heap, 0)?;
    let fields = vm.memory.fields(heap, at.collections + 4)?;
    let collections = fields.int(at.collections)?.cast_unsigned();
    Some(CounterValues {
        unloaded_classes: collections,
        collections,
        ..CounterValues::default()
    })
}
