//! The settings that the loader (rtrace's user-space side) gives the programs, and the counters
//! that it reads back.

use crate::record::kind;

/// The most ring buffers that the CPUs share. More would not help: the single consumer becomes the
/// bottleneck long before.
pub const RINGS: u32 = 8;
/// The most ring buffers for samples. Samples arrive in NMI context, which cannot wait for a ring's
/// lock, so they do not share the other rings.
pub const SAMPLE_RINGS: u32 = 4;
/// In the `number` of a [`TracepointCookie`]: the tracepoint is one of `syscalls:*`.
pub const SYSCALL_TRACEPOINT: u16 = 1 << 15;
/// Replaces a pid in a tracepoint's hit if the task has no number in the loader's pid namespace.
pub const UNKNOWN_PID: i32 = i32::MIN;

layouts! {
    /// Settings that are fixed before the programs load, so that the verifier removes unused code.
    pub struct Config {
        /// Calls shorter than this many nanoseconds are left out.
        pub shortest: u64,
        /// One bit for each errno. If any is set, only syscalls that fail with those errors are
        /// kept.
        pub errors: [u64; 4],
        /// Bits of [`measured`](crate::piece::measured). If not 0, syscalls carry a `Spent` piece
        /// with this key.
        pub measured: u64,
        /// Signals to leave out, from bit 0 for signal 1.
        pub hidden_signals: u64,
        /// A tracepoint is sampled once this many hits and nanoseconds have passed on its CPU.
        pub hits_per_sample: u64,
        pub nanos_per_sample: u64,
        /// On average, one allocation is sampled for every this many bytes allocated.
        pub bytes_per_sample: u64,
        /// On x86-64: the distance in bytes from a CPU's run queue to its preemption count. 0 if not known.
        pub queue_to_preempt_count: i64,
        /// The distance in bytes from a CPU's run queue to its `bpf_prog_active`. 0 if not needed, or
        /// not known.
        pub queue_to_active_programs: i64,
        /// The distances in bytes from a CPU's run queue to the pointers to its running timers: that of
        /// its first high-resolution clock, and that of its first timer wheel.
        pub queue_to_precise_timer: i64,
        pub queue_to_wheel_timer: i64,
        /// The distances from there to the next clock's pointer, and the next wheel's. 0 if not known.
        pub timer_clock_size: u32,
        pub timer_wheel_size: u32,
        /// The bits of the preemption count that mean a hard interrupt.
        pub interrupt_mask: u32,
        /// The bit of the field at `Offsets::task_abi` that marks a 32-bit syscall.
        pub compat_mask: u32,
        /// Bits of [`option`].
        pub options: u32,
        /// One less than the number of rings in use, which is a power of two.
        pub ring_mask: u32,
        /// A ring that holds this many bytes wakes the loader.
        pub watermark: u32,
        pub page_shift: u32,
        /// Bits of [`option::more`].
        pub more_options: u32,
        /// The nanoseconds between the kernel's timer ticks.
        pub tick: u32,
    }

    /// Settings that the loader changes during the trace.
    pub struct Control {
        /// The next scan reports calls that began after `since`, up to `until`.
        pub since: u64,
        pub until: u64,
        /// One of [`stage`].
        pub stage: u64,
    }

    /// Describes one tracepoint to the `tracepoint_hit` program, in the BPF link's attach cookie.
    pub struct TracepointCookie {
        pub number: u16,
        /// The offset at which the tracepoint's fixed fields end.
        pub size: u16,
        /// The offset of the `__data_loc` or `__rel_loc` field of the last dynamic array, or 0 if
        /// there is none.
        pub last_dynamic: u16,
        /// The offset that the location in `last_dynamic` is relative to.
        pub origin: u16,
    }

    pub struct Counters {
        /// Lost events, indexed by record kind.
        pub lost: [u64; kind::EVENT_SLOTS],
        /// Events lost because their task had no state or a program did not run, by record kind.
        pub skipped: [u64; kind::EVENT_SLOTS],
        /// How many of the lost syscalls were lost because the exit program never saw them return.
        pub unreturned: u64,
        /// How many tasks have been followed, and how many of those have ended.
        pub followed: u64,
        pub ended: u64,
        /// How many times a scan has visited a followed task.
        pub scanned: u64,
        /// Tasks that should be followed, but whose state the kernel could not yet allocate.
        pub stateless: u64,
        /// The kernel address of the loader's pid namespace, and its nesting level.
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
    /// Some plans describe netlink sockets, and none describes another descriptor.
    pub const DESCRIBE_NETLINK: u32 = 1 << 23;
    /// Some plan has steps.
    pub const STEPS: u32 = 1 << 28;
    /// Calls carry a `Site`.
    pub const SITE: u32 = 1 << 6;
    /// An exec's environment is shown, not only counted.
    pub const ENVIRONMENT: u32 = 1 << 7;
    pub const WAITS: u32 = 1 << 8;
    /// Tracepoint hits go to the sample rings. A `lock:*` tracepoint can fire while another program
    /// holds the lock of an ordinary ring, and before Linux 6.15 the CPU would then deadlock.
    pub const LOCK_TRACEPOINTS: u32 = 1 << 9;
    pub const TALLY: u32 = 1 << 10;
    pub const TALLY_BY_THREAD: u32 = 1 << 11;
    /// A call that is counted in the kernel is not also sent as a record.
    pub const TALLY_ONLY: u32 = 1 << 12;
    pub const HIDE_FAILED: u32 = 1 << 13;
    pub const HIDE_SUCCESSFUL: u32 = 1 << 14;
    /// Threads are followed, and `CHOSEN` names whole processes.
    pub const THREADS: u32 = 1 << 15;
    /// Calls, signals, waits and faults come with a snapshot of the stack.
    pub const STACKS: u32 = 1 << 24;
    /// Samples have stacks, and so do crashes with [`more::CRASH_STACKS`].
    pub const SAMPLE_STACKS: u32 = 1 << 25;
    /// The current task's snapshots leave out the kernel's frames.
    pub const NO_KERNEL_FRAMES: u32 = 1 << 27;
    /// A scan takes the stack of each call that it finds blocked.
    pub const BLOCKED_STACKS: u32 = 1 << 26;
    pub const ANY_STACKS: u32 = STACKS | SAMPLE_STACKS | BLOCKED_STACKS;
    /// `io_uring_complete` passes a pointer to the completion entry, not its fields (Linux 6.13 and
    /// later).
    pub const WHOLE_COMPLETION: u32 = 1 << 16;
    pub const URING: u32 = 1 << 17;
    pub const TRACEPOINTS: u32 = 1 << 18;
    /// A probed function sends a record at its entry too, so that nested calls can be shown.
    pub const NESTING: u32 = 1 << 19;
    /// Functions or static probes are traced.
    pub const FUNCTIONS: u32 = 1 << 21;
    pub const HEAP: u32 = 1 << 22;
    pub const UPROBES: u32 = FUNCTIONS | HEAP;
    /// The returns from glibc's allocator may be caught by uprobe sessions.
    pub const SESSIONS: u32 = 1 << 31;
    /// On this kernel, a uprobe's program can carry out a `ret` of x86-64.
    pub const RETURNS: u32 = 1 << 20;
    /// On this kernel, reading user memory takes a lock, so the programs must not read it with
    /// interrupts off.
    pub const READS_LOCK: u32 = 1 << 30;
    /// The programs write to the log that `--debug` shows.
    pub const LOG: u32 = 1 << 29;

    /// The options for which the first word has no room.
    pub mod more {
        /// Calls, waits and samples come with the task that their thread's runtime is running.
        pub const CURRENT_TASKS: u32 = 1;
        /// Only a random few of the [quick faults](crate::record::Fault::QUICK) have stacks.
        pub const FEW_FAULT_STACKS: u32 = 2;
        /// A [signal that may be a crash](crate::record::Signal::may_be_crash) comes with a stack.
        pub const CRASH_STACKS: u32 = 4;
        /// Reads and accepts on TCP sockets say when their data had arrived.
        pub const ARRIVALS: u32 = 1 << 8;
        /// Some plan has a [`shortcut`](crate::plan::shortcut).
        pub const SHORTCUTS: u32 = 1 << 9;
    }
}

/// Functions that are called only if one of the options beside them is on. Otherwise the loader
/// strips them from the object, so they must not be inlined.
pub const OPTIONAL_FUNCTIONS: [(&str, u32); 13] = [
    ("callers_frames", option::STACKS),
    ("carry_out_return", option::RETURNS),
    ("restore_returns", option::SESSIONS),
    ("run_started_plan", option::STEPS),
    ("describe_if_pristine", option::STEPS),
    ("describe_netlink", option::DESCRIBE_NETLINK),
    ("describe_descriptor", option::DESCRIBE),
    ("interpreter_frames", option::STACKS | option::SAMPLE_STACKS),
    ("sleepers_frames", option::STACKS | option::BLOCKED_STACKS),
    ("of_current", option::STACKS | option::SAMPLE_STACKS),
    ("of_sleeper", option::STACKS | option::BLOCKED_STACKS),
    ("of_caller", option::STACKS),
    ("write_to_log", option::LOG),
];

/// The same as [`OPTIONAL_FUNCTIONS`], for the bits of [`option::more`].
pub const MORE_OPTIONAL_FUNCTIONS: [(&str, u32); 4] = [
    ("note_receive_queue", option::more::ARRIVALS),
    ("add_arrival", option::more::ARRIVALS),
    ("search_own_task", option::more::CURRENT_TASKS),
    ("search_sleepers_task", option::more::CURRENT_TASKS),
];

pub mod stage {
    /// Scans start following the targets, and report the syscalls that are already in progress.
    pub const ATTACHING: u64 = 0;
    pub const RUNNING: u64 = 1;
    /// New syscalls are ignored, and a scan reports the unfinished ones.
    pub const ENDING: u64 = 2;
}

/// Whether and when a task is traced. The `CHOSEN` map holds one of these for each process id.
pub mod role {
    /// Not traced, unless it matches a target later.
    pub const NONE: u8 = 0;
    pub const TRACED: u8 = 1;
    /// Traced from its next exec.
    pub const LAUNCHED: u8 = 2;
    /// Neither the task nor its threads are ever traced.
    pub const HIDDEN: u8 = 3;
    /// Neither the task nor any of its descendants is ever traced.
    pub const HIDDEN_FAMILY: u8 = 4;
    pub const ENDED: u8 = 5;
}

/// The FNV-1a offset basis. The `NAMES` map holds hashes of names, because hashing is far easier to
/// verify than comparing strings.
pub const NAME_SEED: u64 = 0xcbf2_9ce4_8422_2325;

#[inline(always)]
pub const fn hash_name_byte(hash: u64, byte: u8) -> u64 {
    (hash ^ byte as u64).wrapping_mul(0x100_0000_01b3)
}
