//! What the loader tells the programs, and the counts that it reads back.

use crate::record::kind;

/// CPUs share this many rings. More would not help: one consumer is the limit long before.
pub const RINGS: u32 = 8;
/// Samples arrive in NMI, where a ring's lock cannot be waited for, so they have rings of their own.
pub const SAMPLE_RINGS: u32 = 4;
/// In the `number` of a [`TracepointCookie`]: the tracepoint is one of `syscalls:*`.
pub const SYSCALL_TRACEPOINT: u16 = 1 << 15;

layouts! {
    /// Fixed before the programs load, so that the verifier removes the code that is not wanted.
    pub struct Config {
        /// Calls shorter than this are left out.
        pub shortest: u64,
        /// If any bit is set, only calls that fail with those errors are kept.
        pub errors: [u64; 4],
        /// If not 0, calls carry a `Spent` with this key.
        pub measured: u64,
        /// Signals to leave out, from bit 0 for signal 1.
        pub hidden_signals: u64,
        /// A tracepoint is sampled once this many hits and nanoseconds have passed on its CPU.
        pub hits_per_sample: u64,
        pub nanos_per_sample: u64,
        /// An allocation is sampled for every so many bytes.
pub bytes_per_sample: u64,
/// On x86-64: from a CPU's run queue to its preemption count. 0 if not known.
        pub queue_to_preempt_count: i64,
        /// The bits of the preemption count that mean a hard interrupt.
        pub interrupt_mask: u32,
        /// The bit of `Offsets::task_abi` that means a 32-bit call.
        pub compat_mask: u32,
        /// Bits of [`option`].
        pub options: u32,
        /// One less than the number of rings in use, which is a power of two.
        pub ring_mask: u32,
        /// A ring that holds this many bytes wakes the loader.
        pub watermark: u32,
        pub page_shift: u32,
    }

    /// What the loader changes as the trace goes on.
    pub struct Control {
        /// The next scan reports calls that began after `since`, up to `until`.
        pub since: u64,
        pub until: u64,
        /// One of [`stage`].
        pub stage: u64,
    }

    /// What the program on tracepoints is told of each, in the word that the kernel keeps with a link.
    pub struct TracepointCookie {
        pub number: u16,
        /// Where its fixed fields end.
        pub size: u16,
        /// The offset of the field that locates its last dynamic one, or 0.
        pub last_dynamic: u16,
        /// What that location counts from.
        pub origin: u16,
    }

    pub struct Counters {
        /// By record kind.
        pub lost: [u64; kind::EVENT_SLOTS],
        /// Likewise, those for which the task's state could not be had.
        pub without_state: [u64; kind::EVENT_SLOTS],
        /// Of the lost calls, those whose exit never came to the program.
        pub unreturned: u64,
        /// Tasks followed, and those of them that have ended.
        pub followed: u64,
        pub ended: u64,
        /// How many times a scan has met a followed task.
        pub scanned: u64,
        /// Tasks that should be followed, but for which the kernel has had no memory yet.
        pub stateless: u64,
        /// The loader's pid namespace, and how deep that is.
        pub namespace: u64,
        pub namespace_level: u64,
    }
}

pub mod option {
    pub const ARM64: u32 = 1;
    /// Child processes are followed.
    pub const FOLLOW: u32 = 1 << 1;
    pub const EVERYTHING: u32 = 1 << 2;
    pub const BY_CGROUP: u32 = 1 << 3;
    pub const BY_NAME: u32 = 1 << 4;
    /// Plans may describe any descriptor, and not only netlink sockets.
    pub const DESCRIBE: u32 = 1 << 5;
    /// Calls carry a `Site`.
    pub const SITE: u32 = 1 << 6;
    /// An exec's environment is shown, not only counted.
    pub const ENVIRONMENT: u32 = 1 << 7;
    pub const WAITS: u32 = 1 << 8;
    /// Hits of tracepoints go to the rings of samples. A `lock:*` tracepoint can fire while another
    /// program holds its ring's lock, and before Linux 6.15 the CPU would then wait for itself.
    pub const LOCK_TRACEPOINTS: u32 = 1 << 9;
    pub const TALLY: u32 = 1 << 10;
    pub const TALLY_BY_THREAD: u32 = 1 << 11;
    /// A call that was tallied is not sent as well.
    pub const TALLY_ONLY: u32 = 1 << 12;
    pub const HIDE_FAILED: u32 = 1 << 13;
    pub const HIDE_SUCCESSFUL: u32 = 1 << 14;
    /// Threads are followed, and `CHOSEN` names whole processes.
    pub const THREADS: u32 = 1 << 15;
    /// Calls, signals, waits and faults come with a snapshot of the stack.
    pub const STACKS: u32 = 1 << 24;
    pub const SAMPLE_STACKS: u32 = 1 << 25;
    /// A scan takes the stack of each call that it finds blocked.
    pub const BLOCKED_STACKS: u32 = 1 << 26;
    pub const ANY_STACKS: u32 = STACKS | SAMPLE_STACKS | BLOCKED_STACKS;
    /// `io_uring_complete` passes the completion entry, not its fields, as from Linux 6.13.
    pub const WHOLE_COMPLETION: u32 = 1 << 16;
    pub const URING: u32 = 1 << 17;
    pub const TRACEPOINTS: u32 = 1 << 18;
    /// A function sends a record at its entry too.
    pub const NESTING: u32 = 1 << 19;
    /// A read of user memory takes a lock of the kernel's, so none is made with interrupts off.
    pub const READS_LOCK: u32 = 1 << 30;
    /// The programs write to the log that `--debug` shows.
    pub const LOG: u32 = 1 << 29;
}

/// Functions that are called only if one of these options is on. Otherwise the loader leaves them
/// out, so they must not be inlined.
pub const OPTIONAL_FUNCTIONS: [(&str, u32); 7] = [
    ("describe_descriptor", option::DESCRIBE),
    ("interpreter_frames", option::STACKS | option::SAMPLE_STACKS),
    ("sleepers_frames", option::STACKS | option::BLOCKED_STACKS),
    ("of_current", option::STACKS | option::SAMPLE_STACKS),
    ("of_sleeper", option::STACKS | option::BLOCKED_STACKS),
    ("of_caller", option::STACKS),
    ("write_to_log", option::LOG),
];

pub mod stage {
    /// Scans start to follow the targets, and report the calls that those are in already.
    pub const ATTACHING: u64 = 0;
    pub const RUNNING: u64 = 1;
    /// No more calls are begun, and a scan reports what is left unfinished.
    pub const ENDING: u64 = 2;
}

/// What is done with a task. The `CHOSEN` map gives these by process id.
pub mod role {
    /// Nothing, unless a target comes to cover it.
    pub const NONE: u8 = 0;
    pub const TRACED: u8 = 1;
    /// Traced from its next exec.
    pub const LAUNCHED: u8 = 2;
    /// Never traced, nor are its threads.
    pub const HIDDEN: u8 = 3;
    /// Never traced, nor is anything that it starts.
    pub const HIDDEN_FAMILY: u8 = 4;
    pub const ENDED: u8 = 5;
}

/// The `NAMES` map holds FNV-1a hashes, which the verifier finds far easier than comparisons.
pub const NAME_SEED: u64 = 0xcbf2_9ce4_8422_2325;

#[inline(always)]
pub const fn hash_name_byte(hash: u64, byte: u8) -> u64 {
    (hash ^ byte as u64).wrapping_mul(0x100_0000_01b3)
}
