//! The collector for io_uring operations.

use anyhow::Result;
use rtrace_ebpf::{
    control::option,
    record::{Header, Uring, kind},
};
use zerocopy::{FromBytes, IntoBytes};

use crate::{
    ebpf::collector::{Attachment, Collector, LoadSetup, SkippedRun},
    source::Source,
};
use rtrace_kernel::ebpf::{EbpfMap, EbpfObject};
use rtrace_model::{Nanos, Record, failure::Failure, push_frame};

/// The most operations in flight, which is twice the size of the largest submission queue. Any more
/// are counted as lost.
const IN_FLIGHT: u32 = 1 << 16;

pub struct UringCollector;

impl Collector for UringCollector {
    fn configure(&self, setup: &mut LoadSetup) {
        setup.turn_on(option::URING, true);
        setup.size("OPERATIONS", IN_FLIGHT);
        setup.size("MULTISHOTS", IN_FLIGHT);
    }

    fn probes(&self, object: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        let names = ["io_uring_submit_req", "io_uring_submit_sqe"];
        let Some(submit) = names.into_iter().find(|name| object.has_tracepoint(name)) else {
            return Err(Failure::new("this kernel has no io_uring").remedy("without --uring"));
        };
        let operation = SkippedRun::Record(kind::URING);
        Ok(vec![
            Attachment::tracepoint("uring_complete", "io_uring_complete", SkippedRun::Nothing),
            Attachment::tracepoint("uring_refuse", "io_uring_req_failed", operation),
            Attachment::tracepoint("uring_submit", submit, operation),
        ])
    }

    fn set_up(&self, object: &mut EbpfObject) -> Result<Vec<Box<dyn Source>>> {
        let table = EbpfMap::new(object.take_map("OPERATIONS")?)?;
        Ok(vec![Box::new(InFlight(table))])
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
struct Submitted {
    header: Header,
    body: Uring,
}

/// The operations that have not completed, which are reported when the run ends.
struct InFlight(EbpfMap<u64, Submitted>);

impl Source for InFlight {
    fn close(&mut self, ended: Nanos, frames: &mut Vec<u8>) -> Result<()> {
        let mut left: Vec<(u64, Submitted)> = self.0.entries().collect::<Result<_>>()?;
        left.retain(|(_, it)| it.body.submitted <= ended.0);
        left.sort_by_key(|(_, it)| it.body.submitted);
        for (_, Submitted { mut header, body }) in left {
            header.time = ended.0;
            push_frame(frames, &Record::new(header, body.as_bytes()));
        }
        Ok(())
    }
}
