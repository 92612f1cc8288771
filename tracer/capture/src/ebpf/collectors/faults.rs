//! The collector for page faults, which uses perf's software events.

use rtrace_ebpf::{control::option, piece::measured, record::fault_flag};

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
    pub has_few_stacks: bool,
}

impl Collector for FaultCollector {
    fn configure(&self, setup: &mut LoadSetup) {
        setup.config.measured |= u64::from(self.minor) * measured::MINOR_FAULTS
            + u64::from(self.major) * measured::MAJOR_FAULTS;
        if self.has_few_stacks {
            setup.config.more_options |= option::more::FEW_FAULT_STACKS;
        }
    }

    fn probes(&self, _: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        let catalog = Catalog::system();
        let probe = |program, name, flags: u16| {
            let every = Sampling {
                threads: Vec::new(),
                event: catalog.parse_one(name)?,
                rate: Rate::Period(1),
            };
            Ok(Attachment::perf_event(
                program,
                every,
                PerfTarget::Machine,
                flags.into(),
            ))
        };
        let begin = Some(probe("fault_begin", "page-faults", 0));
        let minor = self.minor.then(|| probe("fault_end", "minor-faults", 0));
        let major = self
            .major
            .then(|| probe("fault_end", "major-faults", fault_flag::MAJOR));
        [begin, minor, major].into_iter().flatten().collect()
    }
}
