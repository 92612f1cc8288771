//! CPython's allocator for blocks of up to 512 bytes. It divides arenas into pools, and each pool
//! into blocks of one size. A pool's header gives that size, so one hit for a block is enough.

use rtrace_ebpf::{
    heap::{flag, operation, pool, value},
    record::{Header, kind},
    uprobe::UprobeSpec,
};

use super::samples::{is_sampled, read, release, send_sample, send_stack};
use crate::kernel::{maps::count_lost, user_values::word_at};

/// An object that the garbage collector can track begins this far into its block.
const COLLECTOR_HEADER: u64 = 16;

/// `last` is the block that this thread took last, until an object is created in it.
#[inline(always)]
pub fn hit(header: &mut Header, last: &mut u64, spec: &UprobeSpec, operation: u64) -> Option<()> {
    let address = read(spec, value::ADDRESS);
    let (block, size) = match operation {
        operation::OPEN_POOL => first_block(address, read(spec, value::SIZE) as u32)?,
        _ => block_around(address)?,
    };
    if operation == operation::CREATE_OBJECT {
        // Tuples, lists, dicts and floats keep their dead objects in free lists, and use the blocks
        // again without the allocator. Such a block now belongs to the code that reuses it.
        let is_counted = core::mem::replace(last, 0) == block;
        (!is_counted && address - block <= COLLECTOR_HEADER).then_some(())?;
        release(header, block);
    } else {
        *last = block;
        if release(header, block) {
            // The block was freed at a place that has no probe, so other frees may be missing too.
            count_lost(kind::HEAP);
        }
    }
    if is_sampled(size) {
        let entered = send_stack(header);
        send_sample(header, block, size, flag::POOLED, entered);
    }
    Some(())
}

#[inline(always)]
fn size_of_class(class: u64) -> Option<u64> {
    (class < pool::SIZE_CLASSES).then(|| (class + 1) * pool::ALIGNMENT)
}

/// The address and size of the block that an empty pool hands out first. A pool that last had the
/// same size class keeps its list of free blocks.
#[inline(always)]
fn first_block(pool: u64, class: u32) -> Option<(u64, u64)> {
    let block = match word_at(pool + pool::SIZE_CLASS, 4)? == class.into() {
        true => word_at(pool + pool::FREE_BLOCK, 8)?,
        false => pool + pool::HEADER_SIZE,
    };
    Some((block, size_of_class(class.into())?))
}

/// The address and size of the block that contains `address`. `None` if that is in no pool.
#[inline(always)]
fn block_around(address: u64) -> Option<(u64, u64)> {
    let [usual, older] = pool::SIZES;
    let (pool_size, size) = match block_size(address, usual) {
        0 => (older, block_size(address, older)),
        size => (usual, size),
    };
    let offset = (address & (pool_size - 1)).checked_sub(pool::HEADER_SIZE)?;
    Some((address - offset.checked_rem(size)?, size))
}

/// The size of the blocks in the pool around `address`, or 0 if no pool of `pool_size` is there.
#[inline(never)]
fn block_size(address: u64, pool_size: u64) -> u64 {
    let pool = address & !(pool_size - 1);
    let size = word_at(pool + pool::SIZE_CLASS, 4).and_then(size_of_class);
    size.filter(|size| word_at(pool + pool::LAST_OFFSET, 4) == Some(pool_size - size))
        .unwrap_or(0)
}
