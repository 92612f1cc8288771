//! Overflows of a PMU counter or a clock.

use aya_ebpf::{EbpfContext, macros::perf_event, programs::PerfEventContext};
use rtrace_ebpf::{
    control::{option, role},
    record::{Header, Identity, Sample, kind},
};

use crate::kernel::{
    memory::{cpu, now},
    overflow,
    rings::{FixedRecord, OutputRing},
    settings::on,
    snapshot, state,
    task::KernelTask,
};

#[perf_event]
fn sample(context: PerfEventContext) -> u32 {
    let task = KernelTask::current();
    if !state::of(task).map_or_else(
        || state::is_in_fallback(task),
        |state| state.role == role::TRACED,
    ) {
        return 0;
    }
    let mut record = FixedRecord {
        header: Header {
            time: now(),
            task: Identity {
                pid: 0,
                tid: 0,
                comm: [0; 16],
            },
            kind: kind::SAMPLE,
            flags: 0,
            code: cpu(),
        },
        body: Sample {
            ip: overflow::ip(&context),
            period: overflow::period(&context),
        },
    };
    task.identify(&mut record.header.task);
    let ring = OutputRing::samples();
    if on(option::SAMPLE_STACKS) {
        snapshot::of_current(ring, &record.header, context.as_ptr());
    }
    ring.send(&record, ring.is_filling());
    0
}
