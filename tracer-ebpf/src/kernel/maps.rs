//! The maps, apart from the rings and the tasks' state. The loader sets the sizes of the tables.
//!
//! Raw tracepoint programs must not use a per-CPU map: from Linux 7 they can be preempted.

use core::ptr::from_ref;

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC},
    macros::map,
    maps::{Array, HashMap},
};
use rtrace_ebpf::{
    control::{Control, Counters},
    plan::Plans,
    record::{Tally, TallyKey, kind},
};

use super::memory::add_atomically;

#[map]
static PLANS: Array<Plans> = Array::with_max_entries(1, 0);
#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static COUNTERS: Array<Counters> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The `control::role` of each process that the loader has chosen, by pid.
#[map]
pub static CHOSEN: HashMap<u32, u8> = HashMap::with_max_entries(1, 0);
#[map]
pub static NAMES: HashMap<u64, u8> = HashMap::with_max_entries(1, 0);
#[map]
pub static CGROUPS: HashMap<u64, u8> = HashMap::with_max_entries(1, 0);
#[map]
pub static TALLIES: HashMap<TallyKey, Tally> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

#[inline(always)]
fn only<T>(array: &Array<T>) -> Option<&'static mut T> {
    // SAFETY: the look-up returned a valid pointer, and an array's values are never freed while the
    // program is loaded.
    array.get_ptr_mut(0).map(|value| unsafe { &mut *value })
}

#[inline(always)]
pub fn plans() -> Option<&'static Plans> {
    only(&PLANS).map(|plans| &*plans)
}

#[inline(always)]
pub fn control() -> Option<&'static Control> {
    only(&CONTROL).map(|control| &*control)
}

#[inline(always)]
pub fn counters() -> Option<&'static mut Counters> {
    only(&COUNTERS)
}

#[inline(always)]
pub fn entry<K, V>(table: &HashMap<K, V>, key: &K) -> Option<&'static mut V> {
    // SAFETY: the kernel keeps a value's memory valid until this run of the program ends, even if
    // the entry is deleted meanwhile.
    table.get_ptr_mut(key).map(|value| unsafe { &mut *value })
}

/// The pointer to a map, in the form that BPF helpers take.
#[inline(always)]
pub fn handle<T>(map: &T) -> *mut core::ffi::c_void {
    from_ref(map).cast_mut().cast()
}

#[inline(always)]
pub fn count(counter: impl FnOnce(&mut Counters) -> &mut u64) {
    if let Some(counters) = counters() {
        add_atomically(counter(counters), 1);
    }
}

#[inline(always)]
pub fn count_lost(kind: u16) {
    count(|counters| &mut counters.lost[usize::from(kind) % kind::EVENT_SLOTS]);
}

/// Counts an event that was lost because its task had no state, or a program did not run. A larger
/// ring would not have helped.
#[inline(always)]
pub fn count_skipped(kind: u16) {
    count(|counters| &mut counters.skipped[usize::from(kind) % kind::EVENT_SLOTS]);
}
