//! The collector for page faults, which uses perf's software events and, on x86-64, tracepoints.

use rtrace_ebpf::{control::option, piece::measured, record::fault_flag};

use crate::{
    ebpf::collector::{Attachment, Collector, LoadSetup, SkippedRun},
    perf::PerfTarget,
};
use rtrace_kernel::{
    ebpf::EbpfObject,
    perf::{Catalog, Rate, Sampling},
};
use rtrace_model::failure::Failure;

/// The programs that see a fault begin, and its kind of access, on x86-64, with their tracepoints.
const X86_64_BEGINS: [(&str, &str); 2] = [
    ("fault_in_user", "page_fault_user"),
    ("fault_in_kernel", "page_fault_kernel"),
];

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

    fn probes(&self, object: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        let catalog = Catalog::system();
        let probe = |program, name, flags: u16| -> Result<_, Failure> {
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
        let has_tracepoints = cfg!(target_arch = "x86_64")
            && X86_64_BEGINS.iter().all(|it| object.has_tracepoint(it.1));
        let mut probes =
            match has_tracepoints {
                true => Vec::from(X86_64_BEGINS.map(|(program, name)| {
                    Attachment::tracepoint(program, name, SkippedRun::Nothing)
                })),
                false => vec![probe("fault_begin", "page-faults", 0)?],
            };
        if self.minor {
            probes.push(probe("fault_end", "minor-faults", 0)?);
        }
        if self.major {
            probes.push(probe("fault_end", "major-faults", fault_flag::MAJOR)?);
        }
        Ok(probes)
    }
}
