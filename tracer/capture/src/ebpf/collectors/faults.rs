//! The collector for page faults, which uses perf's software events.

use rtrace_ebpf::piece::measured;

use crate::{
    ebpf::collector::{Attachment, Collector, LoadSetup},
    perf::PerfTarget,
};
use rtrace_kernel::{
    ebpf::EbpfObject,
    perf::{Catalog, Rate, Sampling},
};
use rtrace_model::failure::Failure;

pub struct FaultCollector {
    pub minor: bool,
    pub major: bool,
}

impl Collector for FaultCollector {
    fn configure(&self, setup: &mut LoadSetup) {
        setup.config.measured |= u64::from(self.minor) * measured::MINOR_FAULTS
            + u64::from(self.major) * measured::MAJOR_FAULTS;
    }

    fn probes(&self, _: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        let catalog = Catalog::system();
        let probe = |program, name| {
            let every = Sampling {
                threads: Vec::new(),
                event: catalog.parse_one(name)?,
                rate: Rate::Period(1),
            };
            Ok(Attachment::perf_event(program, every, PerfTarget::Machine))
        };
        let begin = Some(probe("fault_begin", "page-faults"));
        let minor = self.minor.then(|| probe("fault_minor", "minor-faults"));
        let major = self.major.then(|| probe("fault_major", "major-faults"));
        [begin, minor, major].into_iter().flatten().collect()
    }
}
