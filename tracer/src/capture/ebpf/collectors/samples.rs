//! Samples of a perf event.

use rtrace_ebpf::control::option;

use crate::{
    capture::ebpf::collector::{Collector, LoadSetup, Probe},
    capture::perf::PerfTarget,
    failure::Failure,
    kernel::ebpf::EbpfObject,
    kernel::perf::Sampling,
};

pub struct SampleCollector<'a> {
    pub sampling: &'a Sampling,
    pub target: PerfTarget,
    pub has_stacks: bool,
}

impl Collector for SampleCollector<'_> {
    fn configure(&self, setup: &mut LoadSetup) {
        setup.turn_on(option::SAMPLES, true);
        setup.turn_on(option::SAMPLE_STACKS, self.has_stacks);
    }

    fn probes(&self, _: &EbpfObject) -> Result<Vec<Probe>, Failure> {
        let (sampling, target) = (self.sampling.clone(), self.target.clone());
        Ok(vec![Probe::perf_event("sample", sampling, target)])
    }
}
