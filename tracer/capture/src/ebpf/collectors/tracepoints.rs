//! The collector for arbitrary kernel tracepoints.

use std::collections::BTreeSet;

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
    ebpf::{EbpfMap, EbpfObject, resolve_enumerators},
    perf::EventSpec,
};
use rtrace_model::{
    FieldExtent, Nanos, Notice, Record, declared_fields, failure::Failure, push_frame,
};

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

/// A bit for each 32-bit word of a hit that is a pid.
fn pid_words(tracepoint: &EventSpec, format: &str) -> u64 {
    let pids = declared_fields(format).filter(|field| field.is_pid(&tracepoint.name));
    pids.filter(|field| field.place.start.is_multiple_of(4))
        .filter_map(|field| 1_u64.checked_shl(field.place.start as u32 / 4))
        .fold(0, |words, word| words | word)
}

/// The raw tracepoint that fires whenever this one does.
fn raw_name(tracepoint: &EventSpec) -> &str {
    match tracepoint.name.split_once(':').unwrap_or_default() {
        ("syscalls", name) if name.starts_with("sys_enter") => "sys_enter",
        ("syscalls", _) => "sys_exit",
        (_, name) => name,
    }
}

impl Collector for TracepointCollector {
    fn configure(&self, setup: &mut LoadSetup) {
        setup.turn_on(option::TRACEPOINTS, true);
        setup.size("PID_FIELDS", self.0.len() as u32);
    }

    fn probes(&self, object: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        let events = (0..)
            .zip(&self.0)
            .map(|(number, (spec, format))| (spec.clone(), cookie(number, spec, format)));
        let mut hits = Attachment {
            program: "tracepoint_hit",
            site: ProbeSite::Each(events.collect()),
            if_skipped: SkippedRun::Record(kind::PROBE),
        };
        if object.kernel_counts_skips() {
            return Ok(vec![hits]);
        }
        if !object.sees_skipping {
            let message = "this kernel can skip tracepoint hits, and gives no way to count them";
            Notice::new("skipped_hits_not_counted", message)
                .remedy("Linux 6.7 or later")
                .raise();
            return Ok(vec![hits]);
        }
        // A kernel that has its own count by a backport must not count each hit twice.
        hits.if_skipped = SkippedRun::Nothing;
        let names = BTreeSet::from_iter(self.0.iter().map(|(spec, _)| raw_name(spec)));
        let skips = Attachment {
            program: "tracepoint_skip",
            site: ProbeSite::Raw(names.into_iter().map(String::from).collect()),
            if_skipped: SkippedRun::Nothing,
        };
        Ok(vec![hits, skips])
    }

    fn set_up(&self, object: &mut EbpfObject) -> Result<Vec<Box<dyn Source>>> {
        let (mut frames, now) = (Vec::new(), clock::now());
        let mut pid_fields = EbpfMap::new(object.take_map("PID_FIELDS")?)?;
        for (number, (spec, format)) in (0..).zip(&self.0) {
            if let words @ 1.. = pid_words(spec, format) {
                pid_fields.insert(number, words)?;
            }
            let body = format!("{}\0{format}", spec.name);
            let mut record = Record::about_the_trace(now, kind::PROBE_FORMAT, body.as_bytes());
            record.header.code = number;
            push_frame(&mut frames, &record);
        }
        Ok(vec![Box::new(Descriptions {
            frames,
            _pid_fields: pid_fields,
        })])
    }
}

/// The tracepoints' `PROBE_FORMAT` records, timestamped before any hit.
struct Descriptions {
    frames: Vec<u8>,
    /// Kept open for the program, which is loaded later.
    _pid_fields: EbpfMap<u32, u64>,
}

impl Source for Descriptions {
    fn read(&mut self, _: Nanos, frames: &mut Vec<u8>) -> Result<bool> {
        frames.append(&mut self.frames);
        Ok(true)
    }
}
