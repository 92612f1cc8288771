//! The collector for signals, as they are delivered or discarded.

use rtrace_ebpf::record::kind;

use crate::ebpf::collector::{Attachment, Collector, LoadSetup, SkippedRun};
use rtrace_kernel::ebpf::EbpfObject;
use rtrace_model::failure::Failure;

pub struct SignalCollector {
    /// The set of signals to show. Bit 0 is signal 1.
    pub shown: u64,
}

impl Collector for SignalCollector {
    fn configure(&self, setup: &mut LoadSetup) {
        setup.config.hidden_signals = !self.shown;
    }

    fn probes(&self, _: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        let probe = |name| Attachment::tracepoint(name, name, SkippedRun::Record(kind::SIGNAL));
        Ok(vec![probe("signal_deliver"), probe("signal_generate")])
    }
}
