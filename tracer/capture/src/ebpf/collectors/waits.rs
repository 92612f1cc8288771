//! The collector for off-CPU intervals, and the wake-ups that end them.

use rtrace_ebpf::{control::option, piece::measured, record::kind};

use crate::ebpf::collector::{Attachment, Collector, LoadSetup, SkippedRun};
use rtrace_kernel::{
    ebpf::EbpfObject,
    perf::{online_cpus, present_cpus},
};
use rtrace_model::failure::Failure;

/// The tracepoint at which a task returns from the scheduler, from Linux 6.16.
const RESUMED: &str = "sched_exit_tp";

pub struct WaitCollector;

impl Collector for WaitCollector {
    fn configure(&self, setup: &mut LoadSetup) {
        setup.turn_on(option::WAITS, true);
        setup.config.measured |= measured::WAITS;
        // A wait on a CPU that is missing here only lacks the process that ran instead.
        let cpus = present_cpus().or_else(|| online_cpus().ok());
        let highest = cpus.into_iter().flatten().max().unwrap_or(0);
        setup.size("CPU_TURNS", highest + 1);
    }

    fn probes(&self, object: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        let mut probes = vec![
            Attachment::tracepoint(
                "wait_switch",
                "sched_switch",
                SkippedRun::Record(kind::WAIT),
            ),
            Attachment::tracepoint("wait_waking", "sched_waking", SkippedRun::Nothing),
            Attachment::tracepoint("wait_queued", "sched_wakeup", SkippedRun::Nothing),
            Attachment::tracepoint("wait_moved", "sched_migrate_task", SkippedRun::Nothing),
        ];
        if object.has_tracepoint(RESUMED) {
            let resume = Attachment::tracepoint("wait_resume", RESUMED, SkippedRun::Nothing);
            probes.push(resume);
        }
        Ok(probes)
    }
}
