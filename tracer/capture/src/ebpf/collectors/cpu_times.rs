//! The collector for what is learnt as a thread exits: its total CPU time, and who waited for it.

use anyhow::{Context, Result};

use crate::{
    ebpf::collector::{Attachment, Collector, SkippedRun},
    source::Source,
};
use rtrace_kernel::ebpf::{Cell, EbpfObject};
use rtrace_model::failure::Failure;

/// Must be attached before `LifeCollector`, so that a thread's CPU time precedes its exit record.
pub struct CpuTimeCollector;

impl Collector for CpuTimeCollector {
    fn probes(&self, _: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        Ok(vec![
            Attachment::tracepoint("exit_cpu_time", "sched_process_exit", SkippedRun::Nothing),
            Attachment::tracepoint("switch_cpu_time", "sched_switch", SkippedRun::Nothing),
            Attachment::tracepoint("exit_wakeup", "sched_waking", SkippedRun::Nothing),
        ])
    }

    fn set_up(&self, object: &mut EbpfObject) -> Result<Vec<Box<dyn Source>>> {
        let offset = object.runtime_offset;
        let offset = offset.context("this kernel's BTF has no field for a task's CPU time")?;
        let mut map = Cell::new(object.take_map("RUNTIME_OFFSET")?)?;
        map.set(&offset)?;
        Ok(vec![Box::new(OpenMap { _map: map })])
    }
}

/// Keeps the map open until the programs that refer to it are loaded. It yields no records.
struct OpenMap {
    _map: Cell<u32>,
}

impl Source for OpenMap {}
