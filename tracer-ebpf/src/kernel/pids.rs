//! Finds a task by its number in a pid namespace. The namespace's radix tree is searched without a
//! lock, and the result is then checked.

use rtrace_ebpf::offsets::ABSENT;

use super::{
    memory::Address,
    task::{KernelTask, UPID_NAMESPACE, level, number_in, upid},
};

/// Each level of the tree takes six bits of a number, and a pid has at most 22.
const HEIGHT: u32 = 4;
const SLOT_MASK: u32 = 63;
/// The low two bits of an entry that is a node of the tree.
const NODE_TAG: u64 = 2;

/// The `struct pid` that has `number` in the current task's pid namespace at this depth, or null.
#[inline(always)]
pub fn find(number: u32, level: u32) -> Address {
    if at!(namespace_pids) | at!(radix_shift) | at!(radix_slots) == ABSENT {
        return Address(0);
    }
    let own = KernelTask::current().0.follow(at!(task_pid));
    let namespace = upid(own, level).follow(UPID_NAMESPACE);
    let mut entry = namespace.follow(at!(namespace_pids));
    for _ in 0..HEIGHT {
        if entry.0 & 3 != NODE_TAG {
            break;
        }
        let node = Address(entry.0 - NODE_TAG);
        let slot = number >> (node.read::<u8>(at!(radix_shift)) % 32) & SLOT_MASK;
        entry = node.follow(at!(radix_slots) + slot * 8);
    }
    if number_in(entry, level, namespace) == number {
        entry
    } else {
        Address(0)
    }
}

/// The task that the current task knows by `number`, or null.
#[inline(never)]
pub fn task_named(number: u32) -> Address {
    let link = find(number, level(KernelTask::current().0)).follow(at!(pid_tasks));
    if link.is_null() || at!(task_pid_links) == ABSENT {
        return Address(0);
    }
    Address(link.0 - u64::from(at!(task_pid_links)))
}
