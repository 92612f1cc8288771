//! The collector for off-CPU intervals, and the wake-ups that end them.

use rtrace_ebpf::{control::option, piece::measured, record::kind};

use crate::ebpf::collector::{Collector, LoadSetup, Probe, SkippedRun};
use rtrace_kernel::ebpf::EbpfObject;
use rtrace_model::failure::Failure;

pub struct WaitCollector;

impl Collector for WaitCollector {
    fn configure(&self, setup: &mut LoadSetup) {
        setup.turn_on(option::WAITS, true);
        setup.config.measured |= measured::WAITS;
    }

    fn probes(&self, _: &EbpfObject) -> Result<Vec<Probe>, Failure> {
        Ok(vec![
            Probe::tracepoint(
                "wait_switch",
                "sched_switch",
                SkippedRun::Record(kind::WAIT),
            ),
            Probe::tracepoint("wait_waking", "sched_waking", SkippedRun::Nothing),
        ])
    }
}
