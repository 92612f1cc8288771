//! Uprobes: how the loader describes each one to the eBPF program, and the records that they send.
//!
//! A function is probed at its first instruction and at each `ret` that can end it, and the two
//! hits are paired by the stack pointer. Uretprobes replace the return address, which breaks Go's
//! moving stacks and C++ exceptions, so they are used only for sampled calls of glibc's allocator.

/// How many arguments a [`FunctionCall`] holds.
pub const ARGUMENTS: usize = 8;
/// The arguments, and then the result.
pub const VALUES: usize = ARGUMENTS + 1;
/// How many arguments a [`MoreArguments`] holds.
pub const MORE_ARGUMENTS: usize = 8;
/// The most bytes of one string. `TEXT_LIMIT` is the last offset in a record's text at which a
/// string may start.
pub const STRING_LIMIT: u32 = 255;
pub const TEXT_LIMIT: u32 = 512;
/// The length given to a string that could not be read.
pub const UNREADABLE: u16 = u16::MAX;
/// Marks a `PROBE` record as a USDT probe, whose body is a [`FunctionCall`]. In the flags of a
/// `TallyKey`, marks a function call.
pub const IN_USER_CODE: u16 = 1 << 12;

layouts! {
    /// The attach cookie of each uprobe's BPF link.
    pub struct UprobeCookie {
        /// The process that the link is for, or 0 if it is for all traced processes.
        pub pid: u32,
        pub number: u16,
        /// One of [`role`].
        pub role: u8,
        /// Bits from [`link_flag`].
        pub flags: u8,
    }

    /// The values to read for one function or USDT probe.
    #[derive(Default)]
    pub struct UprobeSpec {
        /// The values of a [`FunctionCall`], and then those of a [`MoreArguments`].
        pub values: [ValueSource; VALUES + MORE_ARGUMENTS],
        /// Not 0 if there are more than [`ARGUMENTS`] arguments.
        pub has_more_arguments: u64,
        /// For Go: the register that holds the goroutine. A call belongs to a goroutine, not to a
        /// thread.
        pub goroutine: ValueSource,
        /// Not 0 if the function jumps back to its first instruction, so that a repeated hit there
        /// is not a new call.
        pub loops: u64,
        pub hits: u64,
    }

    /// Where a value is. Its *sum* is `register + index * scale + displacement`.
    #[derive(Default, PartialEq)]
    pub struct ValueSource {
        pub displacement: i64,
        /// The register's offset in `pt_regs`.
        pub register: u32,
        /// One of [`source`].
        pub source: u8,
        /// How many bytes to read from memory.
        pub width: u8,
        /// If not 0, the value points to a string, of which this many bytes are copied.
        pub string_limit: u16,
        /// A second register's offset in `pt_regs`. Unused if `scale` is 0.
        pub index: u32,
        pub scale: u16,
        /// How many low bits of the sum to drop, for a register such as `ah`.
        pub shift: u8,
        /// Bits from [`addressing`].
        pub addressing: u8,
    }

    /// The body of a `FUNCTION` or `FUNCTION_ENTRY` record. `code` is the function's number, and
    /// `flags` has [`ending`]. The strings follow.
    pub struct FunctionCall {
        pub entered: u64,
        /// The stack pointer at the entry. For Go, it is relative to the top of the goroutine's
        /// stack.
        pub position: u64,
        pub returns_to: u64,
        pub values: [u64; VALUES],
        /// For each value that is a string: its offset and its length. A truncated string has a
        /// length above its limit.
        pub strings: [[u16; 2]; VALUES],
        /// A bit for each value that could not be read.
        pub unread: u16,
        /// How many bytes follow.
        pub text_len: u16,
    }

    /// The arguments after the first [`ARGUMENTS`], with fields as in [`FunctionCall`]. If there
    /// are any, this is at the start of the bytes that follow the `FunctionCall`.
    pub struct MoreArguments {
        pub values: [u64; MORE_ARGUMENTS],
        pub strings: [[u16; 2]; MORE_ARGUMENTS],
        pub unread: u16,
        pub unused: [u16; 3],
    }

    pub struct CallKey {
        pub pid: u32,
        pub number: u32,
        /// The thread or the goroutine.
        pub owner: u64,
        pub position: u64,
    }

    /// The body of a `HEAP` record. `weight` is the number of bytes that the sample represents, or
    /// 0 if the block was freed.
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
    /// The entry of an allocator function. Its values are indexed by
    /// [`heap::value`](crate::heap::value).
    pub const ALLOCATE: u16 = 4;
    /// The entry of `mmap` or a similar function, which is not counted when an allocator calls it.
    pub const MAP: u16 = 5;
    pub const ALLOCATED: u16 = 6;
    /// The tail call from `calloc` to `memset`, which returns its first argument.
    pub const ZEROING: u16 = 7;
    /// The entry of a TLS library's function, for the program `tls_hit`. Its values are indexed by
    /// [`plaintext::value`](crate::plaintext::value).
    pub const TLS_ENTRY: u16 = 8;
    pub const TLS_RETURN: u16 = 9;
}

pub mod link_flag {
    /// The instruction is a plain `ret`, which the program may carry out.
    pub const AT_RETURN: u8 = 1;
    /// The link is a uprobe-multi link.
    pub const BATCHED: u8 = 2;
    /// The processes in the map `BATCHED` have this probe in uprobe-multi links of their own.
    pub const ALSO_BATCHED: u8 = 4;
    /// The link is a uprobe session: the program also runs when the function returns, if it asks
    /// for that at the entry.
    pub const SESSION: u8 = 8;
}

/// The cookies of the program `wait_for_probes`.
pub mod wait {
    /// Wait until the files that the thread has mapped are probed.
    pub const FOR_FILES: u64 = 0;
    /// Wait until the loader has heard that the thread's process began.
    pub const UNTIL_KNOWN: u64 = 1;
    /// In a new process, wait until it has been given its uprobe-multi links.
    pub const AT_BIRTH: u64 = 2;
}

pub mod source {
    /// The value is the displacement itself.
    pub const CONSTANT: u8 = 0;
    /// The value is the sum, which is usually just the register.
    pub const REGISTER: u8 = 1;
    /// The value is in memory, and the sum is its address.
    pub const MEMORY: u8 = 2;
}

/// Changes to the sum of a [`ValueSource`].
pub mod addressing {
    /// `register` is not added.
    pub const NO_BASE: u8 = 1;
    /// The thread pointer is added, as with x86's `%fs:`.
    pub const THREAD_LOCAL: u8 = 2;
    /// The index is the low 32 bits of its register, as an unsigned number.
    pub const UNSIGNED_INDEX: u8 = 4;
    /// The index is the low 32 bits of its register, as a signed number.
    pub const SIGNED_INDEX: u8 = 8;
}

pub mod ending {
    pub const RETURNED: u16 = 0;
    pub const NEVER: u16 = 1;
    pub const TAIL_CALL: u16 = 2;
    pub const MASK: u16 = 3;
    /// The kernel's tallies already count this call.
    pub const TALLIED: u16 = 4;
}
