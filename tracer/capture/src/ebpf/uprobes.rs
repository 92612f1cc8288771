//! Attaches uprobes to a target's own code.

use std::{
    fs::File,
    os::fd::OwnedFd,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result};
use rtrace_ebpf::{
    record::kind,
    uprobe::{UprobeCookie, UprobeSpec},
};
use zerocopy::transmute;

use crate::source::Source;
use rtrace_kernel::{
    clock,
    ebpf::{EbpfMap, EbpfObject, Program},
    perf::UprobePmu,
};
use rtrace_model::{FunctionFormat, Nanos, Pid, Record, push_frame};

/// The uprobes for one function or USDT probe in one ELF file.
pub struct UprobePlan {
    pub format: FunctionFormat,
    pub spec: UprobeSpec,
    /// The number of functions that contain the points.
    pub parts: usize,
    /// The points in the order in which to attach them, so that no call is entered whose return
    /// would be missed.
    pub points: Vec<UprobePoint>,
}

#[derive(Clone, Copy)]
pub struct UprobePoint {
    /// The instruction's offset in the file.
    pub offset: u64,
    /// One of [`role`](rtrace_ebpf::uprobe::role).
    pub role: u16,
    /// The file offset of a USDT probe's semaphore, or 0.
    pub semaphore: u32,
}

pub struct Uprobes {
    pmu: UprobePmu,
    program: Program,
    specs: EbpfMap<u32, UprobeSpec>,
    count: u16,
    descriptions: NewDescriptions,
}

#[derive(Clone, Default)]
struct NewDescriptions(Arc<Mutex<Vec<u8>>>);

impl Source for NewDescriptions {
    fn read(&mut self, _: Nanos, frames: &mut Vec<u8>) -> Result<bool> {
        frames.append(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(true)
    }
}

impl Uprobes {
    pub(super) fn new(object: &mut EbpfObject, program: &str) -> Result<(Self, Box<dyn Source>)> {
        let descriptions = NewDescriptions::default();
        let source = Box::new(descriptions.clone());
        let (pmu, program) = (UprobePmu::find()?, object.for_uprobes(program)?);
        Ok((
            Self {
                pmu,
                program,
                specs: EbpfMap::new(object.take_map("UPROBE_SPECS")?)?,
                count: 0,
                descriptions,
            },
            source,
        ))
    }

    /// Registers `plan` with the eBPF program and the decoder, and returns its number.
    pub fn register(&mut self, plan: &UprobePlan) -> Result<u16> {
        let number = self.count;
        self.count = number
            .checked_add(1)
            .context("there are too many functions")?;
        self.specs.insert(number.into(), plan.spec)?;
        let body = serde_json::to_vec(&plan.format)?;
        let mut record = Record::about_the_trace(clock::now(), kind::FUNCTION_FORMAT, &body);
        record.header.code = number.into();
        push_frame(
            &mut self
                .descriptions
                .0
                .lock()
                .unwrap_or_else(PoisonError::into_inner),
            &record,
        );
        Ok(number)
    }

    /// Attaches one uprobe. It stays attached until the returned file descriptor is closed.
    pub fn attach(
        &self,
        pid: Pid,
        file: &File,
        number: u16,
        point: UprobePoint,
    ) -> Result<OwnedFd> {
        let event = self.pmu.open(pid, file, point.offset, point.semaphore)?;
        Ok(self.program.link(
            &event,
            transmute!(UprobeCookie {
                pid: pid.0,
                number,
                role: point.role
            }),
        )?)
    }

    /// How often the points of the plan with this number have been hit.
    pub fn hits(&self, number: u16) -> u64 {
        self.specs.get(number.into()).map_or(0, |spec| spec.hits)
    }
}
