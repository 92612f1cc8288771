//! The collector for samples of a perf event.

use rtrace_ebpf::{control::option, record::kind};

use crate::{
    ebpf::collector::{Attachment, Collector, LoadSetup, ProbeSite, SkippedRun},
    perf::PerfTarget,
};
use rtrace_kernel::{
    ebpf::EbpfObject,
    perf::{Rate, Sampling},
};
use rtrace_model::failure::Failure;

pub struct SampleCollector<'a> {
    pub sampling: &'a Sampling,
    pub target: PerfTarget,
    pub has_stacks: bool,
}

impl Collector for SampleCollector<'_> {
    fn configure(&self, setup: &mut LoadSetup) {
        setup.turn_on(option::SAMPLE_STACKS, self.has_stacks);
        match self.sampling.rate {
            Rate::Period(hits) => setup.config.hits_per_sample = hits,
            Rate::Frequency(hertz) => setup.config.nanos_per_sample = 1_000_000_000 / hertz.max(1),
        }
    }

    fn probes(&self, _: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        let (sampling, target) = (self.sampling.clone(), self.target.clone());
        if !sampling.event.is_tracepoint() {
            return Ok(vec![Attachment::perf_event("sample", sampling, target, 0)]);
        }
        if sampling.event.modes.is_some_and(|modes| !modes.kernel) {
            let failure =
                Failure::usage(format!("{} occurs only in the kernel", sampling.event.name));
            return Err(failure.remedy("the event without :u"));
        }
        Ok(vec![Attachment {
            program: "sample_hit",
            site: ProbeSite::EveryHit(sampling.event),
            if_skipped: SkippedRun::Record(kind::SAMPLE),
        }])
    }
}
