//! Probes in a program's own code: what the loader says of each, and the records that they send.
//!
//! A call is seen at its first instruction and at each `ret` that can end it, and the two are
//! paired by the stack pointer. The kernel's return probes are not used: they replace the return
//! address, which breaks Go's moving stacks and C++ exceptions.

pub const ARGUMENTS: usize = 8;
/// The arguments, and then the result.
pub const VALUES: usize = ARGUMENTS + 1;
/// The most bytes of one string, and where the last may start.
pub const STRING_LIMIT: u32 = 255;
pub const TEXT_LIMIT: u32 = 512;
/// As a string's length.
pub const UNREADABLE: u16 = u16::MAX;
/// In the flags of a `PROBE`, whose body is then a [`FunctionCall`]; and in those of a `TallyKey`.
pub const IN_USER_CODE: u16 = 1 << 12;

layouts! {
    /// The word that the kernel keeps with each link.
    pub struct UprobeCookie {
        /// A child that shares the memory of this process has links of its own.
        pub pid: u32,
        pub number: u16,
        /// One of [`role`].
        pub role: u16,
    }

    /// What is read for the function or the static probe with some number.
    #[derive(Default)]
    pub struct UprobeSpec {
        pub values: [ValueSource; VALUES],
        /// For Go: the register that holds the goroutine. A call belongs to that, not to a thread.
        pub goroutine: ValueSource,
        /// Not 0 if it jumps back to its first instruction, which is then no new call.
        pub loops: u64,
        pub hits: u64,
    }

    #[derive(Default, PartialEq)]
    pub struct ValueSource {
        pub displacement: i64,
        /// Its offset in `pt_regs`.
        pub register: u32,
        /// One of [`source`].
        pub source: u8,
        /// How many bytes to read from memory.
        pub width: u8,
        /// If not 0, so many bytes are copied of the string that it points to.
        pub string_limit: u16,
    }

    /// The body of a `FUNCTION` or a `FUNCTION_ENTRY`, whose `code` is its number and whose flags
    /// are [`ending`]. The strings follow.
    pub struct FunctionCall {
        pub entered: u64,
        /// Its stack pointer; for Go, less the top of the stack.
        pub position: u64,
 pub returns_to: u64,
 pub values: [u64; VALUES],
        /// For each value that is a string: where it starts and its length. One that was cut is
        /// longer than its limit.
        pub strings: [[u16; 2]; VALUES],
        /// A bit for each value that could not be read.
        pub unread: u16,
        /// How many bytes follow.
        pub text_len: u16,
    }

    pub struct CallKey {
        pub pid: u32,
        pub number: u32,
        /// The thread or the goroutine.
        pub owner: u64,
        pub position: u64,
    }

    /// The body of a `HEAP` record. It stands for `weight` bytes; 0 means that it was freed.
    pub struct HeapChange {
        pub address: u64,
        pub size: u64,
        pub weight: u64,
    }
}

pub mod role {
    pub const ENTRY: u16 = 0;
    pub const RETURN: u16 = 1;
    /// A jump to another library, whose return cannot be seen.
    pub const TAIL_CALL: u16 = 2;
    pub const STATIC: u16 = 3;
    /// The entry of a function of an allocator. Its values are those of [`heap`](super::heap).
    pub const ALLOCATE: u16 = 4;
    /// Likewise of `mmap` and its kin, which do not count when an allocator calls them.
    pub const MAP: u16 = 5;
    pub const ALLOCATED: u16 = 6;
    /// Where `calloc` leaves by a jump to `memset`, which returns its first argument.
    pub const ZEROING: u16 = 7;
}

/// What each value is, for a function that allocates or frees.
pub mod heap {
    pub const SIZE: usize = 0;
    pub const COUNT: usize = 1;
    pub const FREED: usize = 2;
    /// Where the address is stored, if it is not returned.
    pub const STORED_AT: usize = 3;
    pub const MAP_FLAGS: usize = 4;
    pub const PROTECTION: usize = 5;
}

pub mod source {
    /// The displacement itself.
    pub const CONSTANT: u8 = 0;
    pub const REGISTER: u8 = 1;
    /// At the register plus the displacement.
    pub const MEMORY: u8 = 2;
}

pub mod ending {
    pub const RETURNED: u16 = 0;
    pub const NEVER: u16 = 1;
    pub const TAIL_CALL: u16 = 2;
    pub const MASK: u16 = 3;
    /// A tally counts it.
    pub const TALLIED: u16 = 4;
}
