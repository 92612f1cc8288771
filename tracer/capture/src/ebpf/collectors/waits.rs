//! The collector for off-CPU intervals, and the wake-ups that end them.

use rtrace_ebpf::{control::option, piece::measured, record::kind};

use crate::ebpf::collector::{Attachment, Collector, LoadSetup, SkippedRun};
use rtrace_kernel::ebpf::EbpfObject;
use rtrace_model::failure::Failure;

pub struct WaitCollector;

impl Collector for WaitCollector {
    fn configure(&self, setup: &mut LoadSetup) {
        setup.turn_on(option::WAITS, true);
        setup.config.measured |= measured::WAITS;
    }

    fn probes(&self, _: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        Ok(vec![
            Attachment::tracepoint(
                "wait_switch",
                "sched_switch",
                SkippedRun::Record(kind::WAIT),
            ),
            Attachment::tracepoint("wait_waking", "sched_waking", SkippedRun::Nothing),
        ])
    }
}
