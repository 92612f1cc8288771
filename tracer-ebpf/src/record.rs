//! Records: a [`Header`], then a body that depends on its kind. Each record identifies its task in
//! full, so that losing one does not make the next wrong.

layouts! {
    pub struct Header {
        /// When the event finished, on `CLOCK_MONOTONIC`.
        pub time: u64,
        pub task: Identity,
        /// One of [`kind`].
        pub kind: u16,
        pub flags: u16,
        /// A number whose meaning depends on `kind`.
        pub code: u32,
    }

    /// A task's ids and name. The ids are those of the loader's pid namespace, and 0 for a task
    /// outside it.
    pub struct Identity {
        pub pid: u32,
        pub tid: u32,
        pub comm: [u8; 16],
    }

    /// A syscall. `code` is its number, and `flags` has [`call_flag`]. The arguments follow, then
    /// pieces.
    pub struct Call {
        /// The time of the entry, or 0 if that was not seen.
        pub entered: u64,
        pub result: i64,
    }

    /// `code` is the signal, and `flags` has [`signal_flag`]. The name of the sending process may
    /// follow, in 16 bytes that are zeros if it is not known.
    pub struct Signal {
        /// The start of the native `siginfo_t`: the kernel keeps no more.
        pub info: [u8; 48],
    }

    pub struct Fork {
        pub child_pid: u32,
        pub child_tid: u32,
    }

    /// `code` is the wait status, and `flags` has [`exit_flag`].
    pub struct Exit {
        /// The thread whose exec takes over this leader's id, or 0.
        pub successor: u32,
        pub reserved: u32,
    }

    /// A process's command line. The arguments follow, each ended by NUL. `code` is their total
    /// length, of which at most [`COMMAND_LINE_ROOM`] is kept. `flags` has [`command_flag`].
    pub struct CommandLine {
        /// The parent's pid. Set only with `FOUND`, and 0 if it is not known.
        pub parent: u32,
        pub reserved: u32,
    }

    /// A thread's CPU time. `flags` is one of [`cpu_time`].
    pub struct CpuTime {
        /// The total since the thread started.
        pub nanos: u64,
    }

    /// An off-CPU interval. `code` is the task's state, and `flags` has a [`waker`] and
    /// [`wait_flag`]. If the task's cgroup was throttled while it waited for a CPU, a `u64` with
    /// those nanoseconds follows. If one process had the CPU for most of that wait, the `u64` is
    /// always there, and that process's [`Identity`] follows it.
    pub struct Wait {
        pub left: u64,
        /// When the task became runnable, or 0 if that was not seen.
        pub woken: u64,
        pub waker: Identity,
    }

    /// A page fault. `flags` has [`fault_flag`]. For a mapped file, a `FILE` piece follows.
    pub struct Fault {
        /// When the fault began, or 0 if that was not seen.
        pub began: u64,
        pub address: u64,
        pub ip: u64,
        /// The address's offset in the mapped file or, if there is no file, in the mapping.
        pub offset: u64,
    }

    pub struct Sample {
        pub ip: u64,
        pub period: u64,
    }

    /// A KVM exit and the following re-entry. `code` is the virtual CPU's number, or `u32::MAX`.
    /// The name of the exit reason follows.
    pub struct VmExit {
        /// The time of the exit. 0 if no re-entry was seen, and then the header has the time of the
        /// exit.
        pub left: u64,
    }

    /// An io_uring operation. `code` is its opcode, and `flags` has [`uring_flag`].
    pub struct Uring {
        pub submitted: u64,
        pub user_data: u64,
        pub fd: i32,
        pub result: i32,
    }

    /// A task's cgroup and its ids in its own pid namespace. This comes before the task's first
    /// record, and again when they change.
    pub struct Place {
        /// The ids in the task's own pid namespace.
        pub inner_pid: u32,
        pub inner_tid: u32,
        /// The names of its cgroup and the nearest ancestors, each ended by NUL.
        pub cgroups: [[u8; 176]; 4],
    }

    /// `code` is the kind of the records that were lost, and `flags` one of [`cause`].
    pub struct Lost {
        pub count: u64,
    }

    pub struct Clock {
        /// What to add to later records' times to get nanoseconds since 1970.
        pub to_wall: i64,
    }

    /// The key by which the kernel counts calls.
    pub struct TallyKey {
        /// The thread; or, for totals, the CPU, so that CPUs share no cache line.
        pub owner: u32,
        pub number: u32,
        pub errno: u16,
        /// The duration's histogram [`bucket`]. Durations in one bucket differ by a sixteenth at
        /// most.
        pub bucket: u16,
        /// `COMPAT` of [`call_flag`].
        pub flags: u32,
    }

    pub struct Tally {
        pub calls: u64,
        pub total: u64,
        pub longest: u64,
        pub task: Identity,
    }
}

/// Declares the kinds of record that are events, and the table of them.
macro_rules! events {
    ($($(#[$doc:meta])* $name:ident = $number:literal;)*) => {
        $($(#[$doc])* pub const $name: u16 = $number;)*

        /// The kinds of record that say what a task did. Their losses are counted, they may have a
        /// stack, and the end of a run cuts them off. A new one may take any free number.
        pub const EVENTS: &[u16] = &[$($name),*];

        /// Whether `kind` is in [`EVENTS`].
        #[inline(always)]
        pub const fn is_event(kind: u16) -> bool {
            $(kind == $name)||*
        }
    };
}

/// The values of `Header::kind`. Recordings hold them, so a number never changes its meaning. 32 to
/// 47 belong to [`crate::stack::kind`], and records from 256 up are made only in user space.
pub mod kind {
    events! {
        /// A finished [`Call`](super::Call).
        CALL = 0;
        /// A [`Call`](super::Call) in progress.
        BLOCKED = 1;
        SIGNAL = 2;
        FORK = 3;
        /// `code` is the thread's former id. The path follows, ended by NUL.
        EXEC = 4;
        EXIT = 5;
        WAIT = 6;
        FAULT = 7;
        /// `code` is the CPU, and `flags` has [`sample_flag`](super::sample_flag).
        SAMPLE = 8;
        URING = 9;
        /// Never sent. A loss of this kind is a task that could not be followed.
        TASK = 10;
        /// A tracepoint hit. `code` is the number of its `PROBE_FORMAT`, and `flags` is a
        /// [`waker`](super::waker) that gives the context (task or interrupt). The body is the
        /// kernel's own record, with the first eight bytes replaced by the CPU number.
        PROBE = 11;
        /// A finished [`FunctionCall`](crate::uprobe::FunctionCall).
        FUNCTION = 12;
        /// A [`HeapChange`](crate::uprobe::HeapChange).
        HEAP = 13;
        /// A [`VmExit`](super::VmExit).
        VM_EXIT = 14;
        /// A [`Plaintext`](crate::plaintext::Plaintext). A recording does not keep its bytes.
        PLAINTEXT = 15;
    }

    /// The length of an array that has a counter for each kind in [`EVENTS`], at the kind's number.
    /// It is a power of two, so that the verifier sees a masked index as bounded.
    pub const EVENT_SLOTS: usize = {
        let (mut highest, mut at) = (0, 0);
        while at < EVENTS.len() {
            if EVENTS[at] > highest {
                highest = EVENTS[at];
            }
            at += 1;
        }
        (highest as usize + 1).next_power_of_two()
    };

    /// Laid out as a call, with pieces that had no room in the call's own record.
    pub const PART: u16 = 16;
    pub const PLACE: u16 = 17;
    pub const LOST: u16 = 18;
    /// A [`TallyKey`](super::TallyKey), then the [`Tally`](super::Tally) since the last such record.
    pub const TALLY: u16 = 19;
    /// A [`Clock`](super::Clock). One is the first record, and another follows each step of the
    /// wall clock.
    pub const CLOCK: u16 = 20;
    /// Ends one interval of a periodic summary, after that interval's tallies. It has no body.
    pub const INTERVAL: u16 = 21;
    /// Describes the probe numbered `code`: its name, a NUL, and the text of its `format` in tracefs.
    pub const PROBE_FORMAT: u16 = 22;
    /// Describes the function or static probe numbered `code`, in JSON.
    pub const FUNCTION_FORMAT: u16 = 23;
    /// A [`FunctionCall`](crate::uprobe::FunctionCall) that has begun. It only serves to show nesting.
    pub const FUNCTION_ENTRY: u16 = 24;
    /// A [`CommandLine`](super::CommandLine). One follows each `EXEC`, and the first `PLACE` of a
    /// process whose fork was not seen.
    pub const COMMAND_LINE: u16 = 25;
    pub const CPU_TIME: u16 = 26;
    /// No record has this kind: an application's requests are derived from syscalls.
    pub const REQUEST: u16 = 27;
    /// Only in released recordings: a `SAMPLE` of any sampled event but the first.
    pub const FURTHER_SAMPLE: u16 = 28;
    /// The OOM killer sent the task's `SIGNAL` that is dated one nanosecond later. It has no body.
    /// The loader turns it into a flag of that signal, so no recording has it.
    pub const OOM_VICTIM: u16 = 48;
}

pub mod sample_flag {
    /// The bits that hold the index of the sample's event among the run's sampled events.
    pub const EVENT: u16 = 0xfff;
    /// A KVM guest was running. With one of the next two, `ip` is the guest's.
    pub const GUEST: u16 = 1 << 12;
    pub const GUEST_KERNEL: u16 = 1 << 13;
    pub const GUEST_USER: u16 = 1 << 14;
}

pub const COMMAND_LINE_ROOM: usize = 4096;

pub mod command_flag {
    /// The process was running before it was followed, and this comes from `/proc`.
    pub const FOUND: u16 = 1;
}

/// When a thread's CPU time was read.
pub mod cpu_time {
    /// When tracing of the thread began, unless that was at its fork.
    pub const FIRST: u16 = 0;
    /// At its exit, or at the end of the run.
    pub const LAST: u16 = 1;
    /// After its exit, as it left the CPU for good.
    pub const SETTLED: u16 = 2;
}

pub mod call_flag {
    /// The bits that hold the number of arguments.
    pub const ARGS: u16 = 7;
    /// The 32-bit ABI.
    pub const COMPAT: u16 = 1 << 3;
    /// The task died in the call.
    pub const UNFINISHED: u16 = 1 << 4;
    /// The trace ended during the call.
    pub const DETACHED: u16 = 1 << 5;
    /// The kernel's tallies already count this call.
    pub const TALLIED: u16 = 1 << 6;
    /// The syscall was skipped, and the tracer injected its result.
    pub const INJECTED: u16 = 1 << 7;
    /// The tracer delayed the task at the entry or the exit.
    pub const DELAYED: u16 = 1 << 8;
    /// The tracer gave the task a signal at the entry.
    pub const SIGNALLED: u16 = 1 << 9;
    /// The record has a [`PRISTINE`](crate::piece::kind::PRISTINE) piece. The loader clears this
    /// flag before it decodes or stores the record.
    pub const PRISTINE: u16 = 1 << 10;
}

pub mod signal_flag {
    /// The task ignores the signal, so the kernel discarded it.
    pub const IGNORED: u16 = 1;
    /// The ids in `info` are those of a pid namespace below the loader's.
    pub const NESTED: u16 = 2;
    /// `info` has only the number. Only recordings by the first release have this.
    pub const NO_DETAILS: u16 = 4;
    /// The task's own syscall raised the signal, and has not returned yet.
    pub const OWN_CALL: u16 = 8;
    /// The OOM killer sent the signal.
    pub const OOM_KILL: u16 = 16;
}

pub mod exit_flag {
    /// The process ends with this thread.
    pub const LAST: u16 = 1;
}

pub mod waker {
    /// The task was preempted, or the wake-up was not seen.
    pub const NONE: u16 = 0;
    pub const TASK: u16 = 1;
    pub const INTERRUPT: u16 = 2;
    pub const SOFT_INTERRUPT: u16 = 3;
    /// On this kernel, an interrupt cannot be told from the task that it interrupted.
    pub const UNKNOWN: u16 = 4;
}

pub mod wait_flag {
    /// The bits that hold the [`waker`](super::waker).
    pub const WAKER: u16 = 7;
    /// The interval began before the trace did.
    pub const BEGAN_EARLIER: u16 = 1 << 3;
    /// The trace ended during the interval.
    pub const UNFINISHED: u16 = 1 << 4;
    /// A soft interrupt woke the task, and `Wait::waker` is the task that was interrupted.
    pub const HOSTED: u16 = 1 << 5;
    /// The interrupt or soft interrupt that woke the task was running a timer.
    pub const TIMER: u16 = 1 << 6;
}

pub mod fault_flag {
    pub const MAJOR: u16 = 1;
    /// The mapping was found. That may fail if another thread has just changed it.
    pub const MAPPED: u16 = 2;
    pub const HEAP: u16 = 4;
    pub const STACK: u16 = 8;
    /// One of the kernel's own mappings, such as the vDSO. A `STRING` piece has its name.
    pub const SPECIAL: u16 = 16;
    /// Anonymous memory that is the stack of the thread that faulted, which is not the main thread.
    pub const THREAD_STACK: u16 = 32;
    /// The bits that hold one of the next three, or 0 if the kind of access is not known.
    pub const ACCESS: u16 = 3 << 6;
    pub const READ: u16 = 1 << 6;
    pub const WRITE: u16 = 2 << 6;
    pub const EXECUTE: u16 = 3 << 6;
}

pub mod uring_flag {
    /// `fd` is an index among the ring's registered files.
    pub const FIXED_FILE: u16 = 1;
    /// The same operation will complete again.
    pub const MORE: u16 = 2;
    /// No completion was seen: it is in flight, it asked for none, or the queue overflowed.
    pub const UNSEEN: u16 = 4;
}

pub mod cause {
    /// A ring was full, or the kernel had no memory.
    pub const FULL: u16 = 0;
    /// The kernel skipped a program. It does not say for which task, so the count is an upper bound.
    pub const SKIPPED: u16 = 1;
    /// The trace was interrupted before these records were printed.
    pub const INTERRUPTED: u16 = 2;
    /// The kernel throttled sampling to its maximum rate. The count is an estimate.
    pub const THROTTLED: u16 = 3;
    /// The kernel detached the perf events from a task, as it does at a set-uid exec.
    pub const UNFOLLOWED: u16 = 4;
    /// A process ran code before its probes were in place. The count is of such gaps, not of events.
    pub const UNPROBED: u16 = 5;
    /// ptrace could not read a task, so some of its calls may be missing. Their number is unknown.
    pub const UNREADABLE: u16 = 6;
    /// Tracepoint hits were lost, and an unknown number of them were halves of VM exits.
    pub const UNMATCHED: u16 = 7;
}

/// The bucket of a call that took `nanos`: its binary logarithm, and the next four bits.
#[inline(always)]
pub fn bucket(nanos: u64) -> u16 {
    // eBPF cannot count leading zeros, and each branch would double the verifier's paths.
    let mut rest = nanos >> 4;
    let mut shift = 0;
    for bits in [32, 16, 8, 4, 2, 1] {
        let step = ((rest >> bits).wrapping_neg() >> 63) * bits;
        rest >>= step;
        shift += step;
    }
    (shift * 16 + (nanos >> shift)) as u16
}

impl Signal {
    /// Whether the signal is `SIGKILL`, or one whose default action is to dump core.
    #[inline(always)]
    pub const fn may_be_crash(signal: u32) -> bool {
        // SIGQUIT to SIGKILL, SIGSEGV, SIGXCPU, SIGXFSZ and SIGSYS.
        matches!(signal, 3..=9 | 11 | 24 | 25 | 31)
    }
}

impl Fault {
    /// A minor fault is quick if it takes fewer nanoseconds than this. A stack costs several times as
    /// much as most such faults, so an account of time takes one for only one in `ONE_IN`.
    pub const QUICK: u64 = 50_000;
    pub const ONE_IN: u32 = 32;
}
