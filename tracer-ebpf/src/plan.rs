//! Capture plans: small programs, made from the syscall table, that say what to copy for a call.
//!
//! The eBPF side knows no syscall by name. It runs [`step`] in a `bpf_loop`, so the verifier checks
//! one step, however long or branchy the plans are. A test can run the same code on a [`Tracee`]
//! of its own.

use crate::piece::{CHUNK, phase};

/// Syscall numbers from this one up, and negative ones, share the last plan of their ABI.
pub const NUMBERS: usize = 1023;
/// Room for steps, over all plans.
pub const STEPS: usize = 16_384;
/// The most steps that one plan may take in one run.
pub const STEP_BUDGET: u32 = 32_768;
/// The most bytes that one plan may copy in one run.
pub const BYTE_BUDGET: u32 = 2 << 20;

/// The smallest page. Memory can only stop being readable at a multiple of this.
pub const PAGE: u64 = 4096;

/// Flags in the result of [`Tracee::describe`]: the descriptor is a socket, or a netlink socket.
pub const IS_SOCKET: u32 = 1 << 31;
pub const IS_NETLINK: u32 = 1 << 30;

/// A flag in [`PlanRun::copied`]: the chunk is being retried, up to the end of its first page.
const AGAIN: u32 = 1 << 31;

layouts! {
    pub struct CallPlan {
        /// The first step to run at the entry, or 0 for none.
        pub entry: u16,
        /// The first step to run at the exit, or 0 for none. Registers keep their values from the
        /// entry's steps.
        pub exit: u16,
        /// How many arguments the record keeps, up to 6.
        pub args: u8,
        /// Bits of [`plan_flag`].
        pub flags: u8,
        /// One of [`shortcut`], or 0. Only the native ABI's plans have one.
        pub shortcut: u16,
    }

    /// One instruction of a plan. In the descriptions of [`op`], `X` is the register `x`, and `Y`
    /// is the register `y` plus `value`.
    pub struct Step {
        pub op: u8,
        /// Bits of [`step_flag`].
        pub flags: u8,
        pub x: u8,
        pub y: u8,
        /// Where a jump goes; for [`op::LOAD`], how many bytes to read (1, 2, 4 or 8); for
        /// [`op::DESCRIBE`], [`IS_SOCKET`], [`IS_NETLINK`] or 0.
        pub target: u32,
        pub value: u64,
    }

    pub struct Plans {
        /// Indexed by ABI (native, then 32-bit) and by syscall number.
        pub calls: [[CallPlan; NUMBERS + 1]; 2],
        /// Step 0 is never run.
        pub steps: [Step; STEPS],
        /// How many chunks to copy of the new program's arguments, and of its environment, after an
        /// exec whose entry could not read them.
        pub exec_chunks: u64,
    }

    /// The state of a running plan.
    pub struct PlanRun {
        pub registers: [u64; register::COUNT],
        /// The next step.
        pub at: u32,
        /// How many bytes of a copy that spans several chunks are done.
        pub copied: u32,
        pub bytes_left: u32,
        /// One of [`phase`].
        pub phase: u8,
        /// Not 0 once a read has failed, as it does if the page is not resident, or if the
        /// entry's steps were not run at all.
        pub cold: u8,
        /// Not 0 once [`op::DROP`] has run.
        pub dropped: u8,
        /// This run skips the steps that have any of these bits of [`step_flag`].
        pub skipped: u8,
    }
}

pub mod plan_flag {
    /// The call is traced.
    pub const WANTED: u8 = 1;
    /// The syscall creates a task, which may return 0 from it without having entered it.
    pub const SPAWNS: u8 = 2;
    /// The syscall is an exec. Tracing of a launched command starts here.
    pub const EXECS: u8 = 4;
    /// The syscall multiplexes several others, so the kernel cannot count it under one name.
    pub const MULTIPLEXES: u8 = 8;
    /// Only the low 32 bits of the result count, as in every syscall of a 32-bit ABI.
    pub const INT_RESULT: u8 = 16;
    /// The syscall reads from the descriptor in its first argument.
    pub const READS: u8 = 32;
    /// The syscall returns a new connection's descriptor.
    pub const ACCEPTS: u8 = 64;
    /// The syscall does not return to its caller, so its stack is taken at the entry, as for an
    /// exec.
    pub const LEAVES: u8 = 128;
}

/// Work that the eBPF programs save on a syscall, where a report has no use for it. ptrace takes no
/// shortcuts.
pub mod shortcut {
    /// The syscall is left out unless its first argument is a socket.
    pub const ONLY_SOCKETS: u16 = 1;
    /// The plan is run only if the syscall blocks: at the exit, or by a scan. Waits must be traced.
    pub const DEFERRED: u16 = 2;
    /// Like `DEFERRED`, if the first argument is a regular file.
    pub const DEFERRED_ON_FILES: u16 = 3;
}

pub mod register {
    /// Registers 0 to 5 start as the arguments, zero-extended for a 32-bit call. A plan may
    /// overwrite them: the record has its own copy, from which they are restored for the `LATE`
    /// phase.
    pub const ARGS: u8 = 0;
    /// The result, sign-extended. It is 0 at the entry.
    pub const RESULT: u8 = 6;
    /// The stack pointer at the entry.
    pub const SP: u8 = 7;
    /// From here up to [`ZERO`] the registers are free, and start with any value.
    pub const FREE: u8 = 8;
    /// Always 0.
    pub const ZERO: u8 = 30;
    /// Always `u64::MAX`.
    pub const ALL: u8 = 31;
    pub const COUNT: usize = 32;
}

pub mod op {
    pub const STOP: u8 = 0;
    /// Copies bytes from the address `X`. The length is in the register `y`, and is capped at
    /// `value`.
    pub const BYTES: u8 = 1;
    /// Copies the string at `X`: `value` bytes at most.
    pub const STRING: u8 = 2;
    /// Describes the file of the descriptor in the low 32 bits of `X`. If it is the kind of socket
    /// that `target` names, sets the register `y` to `value`.
    pub const DESCRIBE: u8 = 3;
    /// `X` = the unsigned number at the address `Y`, or 0 if it cannot be read.
    pub const LOAD: u8 = 4;
    pub const SET: u8 = 5;
    pub const ADD: u8 = 6;
    pub const SUBTRACT: u8 = 7;
    pub const MULTIPLY: u8 = 8;
    pub const AND: u8 = 9;
    pub const SHIFT_RIGHT: u8 = 10;
    /// `X` = the lesser of `X` and `Y`, unsigned.
    pub const MIN: u8 = 11;
    pub const JUMP_IF_EQUAL: u8 = 12;
    pub const JUMP_UNLESS_EQUAL: u8 = 13;
    /// Jumps if `X` < `Y`, unsigned.
    pub const JUMP_IF_BELOW: u8 = 14;
    pub const JUMP_UNLESS_BELOW: u8 = 15;
    /// Stops, and leaves the call out of the trace.
    pub const DROP: u8 = 16;
    /// Describes the file of another process's descriptor. `X` is the whole key of the piece.
    pub const DESCRIBE_FOREIGN: u8 = 17;
}

pub mod step_flag {
    /// Stop after this step, unless it jumps. Needing no `STOP` halves the steps of a typical plan.
    pub const LAST: u8 = 1;
    /// Skip this step if the call failed.
    pub const ON_SUCCESS: u8 = 2;
    /// Skip this step in the `LATE` phase, since the syscall may have changed the memory that it
    /// reads.
    pub const NOT_LATE: u8 = 4;
}

/// The task that a plan reads. Each method's result shows whether the read succeeded.
pub trait Tracee {
    fn load(&mut self, address: u64, width: u32) -> Option<u64>;
    /// Copies `len` bytes into a piece. `len` is from 1 to [`CHUNK`].
    fn copy_bytes(&mut self, address: u64, len: u32, continues: bool) -> bool;
    /// Copies a string into a piece, and returns its length without the NUL. `limit` is below
    /// [`CHUNK`]. If the piece `continues` another and the string ends before `limit`, the piece
    /// keeps the NUL.
    fn copy_string(&mut self, address: u64, limit: u32, continues: bool) -> Option<u32>;
    /// Adds a `FILE` piece with this key. Returns its length, ORed with [`IS_SOCKET`] and
    /// [`IS_NETLINK`] if they apply.
    fn describe(&mut self, key: u64) -> u32;
}

/// Whether a syscall's result is an error number.
#[inline(always)]
pub const fn is_error(result: i64) -> bool {
    result as u64 >= -4095_i64 as u64
}

impl PlanRun {
    /// Prepares to run from the step `at`. The registers keep their values.
    #[inline(always)]
    pub fn start(&mut self, at: u16, phase: u8) {
        self.registers[register::ZERO as usize] = 0;
        self.registers[register::ALL as usize] = u64::MAX;
        self.at = at.into();
        self.copied = 0;
        self.bytes_left = BYTE_BUDGET;
        self.phase = phase;
        let failed = is_error(self.registers[register::RESULT as usize] as i64);
        self.skipped = (u8::from(failed) * step_flag::ON_SUCCESS)
            | (u8::from(phase == phase::LATE) * step_flag::NOT_LATE);
    }

    /// Copies the next chunk of `len` bytes, and says whether more are to come.
    #[inline(always)]
    fn copy_chunk(&mut self, tracee: &mut impl Tracee, address: u64, len: u64) -> bool {
        let (done, again) = (self.copied & !AGAIN, self.copied & AGAIN != 0);
        let from = address.wrapping_add(done.into());
        let in_page = PAGE - from % PAGE;
        let left = len.saturating_sub(done.into()).min(self.bytes_left.into());
        let left = if again { left.min(in_page) } else { left };
        let chunk = left.min(CHUNK as u64) as u32;
        self.copied = 0;
        if address == 0 || chunk == 0 {
            return false;
        }
        if !tracee.copy_bytes(from, chunk, done != 0) {
            self.cold = 1;
            // A copy is all or nothing, and it may be only the second page that is not there.
            if in_page < chunk.into() {
                self.copied = done | AGAIN;
            }
            return self.copied != 0;
        }
        self.bytes_left -= chunk;
        if left > chunk.into() {
            self.copied = done + chunk;
        }
        self.copied != 0
    }

    /// Copies the next chunk of a string, and says whether more may come.
    #[inline(always)]
    fn copy_string(&mut self, tracee: &mut impl Tracee, address: u64, limit: u64) -> bool {
        let done = core::mem::take(&mut self.copied);
        if address == 0 || self.bytes_left == 0 {
            return false;
        }
        let left = limit.wrapping_sub(done.into());
        let chunk = left.min(CHUNK as u64 - 1) as u32;
        let Some(len) = tracee.copy_string(address.wrapping_add(done.into()), chunk, done != 0)
        else {
            self.cold = 1;
            return false;
        };
        self.bytes_left = self.bytes_left.saturating_sub(len);
        let more = len == CHUNK as u32 - 1 && left > len.into();
        if more {
            self.copied = done + len;
        }
        more
    }
}

/// Runs one step. Returns false once the plan has ended.
#[inline(always)]
pub fn step(steps: &[Step; STEPS], run: &mut PlanRun, tracee: &mut impl Tracee) -> bool {
    let step = &steps[run.at as usize % STEPS];
    let x = usize::from(step.x) % register::COUNT;
    let left = run.registers[x];
    let plain = run.registers[usize::from(step.y) % register::COUNT];
    let right = plain.wrapping_add(step.value);
    let mut jumps = false;
    if step.flags & run.skipped == 0 {
        match step.op {
            op::BYTES => {
                if run.copy_chunk(tracee, left, plain.min(step.value)) {
                    return true;
                }
            }
            op::STRING => {
                if run.copy_string(tracee, left, step.value) {
                    return true;
                }
            }
            op::DESCRIBE | op::DESCRIBE_FOREIGN if run.bytes_left == 0 => {}
            op::DESCRIBE | op::DESCRIBE_FOREIGN => {
                let described = tracee.describe(match step.op {
                    op::DESCRIBE => left as i32 as u64,
                    _ => left,
                });
                run.bytes_left = run
                    .bytes_left
                    .saturating_sub(described & !(IS_SOCKET | IS_NETLINK));
                if described & step.target != 0 {
                    run.registers[usize::from(step.y) % register::COUNT] = step.value;
                }
            }
            op::LOAD => match tracee.load(right, step.target) {
                Some(value) => run.registers[x] = value,
                None => (run.registers[x], run.cold) = (0, 1),
            },
            op::SET => run.registers[x] = right,
            op::ADD => run.registers[x] = left.wrapping_add(right),
            op::SUBTRACT => run.registers[x] = left.wrapping_sub(right),
            op::MULTIPLY => run.registers[x] = left.wrapping_mul(right),
            op::AND => run.registers[x] = left & right,
            op::SHIFT_RIGHT => run.registers[x] = left >> (right % 64),
            op::MIN => run.registers[x] = left.min(right),
            op::JUMP_IF_EQUAL => jumps = left == right,
            op::JUMP_UNLESS_EQUAL => jumps = left != right,
            op::JUMP_IF_BELOW => jumps = left < right,
            op::JUMP_UNLESS_BELOW => jumps = left >= right,
            op::DROP => {
                run.dropped = 1;
                return false;
            }
            _ => return false,
        }
    }
    run.at = if jumps { step.target } else { run.at + 1 };
    jumps || step.flags & step_flag::LAST == 0
}
