//! Copies a thread's registers and stack, for the loader to unwind: the kernel itself can follow
//! only frame pointers.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::BPF_F_USER_STACK, helpers::generated as helpers, macros::map, maps::Array,
};
use rtrace_ebpf::{
    control::option,
    record::{
        Header,
        kind::{PROBE, SAMPLE, SIGNAL, WAIT},
    },
    stack::{BLOCK, KERNEL_FRAMES, Registers, STACK_LIMIT, Snapshot, kind, snapshot_flag},
    uprobe::IN_USER_CODE,
};

use super::{
    memory::{GO_ON, at_most, opaque, repeat},
    rings::{FixedRecord, OutputRing, wake_flag},
    runtimes,
    settings::on,
    task::KernelTask,
};

/// How many bytes to copy of a stack whose end is not known, such as a coroutine's.
const UNKNOWN_EXTENT: u64 = 16 << 10;
/// A stack end further than this from the stack pointer belongs to another stack.
const LARGEST_STACK: u64 = 64 << 20;
const FRAMES_SIZE: u32 = KERNEL_FRAMES as u32 * 8;
const X86_COMPAT_CODE: u16 = 0x23;
const ARM64_COMPAT_MODE: u16 = 0x10;

/// The fixed part of a snapshot record; the stack's bytes follow. If they are interrupted, some
/// kernels write more frames than were asked for, and the excess then lands in those bytes.
#[repr(C)]
struct SnapshotBody {
    snapshot: Snapshot,
    kernel_frames: [u64; KERNEL_FRAMES],
    /// Filled in only for a sample, or for an event at which user memory must not be read.
    user_frames: [u64; KERNEL_FRAMES],
}

#[repr(C)]
struct SnapshotScratch {
    record: FixedRecord<SnapshotBody>,
    bytes: [u8; STACK_LIMIT as usize],
}

/// The buffer in which a scan builds a snapshot. A scan may block on a process's locks, and a ring
/// reservation held meanwhile would delay every later record. One buffer is enough, since the
/// loader runs one scan at a time.
#[map]
static STACK_SCRATCH: Array<SnapshotScratch> = Array::with_max_entries(1, 0);

/// Sends a snapshot of the current task for `event`. If the program's `context` is not null, the
/// snapshot includes the kernel's frames.
#[inline(always)]
pub fn of_current(ring: OutputRing, event: &Header, context: *mut c_void) {
    if may_read_memory(event) {
        runtimes::interpreter_frames(ring, event);
    }
    native_of_current(ring, event, context);
}

/// Whether user memory may be read at this event. Samples, waits, signals and kernel tracepoints
/// can fire with interrupts off, which rules it out on kernels where a read takes a lock.
#[inline(always)]
fn may_read_memory(event: &Header) -> bool {
    let is_static_probe = event.flags & IN_USER_CODE != 0;
    !on(option::READS_LOCK)
        || !matches!(event.kind, SAMPLE | WAIT | SIGNAL) && (event.kind != PROBE || is_static_probe)
}

#[inline(never)]
pub fn native_of_current(ring: OutputRing, event: &Header, context: *mut c_void) {
    let task = KernelTask::current();
    let len = extent(task);
    // A reservation's size must be a constant.
    macro_rules! by_size {
        ($($size:expr),*) => {$(
            if len <= $size {
                return send_sized(ring, task, event, context, len, $size);
            }
        )*};
    }
    by_size!(
        2 << 10,
        4 << 10,
        8 << 10,
        16 << 10,
        32 << 10,
        64 << 10,
        STACK_LIMIT as u64
    );
}

#[inline(always)]
fn send_sized(
    ring: OutputRing,
    task: KernelTask,
    event: &Header,
    context: *mut c_void,
    len: u64,
    size: u64,
) {
    if !has_room(ring, event, size) {
        return;
    }
    // SAFETY: the reservation is checked for null, is 8-aligned, and is exclusively ours until it
    // is submitted. Records are plain integers. The verifier checks the context and the frame
    // buffers, and `bpf_get_stack` zeroes the part that it does not use.
    unsafe {
        let room = helpers::bpf_ringbuf_reserve(
            ring.0,
            size_of::<FixedRecord<SnapshotBody>>() as u64 + size,
            0,
        );
        let Some(record) = room.cast::<FixedRecord<SnapshotBody>>().as_mut() else {
            return;
        };
        begin(record, task, event);
        if !context.is_null() {
            if !on(option::NO_KERNEL_FRAMES) {
                let frames = record.body.kernel_frames.as_mut_ptr().cast();
                helpers::bpf_get_stack(context, frames, FRAMES_SIZE, 0);
            }
            // If the task has ever hit a uprobe, some kernels' user stack walk reads memory that
            // the task's exit frees.
            if (event.kind == SAMPLE || !may_read_memory(event))
                && len != 0
                && !task.has_hit_probes()
            {
                let frames = record.body.user_frames.as_mut_ptr().cast();
                helpers::bpf_get_stack(context, frames, FRAMES_SIZE, BPF_F_USER_STACK.into());
            }
        }
        if len == 0 || may_read_memory(event) {
            copy_stack::<false>(record, task, len, size);
        }
        helpers::bpf_ringbuf_submit(room, wake_flag(ring.is_filling()));
    }
}

/// Sends a snapshot of a sleeping task for `event`. Only a sleepable scan can call this.
#[inline(always)]
pub fn of_sleeper(task: KernelTask, event: &Header) {
    runtimes::sleepers_frames(task, event);
    native_of_sleeper(task, event);
}

#[inline(never)]
fn native_of_sleeper(task: KernelTask, event: &Header) {
    let Some(scratch) = STACK_SCRATCH.get_ptr_mut(0) else {
        return;
    };
    // SAFETY: only scans use this buffer, and the loader runs one scan at a time.
    let record = unsafe { &mut (*scratch).record };
    begin(record, task, event);
    record.header.flags &= !snapshot_flag::FROM_PROGRAM;
    let frames = record.body.kernel_frames.as_mut_ptr().cast();
    // SAFETY: a `KernelTask` points to a `task_struct`, and `frames` has `FRAMES_SIZE` bytes.
    unsafe { helpers::bpf_get_task_stack(task.0.0 as *mut _, frames, FRAMES_SIZE, 0) };
    copy_stack::<true>(record, task, extent(task), STACK_LIMIT.into());
    let len = at_most(record.body.snapshot.len.into(), STACK_LIMIT.into());
    if has_room(OutputRing::local(), event, len) {
        OutputRing::local().offer(
            &record.header,
            size_of::<FixedRecord<SnapshotBody>>() as u64 + len,
            true,
        );
    }
}

/// Whether the ring can spare `size` bytes. If not, sends a bare header, which tells the loader
/// that the event's stack was lost.
#[inline(always)]
pub fn has_room(ring: OutputRing, event: &Header, size: u64) -> bool {
    let has_room = ring.has_spare(size);
    if !has_room {
        ring.offer(&header_for(event), size_of::<Header>() as u64, false);
    }
    has_room
}

/// How many bytes of the stack to copy, starting at the block that holds the stack pointer.
#[inline(always)]
pub fn extent(task: KernelTask) -> u64 {
    let memory = task.0.follow(at!(task_mm));
    if memory.is_null() || task.is_io_worker() {
        return 0;
    }
    let from = task.registers().read::<u64>(at!(regs_sp)) & !(BLOCK - 1);
    // C libraries put a thread's control block and TLS just above its stack.
    let to_thread_data = task
        .0
        .read::<u64>(at!(task_thread_pointer))
        .wrapping_sub(from);
    let to_arguments = memory.read::<u64>(at!(mm_stack)).wrapping_sub(from);
    let distance = to_thread_data.min(to_arguments);
    if distance > LARGEST_STACK {
        return UNKNOWN_EXTENT;
    }
    ((distance + BLOCK) & !(BLOCK - 1)).min(STACK_LIMIT.into())
}

/// Copies `len` bytes of the stack into the `size` bytes of space that must follow `record`.
#[inline(always)]
fn copy_stack<const OTHER: bool>(
    record: *mut FixedRecord<SnapshotBody>,
    task: KernelTask,
    len: u64,
    size: u64,
) {
    // SAFETY: both callers pass a valid record that nothing else is using.
    let snapshot = unsafe { &mut (*record).body.snapshot };
    let mut copy = StackCopy {
        task,
        to: record.wrapping_add(1).cast(),
        from: snapshot.registers.sp & !(BLOCK - 1),
        mask: size - BLOCK,
        snapshot,
    };
    if len == 0 {
        copy.snapshot.registers.sp = 0;
    } else if copy.read::<OTHER>(0, at_most(len, size)) {
        copy.snapshot.len = len as u32;
    } else {
        repeat((len / BLOCK) as u32, copy_block::<OTHER>, &mut copy);
    }
}

#[inline(always)]
fn begin(record: &mut FixedRecord<SnapshotBody>, task: KernelTask, event: &Header) {
    describe(&mut record.header, &mut record.body.snapshot, task, event);
    record.body.snapshot.kernel_frames = KERNEL_FRAMES as u16;
    record.body.snapshot.user_frames = KERNEL_FRAMES as u16;
    (record.body.kernel_frames[0], record.body.user_frames[0]) = (0, 0);
}

/// Fills in the header and the registers.
#[inline(never)]
pub fn describe(header: &mut Header, snapshot: &mut Snapshot, task: KernelTask, event: &Header) {
    let registers = task.registers();
    let mode: u16 = registers.read(at!(regs_mode));
    let is_compat = if on(option::ARM64) {
        mode & ARM64_COMPAT_MODE != 0
    } else {
        mode == X86_COMPAT_CODE
    };
    *header = header_for(event);
    header.flags |= u16::from(is_compat) * snapshot_flag::COMPAT;
    *snapshot = Snapshot {
        registers: Registers {
            ip: registers.read(at!(regs_ip)),
            sp: registers.read(at!(regs_sp)),
            fp: registers.read(at!(regs_frame)),
            extra: registers.read(at!(regs_extra)),
        },
        kernel_frames: 0,
        user_frames: 0,
        len: 0,
    };
}

#[inline(always)]
pub fn header_for(event: &Header) -> Header {
    // A perf event's kernel frames start where it fired. A raw tracepoint's start inside the eBPF
    // program.
    let in_program = u16::from(event.kind == WAIT);
    Header {
        // The snapshot may go through a different ring than its event, and must sort before it.
        time: event.time - 1,
        task: event.task,
        kind: kind::SNAPSHOT,
        flags: snapshot_flag::ROUNDED | (in_program * snapshot_flag::FROM_PROGRAM),
        code: event.kind.into(),
    }
}

struct StackCopy<'a> {
    task: KernelTask,
    to: *mut u8,
    from: u64,
    /// Masks a block's offset, so that the verifier sees that it stays inside the buffer.
    mask: u64,
    snapshot: &'a mut Snapshot,
}

impl StackCopy<'_> {
    /// Copies `len` bytes at `offset`. On failure, zeroes the destination and returns false.
    #[inline(always)]
    fn read<const OTHER: bool>(&self, offset: u64, len: u64) -> bool {
        let (to, from) = (
            self.to.wrapping_add(offset as usize).cast(),
            (self.from + offset) as *const c_void,
        );
        // SAFETY: the verifier bounds-checks the destination, and both helpers fail on a bad
        // source.
        let error = unsafe {
            if OTHER {
                helpers::bpf_copy_from_user_task(to, len as u32, from, self.task.0.0 as *mut _, 0)
            } else {
                helpers::bpf_probe_read_user(to, len as u32, from)
            }
        };
        error == 0
    }
}

/// Copies one block, and carries on if that fails: a large buffer on the stack can leave untouched
/// pages with more frames beyond them.
extern "C" fn copy_block<const OTHER: bool>(index: u32, copy: &mut StackCopy) -> u64 {
    let offset = opaque(u64::from(index) * BLOCK) & copy.mask;
    if copy.read::<OTHER>(offset, BLOCK) {
        copy.snapshot.len = (offset + BLOCK) as u32;
    }
    GO_ON
}
