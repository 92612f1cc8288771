//! The collector for signals, as they are delivered or discarded.

use rtrace_ebpf::{control::option, record::kind};

use crate::ebpf::collector::{Attachment, Collector, LoadSetup, SkippedRun};
use rtrace_kernel::ebpf::EbpfObject;
use rtrace_model::failure::Failure;

/// The tracepoint at which the OOM killer marks the task that it has just killed.
const OOM_VICTIM: &str = "mark_victim";

pub struct SignalCollector {
    /// The set of signals to show. Bit 0 is signal 1.
    pub shown: u64,
    pub has_crash_stacks: bool,
}

impl Collector for SignalCollector {
    fn configure(&self, setup: &mut LoadSetup) {
        setup.config.hidden_signals = !self.shown;
        if self.has_crash_stacks {
            setup.turn_on(option::SAMPLE_STACKS, true);
            setup.config.more_options |= option::more::CRASH_STACKS;
        }
    }

    fn probes(&self, object: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        let probe = |name| Attachment::tracepoint(name, name, SkippedRun::Record(kind::SIGNAL));
        let mut probes = vec![probe("signal_deliver"), probe("signal_generate")];
        if self.shown >> (libc::SIGKILL - 1) & 1 != 0 && object.has_tracepoint(OOM_VICTIM) {
            probes.push(Attachment::tracepoint(
                "signal_oom",
                OOM_VICTIM,
                SkippedRun::Nothing,
            ));
        }
        Ok(probes)
    }
}
