//! Hits of any tracepoint, as the kernel has laid them out for perf.

use aya_ebpf::{
    EbpfContext,
    helpers::generated::bpf_get_attach_cookie,
    macros::{map, raw_tracepoint},
    maps::{HashMap, PerCpuArray},
    programs::{RawTracePointContext, TracePointContext},
};
use rtrace_ebpf::{
    control::{SYSCALL_TRACEPOINT, TracepointCookie, UNKNOWN_PID, option, role},
    record::{Header, Identity, kind, waker},
};

use crate::kernel::{
    interrupts,
    maps::{count_lost, count_skipped, counters, entry},
    memory::{Address, GO_ON, at_most, cpu, now, repeat},
    own_stack::keep_to_the_tasks_stack,
    pids,
    rings::{FixedRecord, OutputRing},
    settings::on,
    snapshot, state,
    task::{KernelTask, visible_number},
};

/// The kernel's `PERF_MAX_TRACE_SIZE`.
const LARGEST: usize = 8192;

/// Two buffers per CPU, since at most two runs of the program overlap there: from Linux 7.2, any
/// other tracepoint can interrupt the run for a syscall tracepoint.
#[map]
static HIT_SCRATCH: PerCpuArray<FixedRecord<[u64; LARGEST / 8]>> =
    PerCpuArray::with_max_entries(2, 0);

/// For each tracepoint that has pids among its fields, by its number: a bit for each 32-bit word of
/// a hit that is a pid.
#[map]
static PID_FIELDS: HashMap<u32, u64> = HashMap::with_max_entries(1, 0);

/// The program must return 1, or the kernel hides the hit from every other perf event on the
/// tracepoint. aya's `#[tracepoint]` always returns 0, so it is not used.
#[unsafe(no_mangle)]
#[unsafe(link_section = "tracepoint")]
extern "C" fn tracepoint_hit(context: *mut core::ffi::c_void) -> u32 {
    keep_to_the_tasks_stack();
    send_hit(&TracePointContext::new(context));
    1
}

/// The kernel skips `tracepoint_hit` while `bpf_prog_active` is not zero on this CPU, and before
/// Linux 6.7 it does not count that. It still runs a raw tracepoint's program, which can.
#[raw_tracepoint]
fn tracepoint_skip(_: RawTracePointContext) -> i32 {
    let task = KernelTask::current();
    let queue = task.0.follow(at!(task_queue)).follow(at!(queue_cpu));
    let active = Address(
        queue
            .0
            .wrapping_add_signed(config!(queue_to_active_programs)),
    );
    if !queue.is_null() && active.read::<u32>(0) != 0 && context_if_wanted(task).is_some() {
        count_skipped(kind::PROBE);
    }
    0
}

/// The context that a hit is in, as one of [`waker`], or `None` if the hit is not traced.
#[inline(always)]
fn context_if_wanted(task: KernelTask) -> Option<u16> {
    let is_traced = state::traced(task, kind::PROBE).is_some();
    // `-a` includes kernel threads and the idle task, which have no state.
    let is_kernels = on(option::EVERYTHING) && task.is_kernel_thread();
    let is_hidden =
        on(option::EVERYTHING) && state::of(task).is_some_and(|state| state.role != role::TRACED);
    (is_traced || is_kernels || is_hidden).then_some(())?;
    let ran = interrupts::context_of(task);
    (is_interrupt(ran) || !is_hidden).then_some(ran)
}

#[inline(always)]
fn is_interrupt(ran: u16) -> bool {
    ran == waker::INTERRUPT || ran == waker::SOFT_INTERRUPT
}

#[inline(always)]
fn send_hit(context: &TracePointContext) -> Option<()> {
    let task = KernelTask::current();
    let ran = context_if_wanted(task)?;

    // SAFETY: the context is this program's own, and any 64 bits are a valid `TracepointCookie`.
    let cookie = unsafe {
        core::mem::transmute::<u64, TracepointCookie>(bpf_get_attach_cookie(context.as_ptr()))
    };
    let is_syscalls = cookie.number & SYSCALL_TRACEPOINT != 0;
    // SAFETY: the value is per-CPU, and syscall tracepoints use a different slot from the others,
    // which are the only ones that can interrupt them.
    let record = unsafe { &mut *HIT_SCRATCH.get_ptr_mut(is_syscalls.into())? };
    record.header = Header {
        time: now(),
        task: Identity {
            pid: 0,
            tid: 0,
            comm: [0; 16],
        },
        kind: kind::PROBE,
        flags: ran,
        code: (cookie.number & !SYSCALL_TRACEPOINT).into(),
    };
    let (fields, mut len) = (Address(context.as_ptr() as u64), u64::from(cookie.size));
    if cookie.last_dynamic != 0 {
        let [offset, size]: [u16; 2] = fields.read_whole(cookie.last_dynamic.into());
        len = len.max(u64::from(cookie.origin) + u64::from(offset) + u64::from(size));
    }
    let len = at_most(len, LARGEST as u64);
    fields.copy_to(record.body.as_mut_ptr().cast(), len as u32);
    record.body[0] = cpu().into();
    if counters()?.namespace_level != 0
        && let Some(words) = entry(&PID_FIELDS, &record.header.code)
    {
        let mut fields = PidFields {
            words: *words,
            hit: record.body.as_mut_ptr().cast(),
        };
        repeat(u64::BITS, renumber_pid, &mut fields);
    }
    let ring = if on(option::LOCK_TRACEPOINTS) {
        OutputRing::samples()
    } else {
        OutputRing::local()
    };
    if !is_interrupt(ran) {
        task.identify(&mut record.header.task);
        if on(option::STACKS) {
            snapshot::of_current(ring, &record.header, context.as_ptr());
        }
    }
    if !ring.offer(
        &record.header,
        size_of::<Header>() as u64 + len,
        ring.is_filling(),
    ) {
        count_lost(kind::PROBE);
    }
    Some(())
}

struct PidFields {
    words: u64,
    hit: *mut i32,
}

/// Tracepoints hold the pids of the initial namespace. If the word at `index` is one, this changes
/// it to the task's number in the loader's namespace.
extern "C" fn renumber_pid(index: u32, fields: &mut PidFields) -> u64 {
    let index = at_most(index.into(), 63);
    // SAFETY: the hit is in a buffer of `LARGEST` bytes, and `index` is below 64.
    let pid = unsafe { &mut *fields.hit.add(index as usize) };
    if fields.words >> index & 1 != 0 && *pid > 0 {
        *pid = match visible_number(pids::find(*pid as u32, 0)) {
            0 => UNKNOWN_PID,
            number => number as i32,
        };
    }
    GO_ON
}
