//! Hits of any tracepoint, as the kernel has laid them out for perf.

use aya_ebpf::{
    EbpfContext, helpers::generated::bpf_get_attach_cookie, macros::map, maps::PerCpuArray,
    programs::TracePointContext,
};
use rtrace_ebpf::{
    control::{SYSCALL_TRACEPOINT, TracepointCookie, option, role},
    record::{Header, Identity, kind, waker},
};

use crate::kernel::{
    interrupts,
    maps::count_lost,
    memory::{Address, at_most, cpu, now},
    own_stack::keep_to_the_tasks_stack,
    rings::{FixedRecord, OutputRing},
    settings::on,
    snapshot, state,
    task::KernelTask,
};

/// The kernel's `PERF_MAX_TRACE_SIZE`.
const LARGEST: usize = 8192;

/// Two buffers per CPU, since at most two runs of the program overlap there: from Linux 7.2, any
/// other tracepoint can interrupt the run for a syscall tracepoint.
#[map]
static HIT_SCRATCH: PerCpuArray<FixedRecord<[u64; LARGEST / 8]>> =
    PerCpuArray::with_max_entries(2, 0);

/// The program must return 1, or the kernel hides the hit from every other perf event on the
/// tracepoint. aya's `#[tracepoint]` always returns 0, so it is not used.
#[unsafe(no_mangle)]
#[unsafe(link_section = "tracepoint")]
extern "C" fn tracepoint_hit(context: *mut core::ffi::c_void) -> u32 {
    keep_to_the_tasks_stack();
    send_hit(&TracePointContext::new(context));
    1
}

#[inline(always)]
fn send_hit(context: &TracePointContext) -> Option<()> {
    let task = KernelTask::current();
    let is_traced = state::traced(task, kind::PROBE).is_some();
    // `-a` includes kernel threads and the idle task, which have no state.
    let is_kernels = on(option::EVERYTHING) && task.is_kernel_thread();
    let is_hidden =
        on(option::EVERYTHING) && state::of(task).is_some_and(|state| state.role != role::TRACED);
    (is_traced || is_kernels || is_hidden).then_some(())?;
    let ran = interrupts::context_of(task);
    let is_interrupt = ran == waker::INTERRUPT || ran == waker::SOFT_INTERRUPT;
    (is_interrupt || !is_hidden).then_some(())?;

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
    let ring = if on(option::LOCK_TRACEPOINTS) {
        OutputRing::samples()
    } else {
        OutputRing::local()
    };
    if !is_interrupt {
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
