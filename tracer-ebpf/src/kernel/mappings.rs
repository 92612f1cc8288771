//! Finds the mapping that holds an address.
//!
//! The kernel's maple tree of mappings is searched without a lock, and the result is then checked.
//! `bpf_find_vma` is used only on kernels without that tree. It takes the mmap lock, so it fails
//! while another thread holds the lock, and some kernels can fail to release it.

use core::{ffi::c_void, ptr::from_ref};

use aya_ebpf::helpers::generated::bpf_find_vma;
use rtrace_ebpf::offsets::ABSENT;

use super::{
    memory::{Address, DONE, GO_ON, opaque, repeat},
    task::KernelTask,
};

/// A tree this high would hold far more mappings than a process may have.
const HEIGHT: u32 = 16;
/// How often to search. A search fails if another thread replaces a node while it is being read.
const TRIES: u32 = 3;
/// The most pivots in a node. A pivot is the last address that its slot covers.
const PIVOTS: usize = 15;
/// The low byte of a pointer to a node has the node's type, from bit 3 up.
const NODE_TAG: u64 = 0xff;
const LEAF: u64 = 1;
const BRANCH_WITH_GAPS: u64 = 3;
/// The shift for 4 KiB. Mappings end at multiples of that.
const GRAIN: u32 = 12;

struct Descent {
    address: u64,
    /// The current node or, once the descent ends, the mapping.
    entry: Address,
}

/// The `vm_area_struct` that contains `address`, or null. The current task has just faulted there,
/// so it usually holds a lock that keeps the mapping from changing.
#[inline(always)]
pub fn find(task: KernelTask, address: u64) -> Address {
    let mut descent = Descent {
        address,
        entry: Address(0),
    };
    if at!(mm_tree) | at!(tree_pivots) | at!(tree_slots) | at!(tree_branch_slots) != ABSENT {
        repeat(TRIES, search, &mut descent);
        return descent.entry;
    }
    let (callback, argument) = (keep as *mut c_void, (&raw mut descent).cast());
    // SAFETY: the callback has the signature that the helper calls, and its context is on the stack.
    unsafe { bpf_find_vma(task.0.0 as *mut _, address, callback, argument, 0) };
    // Reading the pointer back through a helper makes it a plain number to the verifier, like the
    // result of the tree search.
    Address(from_ref(&descent.entry) as u64).follow(0)
}

extern "C" fn search(_: u32, descent: &mut Descent) -> u64 {
    let mm = KernelTask::current().0.follow(at!(task_mm));
    descent.entry = mm.follow(at!(mm_tree));
    repeat(HEIGHT, descend, descent);
    let found = descent.entry;
    let range = found.read::<u64>(at!(vma_start))..found.read(at!(vma_end));
    if found.follow(at!(vma_mm)) == mm && range.contains(&descent.address) {
        return DONE;
    }
    descent.entry = Address(0);
    GO_ON
}

extern "C" fn descend(_: u32, descent: &mut Descent) -> u64 {
    let node = Address(descent.entry.0 & !NODE_TAG);
    let kind = (descent.entry.0 & NODE_TAG) >> 3 & 0xf;
    let slots = match kind {
        BRANCH_WITH_GAPS => at!(tree_branch_slots),
        _ => at!(tree_slots),
    };
    // In a node with fewer pivots, the next word is a kernel pointer, which ends the search too.
    let pivots: [u64; PIVOTS] = node.read_whole(at!(tree_pivots));
    // This counts the leading pivots below the address, with no branch for the verifier to follow.
    let (mut index, mut is_below) = (0, 1);
    for pivot in pivots {
        is_below &= opaque((pivot >> GRAIN).wrapping_sub(descent.address >> GRAIN)) >> 63;
        index += is_below;
    }
    descent.entry = node.follow(slots + index as u32 * 8);
    if kind == LEAF { DONE } else { GO_ON }
}

extern "C" fn keep(_: KernelTask, mapping: Address, descent: &mut Descent) -> u64 {
    descent.entry = mapping;
    0
}
