//! The records from which stacks are made. Every source sends the same ones.
//!
//! A [`Snapshot`] comes before the event that it belongs to, from the same thread. Mappings are
//! sent as they are created, so that a stack can be unwound after its process has gone. They come
//! from perf events even under eBPF, because perf sees every way of mapping code, and knows the
//! build id.

/// The most bytes of a stack that are copied.
pub const STACK_LIMIT: u32 = 128 << 10;
/// The size of the blocks in which a stack with unreadable pages is copied. No block crosses a page
/// boundary.
pub const BLOCK: u64 = 512;
/// How many blocks a stack has at most.
pub const BLOCKS: usize = STACK_LIMIT as usize / BLOCK as usize;
/// Only a stack's changed blocks are sent if the thread's previous stack was sent within this many
/// nanoseconds.
pub const KEPT_FOR: u64 = 250_000_000;
/// The most kernel frames that the eBPF programs send, and the most user frames found by frame
/// pointers.
pub const KERNEL_FRAMES: usize = 64;

layouts! {
    /// A mapping of executable memory, which replaces whatever was mapped there. The path follows,
    /// ended by NUL, and is empty for anonymous memory. Unknown facts about the file are 0.
    pub struct Mapping {
        pub start: u64,
        pub end: u64,
        /// Where in the file `start` lies.
        pub offset: u64,
        pub inode: u64,
        /// The file's length and `st_mtime`, in nanoseconds.
        pub size: u64,
        pub modified: u64,
        /// A wall-clock time at which the mapping existed. A file written later is not the mapped
        /// one.
        pub existed: u64,
        /// The device number, in the kernel's own encoding: the major number is above the low 20
        /// bits.
        pub device: u32,
        pub build_id_len: u32,
        pub build_id: [u8; 24],
    }

    /// A thread's registers and stack. `code` is the kind of the event that it belongs to, and
    /// `flags` has [`snapshot_flag`]. The kernel frames follow, then the user frames, then the
    /// stack's bytes.
    pub struct Snapshot {
        /// `sp` is 0 if the thread has no user stack, or if `user_frames` replace it.
        pub registers: Registers,
        /// How many addresses follow, each of eight bytes and innermost first. A 0 ends them early.
        pub kernel_frames: u16,
        pub user_frames: u16,
        /// How many bytes of the stack follow, from `sp` up.
        pub len: u32,
    }

    /// The user registers that unwinding needs.
    pub struct Registers {
        pub ip: u64,
        pub sp: u64,
        pub fp: u64,
        /// The link register on arm64. On x86, `rbx`, on which the dynamic linker bases a frame.
        pub extra: u64,
    }
}

pub mod kind {
    pub const ALL: core::ops::Range<u16> = 32..48;
    /// A [`Mapping`](super::Mapping).
    pub const MAPPING: u16 = 32;
    /// A [`Snapshot`](super::Snapshot). An empty body means that the ring had no room for it.
    pub const SNAPSHOT: u16 = 33;
    /// The process begins with a copy of the mappings of the process `code`.
    pub const SPACE_COPIED: u16 = 34;
    /// An exec has dropped the process's mappings.
    pub const SPACE_CLEARED: u16 = 35;
    /// The process has ended.
    pub const SPACE_ENDED: u16 = 36;
    /// One [`BLOCK`](super::BLOCK) of the thread's stack. `code` is its index, from 0 for the
    /// outermost. It replaces any earlier block with that index.
    pub const STACK_BLOCK: u16 = 37;
    /// The kinds that belong to [interpreters](crate::runtimes). Each defines its own in this range.
    pub const OF_INTERPRETERS: core::ops::Range<u16> = 38..ALL.end;
}

pub mod snapshot_flag {
    /// The thread runs 32-bit code.
    pub const COMPAT: u16 = 1;
    /// The first kernel frames are those of the eBPF program that took the snapshot.
    pub const FROM_PROGRAM: u16 = 2;
    /// The bytes begin at `sp` rounded down to a multiple of [`BLOCK`](super::BLOCK).
    pub const ROUNDED: u16 = 4;
    /// The stack's bytes were sent as `STACK_BLOCK` records. A `u64` with the number of blocks
    /// takes their place.
    pub const IN_BLOCKS: u16 = 8;
}
