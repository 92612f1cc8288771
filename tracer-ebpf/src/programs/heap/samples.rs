//! Samples blocks by their size, remembers the sampled ones, and sends the records.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC, helpers::generated::bpf_get_prandom_u32, macros::map,
    maps::HashMap,
};
use rtrace_ebpf::{
    control::option,
    heap::{HeapCall, flag},
    record::{Header, kind},
    uprobe::{HeapChange, UprobeSpec, VALUES},
};

use crate::kernel::{
    maps::{count_lost, entry},
    memory::{at_most, now, opaque},
    rings::{FixedRecord, OutputRing},
    settings::on,
    stack_changes,
    task::KernelTask,
    user_values,
};

/// The address space and the address of each sampled block that is not yet freed.
#[map]
static HELD_BLOCKS: HashMap<[u64; 2], u8> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

#[repr(C)]
struct Body(HeapChange, HeapCall);

/// One of the probe's [values](rtrace_ebpf::heap::value), or 0 if it cannot be read.
#[inline(never)]
pub fn read(spec: &UprobeSpec, index: usize) -> u64 {
    let index = at_most(opaque(index as u64), VALUES as u64 - 1) as usize;
    // SAFETY: `at_most` has limited `index` to `VALUES - 1`, and the array has `VALUES` elements.
    let from = unsafe { spec.values.get_unchecked(index) };
    user_values::value(KernelTask::current(), from).unwrap_or(0)
}

/// The key has the count of execs, since a new program may use the same addresses.
#[inline(always)]
fn key(header: &Header, address: u64) -> [u64; 2] {
    let execs: u32 = KernelTask::current().0.read(at!(task_execs));
    [u64::from(execs) << 32 | u64::from(header.task.pid), address]
}

#[inline(never)]
pub fn hold(header: &Header, address: u64) -> bool {
    let is_held = HELD_BLOCKS.insert(key(header, address), 0, 0).is_ok();
    if !is_held {
        count_lost(kind::HEAP);
    }
    is_held
}

/// Returns whether the block was held.
#[inline(never)]
pub fn forget(header: &Header, address: u64) -> bool {
    // Most blocks are not held, and a look-up takes no lock.
    let key = key(header, address);
    entry(&HELD_BLOCKS, &key).is_some() && HELD_BLOCKS.remove(key).is_ok()
}

/// Reports that a block is freed, if it was sampled. Returns whether it was.
#[inline(always)]
pub fn release(header: &mut Header, address: u64) -> bool {
    let was_held = forget(header, address);
    if was_held {
        send_release(header, address, 0, 0);
    }
    was_held
}

/// Draws whether to sample a block. The chance is its size over the bytes for each sample.
#[inline(always)]
pub fn is_sampled(size: u64) -> bool {
    // SAFETY: the helper takes no arguments and has no preconditions.
    let draw = u64::from(unsafe { bpf_get_prandom_u32() });
    (draw * config!(bytes_per_sample)) >> 32 < size
}

/// Sends the stack for the thread's next allocation, and returns its time.
#[inline(always)]
pub fn send_stack(header: &mut Header) -> u64 {
    header.time = now();
    if on(option::STACKS) {
        stack_changes::of_caller(header);
    }
    header.time
}

/// Sends a sampled block, which counts as at least the bytes for each sample. Its stack was sent at
/// the time `entered`.
#[inline(always)]
pub fn send_sample(header: &mut Header, address: u64, size: u64, flags: u16, entered: u64) {
    if hold(header, address) {
        (header.time, header.flags) = (now(), flags);
        let weight = size.max(config!(bytes_per_sample));
        send(header, address, size, weight, entered);
    }
}

/// Sends a new mapping and its stack.
#[inline(always)]
pub fn send_mapping(header: &mut Header, address: u64, size: u64, flags: u16) {
    send_stack(header);
    header.flags = flags;
    send(header, address, size, size, 0);
}

/// Sends the release of a block or, if `unmapped` is not 0, of that many bytes of pages.
#[inline(always)]
pub fn send_release(header: &mut Header, address: u64, unmapped: u64, entered: u64) {
    header.flags = if unmapped == 0 { 0 } else { flag::MAPPING };
    send(header, address, unmapped, 0, entered);
}

#[inline(never)]
fn send(header: &Header, address: u64, size: u64, weight: u64, entered: u64) {
    let change = HeapChange {
        address,
        size,
        weight,
    };
    let record = FixedRecord {
        header: *header,
        body: Body(change, HeapCall { entered }),
    };
    let ring = OutputRing::local();
    ring.send(&record, ring.is_filling());
}
