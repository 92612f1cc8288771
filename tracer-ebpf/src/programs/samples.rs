//! Samples: overflows of a PMU counter or a clock, and hits of a tracepoint.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    helpers::generated as helpers,
    macros::{map, perf_event, tracepoint},
    maps::PerCpuArray,
    programs::{PerfEventContext, TracePointContext},
};
use rtrace_ebpf::{
    control::{option, role},
    record::{Header, Identity, Sample, kind, sample_flag},
};

use crate::kernel::{
    memory::{cpu, now},
    overflow,
    rings::{FixedRecord, OutputRing},
    runtimes::tasks,
    settings::on,
    snapshot, state,
    task::KernelTask,
};

#[repr(C)]
struct SinceLastSample {
    hits: u64,
    time: u64,
    /// Only one frame is requested, but some kernels write a whole call chain if they are
    /// interrupted.
    frames: [u64; 256],
}

#[map]
static SINCE_SAMPLE: PerCpuArray<SinceLastSample> = PerCpuArray::with_max_entries(1, 0);

#[perf_event]
fn sample(context: PerfEventContext) -> u32 {
    if is_traced(KernelTask::current()) {
        let (ip, period) = (overflow::ip(&context), overflow::period(&context));
        let flags = u16::from(KernelTask::current().runs_guest()) * sample_flag::GUEST;
        send(Sample { ip, period }, flags, context.as_ptr());
    }
    0
}

/// Samples a tracepoint's hits. A program on a tracepoint's perf event runs at every hit in every
/// task, regardless of the event's period and target, so it does its own counting. It must return
/// 1, or the kernel hides the hit from every other perf event on the tracepoint.
#[tracepoint]
fn sample_hit(context: TracePointContext) -> u32 {
    let task = KernelTask::current();
    if let Some(since) = SINCE_SAMPLE.get_ptr_mut(0)
        && is_traced(task)
    {
        // SAFETY: the value is this CPU's, and the kernel does not nest such programs.
        let (since, time) = (unsafe { &mut *since }, now());
        since.hits += 1;
        if since.hits >= config!(hits_per_sample) && time - since.time >= config!(nanos_per_sample)
        {
            // SAFETY: the context is this program's own, and `frames` is larger than the 8 bytes
            // requested.
            unsafe {
                helpers::bpf_get_stack(context.as_ptr(), since.frames.as_mut_ptr().cast(), 8, 0)
            };
            let mut ip = since.frames[0];
            // A syscall's tracepoints have no kernel frames.
            if ip == 0 {
                ip = task.registers().read(at!(regs_ip));
            }
            let period = since.hits;
            (since.hits, since.time) = (0, time);
            send(Sample { ip, period }, 0, context.as_ptr());
        }
    }
    1
}

#[inline(always)]
fn is_traced(task: KernelTask) -> bool {
    state::of(task).map_or_else(
        || state::is_stateless(task),
        |state| state.role == role::TRACED,
    )
}

#[inline(always)]
fn send(body: Sample, flags: u16, context: *mut c_void) {
    let mut record = FixedRecord {
        header: Header {
            time: now(),
            task: Identity {
                pid: 0,
                tid: 0,
                comm: [0; 16],
            },
            kind: kind::SAMPLE,
            flags,
            code: cpu(),
        },
        body,
    };
    KernelTask::current().identify(&mut record.header.task);
    let ring = OutputRing::samples();
    if tasks::are_wanted()
        && flags == 0
        && let Some(state) = state::of(KernelTask::current())
    {
        tasks::send_current(ring, state, kind::SAMPLE, record.header.time);
    }
    if on(option::SAMPLE_STACKS) && flags == 0 {
        snapshot::of_current(ring, &record.header, context);
    }
    ring.send(&record, ring.is_filling());
}
