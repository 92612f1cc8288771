//! How the loader describes an allocator's probes, and what a `HEAP` record adds to its
//! [`HeapChange`](crate::uprobe::HeapChange).

layouts! {
    /// Follows the `HeapChange` of a record, except in old recordings.
    pub struct HeapCall {
        /// When the call began, or 0. If the record releases memory, other threads may have been
        /// given the same addresses since. If it allocates, its stack was taken then.
        pub entered: u64,
    }
}

/// The `flags` of a `HEAP` record.
pub mod flag {
    /// The record is about pages, not a block. With a `weight` of 0, `size` bytes were unmapped.
    pub const MAPPING: u16 = 1;
    /// The mapping is `MAP_SHARED`.
    pub const SHARED: u16 = 2;
    /// The block is in one of CPython's pools.
    pub const POOLED: u16 = 4;
}

/// The indexes of the values in a probe's [`UprobeSpec`](crate::uprobe::UprobeSpec).
pub mod value {
    pub const SIZE: usize = 0;
    pub const COUNT: usize = 1;
    /// The block, mapping or pool that already exists.
    pub const ADDRESS: usize = 2;
    /// Where the new address is stored, if it is not returned.
    pub const STORED_AT: usize = 3;
    pub const MAP_FLAGS: usize = 4;
    pub const PROTECTION: usize = 5;
    /// How many bytes at `ADDRESS` are unmapped or remapped.
    pub const OLD_SIZE: usize = 6;
    /// A constant: one of [`operation`](super::operation).
    pub const OPERATION: usize = 7;
    /// For a mapping call: where the code of the probed file starts, and its size.
    pub const CODE_START: usize = 8;
    pub const CODE_SIZE: usize = COUNT;
}

/// What the probed code is about to do.
pub mod operation {
    /// Free the block at `ADDRESS`, allocate `SIZE` bytes `COUNT` times, or both.
    pub const BLOCK: u64 = 0;
    pub const MAP: u64 = 1;
    pub const UNMAP: u64 = 2;
    pub const REMAP: u64 = 3;
    /// CPython takes the block at `ADDRESS` from a pool.
    pub const TAKE_FROM_POOL: u64 = 4;
    /// CPython takes the first block from the empty pool at `ADDRESS`, for the size class `SIZE`.
    pub const OPEN_POOL: u64 = 5;
    /// CPython creates an object at `ADDRESS`, in a new block or in one from a free list.
    pub const CREATE_OBJECT: u64 = 6;
}

/// The layout of a pool of CPython's allocator, which is the same from 3.9 to 3.14.
pub mod pool {
    /// A pool is aligned to its size. That is the second of these before Python 3.10.
    pub const SIZES: [u64; 2] = [16 << 10, 4 << 10];
    pub const HEADER_SIZE: u64 = 48;
    /// The blocks of size class `n` have `(n + 1) * ALIGNMENT` bytes.
    pub const ALIGNMENT: u64 = 16;
    pub const SIZE_CLASSES: u64 = 32;
    /// The offset of the 32-bit count of blocks in use.
    pub const USED_BLOCKS: u64 = 0;
    /// The offset of the pointer to the first free block, which begins with a pointer to the next.
    pub const FREE_BLOCK: u64 = 8;
    /// The offset of the 32-bit size class.
    pub const SIZE_CLASS: u64 = 36;
    /// The offset of a 32-bit field that holds the pool's size less one block's.
    pub const LAST_OFFSET: u64 = 44;
}
