//! The maps that tell the eBPF programs which processes run an interpreter.

use anyhow::{Context, Result};
use rtrace_ebpf::runtimes::{
    InterpreterProcess,
    python::{PythonProcess, SENT_CODE_SLOTS},
};

use super::collector::LoadSetup;
use rtrace_kernel::ebpf::{EbpfMap, EbpfObject};
use rtrace_model::Pid;

/// The most processes that can run each interpreter.
const PROCESSES: u32 = 1 << 14;

pub struct InterpreterMaps {
    python: EbpfMap<u32, PythonProcess>,
}

impl InterpreterMaps {
    /// Sets the maps' sizes, before the object is loaded.
    pub fn size(setup: &mut LoadSetup) {
        setup.size("PYTHONS", PROCESSES);
        setup.size("SENT_CODE", SENT_CODE_SLOTS);
    }

    pub fn take(object: &mut EbpfObject) -> Result<Self> {
        Ok(Self {
            python: EbpfMap::new(object.take_map("PYTHONS")?)?,
        })
    }

    pub fn add(&mut self, pid: Pid, process: InterpreterProcess) -> Result<()> {
        match process {
            InterpreterProcess::Python(process) => self
                .python
                .insert(pid.0, process)
                .context("there are too many Python processes"),
        }
    }
}
