//! The collector for arbitrary kernel tracepoints.

use anyhow::Result;
use rtrace_ebpf::{
    control::{SYSCALL_TRACEPOINT, TracepointCookie, option},
    record::kind,
};
use zerocopy::transmute;

use crate::{
    ebpf::collector::{Attachment, Collector, LoadSetup, ProbeSite, SkippedRun},
    source::Source,
};
use rtrace_kernel::{
    clock,
    ebpf::{EbpfObject, resolve_enumerators},
    perf::EventSpec,
};
use rtrace_model::{FieldExtent, Nanos, Record, declared_fields, failure::Failure, push_frame};

/// The tracepoints to attach to, each with the text of its tracefs `format` file.
pub struct TracepointCollector(Vec<(EventSpec, String)>);

impl TracepointCollector {
    pub fn new(tracepoints: &[(EventSpec, String)]) -> Self {
        let mut all = tracepoints.to_vec();
        // For a syscall tracepoint, an eBPF program gets only the registers, and not the
        // `__data_loc` strings that the kernel adds for other readers.
        for (_, format) in all.iter_mut().filter(|(spec, _)| is_syscalls(spec)) {
            *format = format
                .split_inclusive('\n')
                .filter(|line| !line.contains("field:__data_loc"))
                .collect();
        }
        resolve_enumerators(all.iter_mut().map(|(_, format)| format));
        Self(all)
    }
}

fn is_syscalls(tracepoint: &EventSpec) -> bool {
    tracepoint.name.starts_with("syscalls:")
}

fn cookie(number: u16, tracepoint: &EventSpec, format: &str) -> u64 {
    let mut cookie = TracepointCookie {
        number: number | (u16::from(is_syscalls(tracepoint)) * SYSCALL_TRACEPOINT),
        size: 8,
        last_dynamic: 0,
        origin: 0,
    };
    for field in declared_fields(format) {
        cookie.size = cookie.size.max(field.place.end as u16);
        if let FieldExtent::Dynamic(origin) = field.extent {
            (cookie.last_dynamic, cookie.origin) = (field.place.start as u16, origin as u16);
        }
    }
    transmute!(cookie)
}

impl Collector for TracepointCollector {
    fn configure(&self, setup: &mut LoadSetup) {
        setup.turn_on(option::TRACEPOINTS, true);
    }

    fn probes(&self, _: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        let events = (0..)
            .zip(&self.0)
            .map(|(number, (spec, format))| (spec.clone(), cookie(number, spec, format)));
        Ok(vec![Attachment {
            program: "tracepoint_hit",
            site: ProbeSite::Each(events.collect()),
            if_skipped: SkippedRun::Record(kind::PROBE),
        }])
    }

    fn set_up(&self, _: &mut EbpfObject) -> Result<Vec<Box<dyn Source>>> {
        let (mut frames, now) = (Vec::new(), clock::now());
        for (number, (spec, format)) in (0..).zip(&self.0) {
            let body = format!("{}\0{format}", spec.name);
            let mut record = Record::about_the_trace(now, kind::PROBE_FORMAT, body.as_bytes());
            record.header.code = number;
            push_frame(&mut frames, &record);
        }
        Ok(vec![Box::new(Descriptions(frames))])
    }
}

/// The tracepoints' `PROBE_FORMAT` records, timestamped before any hit.
struct Descriptions(Vec<u8>);

impl Source for Descriptions {
    fn read(&mut self, _: Nanos, frames: &mut Vec<u8>) -> Result<bool> {
        frames.append(&mut self.0);
        Ok(true)
    }
}
