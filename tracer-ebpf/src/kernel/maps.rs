//! The maps, apart from the rings and the tasks' state. The loader sets the sizes of the tables.
//!
//! Tracepoint programs use no per-CPU map: from Linux 7 they can be preempted.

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

/// A role for each process that the loader names.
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
    // SAFETY: an array's values live as long as the program.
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
    // SAFETY: a value stays in place until the program ends, even if it is deleted meanwhile.
    table.get_ptr_mut(key).map(|value| unsafe { &mut *value })
}

/// A map as the helpers take it.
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

/// For an event that no larger ring would have saved.
#[inline(always)]
pub fn count_without_state(kind: u16) {
    count(|counters| &mut counters.without_state[usize::from(kind) % kind::EVENT_SLOTS]);
}
