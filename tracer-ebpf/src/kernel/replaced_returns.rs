//! Undoes, in our own copies of an x86-64 stack, the kernel's replacement of return addresses for a
//! uprobe session or a uretprobe. One allocator function often calls another.

use super::{
    memory::{Address, opaque},
    task::KernelTask,
    user_values::word_at,
};

/// How many of the innermost replacements are undone.
const DEPTH: usize = 3;

/// The address that the kernel puts in place of a return address.
#[inline(always)]
fn trampoline() -> u64 {
    let memory = KernelTask::current().0.follow(at!(task_mm));
    memory
        .follow(at!(mm_probe_page))
        .read(at!(probe_page_start))
}

/// Calls `each` with the place on the stack and the original of each replaced address.
#[inline(always)]
fn for_each(mut each: impl FnMut(u64, u64)) {
    let probes = KernelTask::current().0.follow(at!(task_probes));
    let mut pending: Address = probes.follow(at!(probes_returns));
    for _ in 0..DEPTH {
        if pending.is_null() {
            break;
        }
        each(
            pending.read(at!(return_place)),
            pending.read(at!(return_original)),
        );
        pending = pending.follow(at!(return_next));
    }
}

/// The return address that the program put at `address`, or 0 if that cannot be read.
#[inline(never)]
pub fn return_address_at(address: u64) -> u64 {
    let mut word = word_at(address, 8).unwrap_or(0);
    if word == trampoline() {
        for_each(|place, original| {
            if place == address {
                word = original;
            }
        });
    }
    word
}

/// Restores the return addresses in a copy of the stack's page at `start`.
#[inline(never)]
pub fn restore_returns(page: &mut [u64; 512], start: u64) {
    let trampoline = trampoline();
    for_each(|place, original| {
        let index = place.wrapping_sub(start) / 8;
        let word = &mut page[opaque(index) as usize % 512];
        if index < 512 && *word == trampoline {
            *word = original;
        }
    });
}
