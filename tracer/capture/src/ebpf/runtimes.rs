//! The maps that tell the eBPF programs which processes run an interpreter, or schedule tasks.

use anyhow::{Context, Result, ensure};
use rtrace_ebpf::control::option;
use rtrace_ebpf::runtimes::{
    InterpreterProcess,
    asyncio::AsyncioProcess,
    go::GoProgram,
    python::{PythonProcess, SENT_CODE_SLOTS},
};

use super::collector::LoadSetup;
use rtrace_kernel::ebpf::{Cell, EbpfMap, EbpfObject};
use rtrace_model::Pid;

/// The most processes that can run each interpreter.
const PROCESSES: u32 = 1 << 14;

pub struct InterpreterMaps {
    python: EbpfMap<u32, PythonProcess>,
    asyncio: EbpfMap<u32, AsyncioProcess>,
    go: EbpfMap<u64, GoProgram>,
    has_tasks: Cell<u64>,
}

impl InterpreterMaps {
    /// Sets the options and the maps' sizes, before the object is loaded.
    pub fn configure(setup: &mut LoadSetup, has_frames: bool, has_tasks: bool) {
        if has_frames {
            setup.size("PYTHONS", PROCESSES);
            setup.size("SENT_CODE", SENT_CODE_SLOTS);
        }
        if has_tasks {
            setup.config.more_options |= option::more::CURRENT_TASKS;
            setup.size("EVENT_LOOPS", PROCESSES);
            setup.size("GO_PROGRAMS", PROCESSES);
        }
    }

    pub fn take(object: &mut EbpfObject) -> Result<Self> {
        Ok(Self {
            python: EbpfMap::new(object.take_map("PYTHONS")?)?,
            asyncio: EbpfMap::new(object.take_map("EVENT_LOOPS")?)?,
            go: EbpfMap::new(object.take_map("GO_PROGRAMS")?)?,
            has_tasks: Cell::new(object.take_map("HAS_RUNTIMES")?)?,
        })
    }

    pub fn add(&mut self, pid: Pid, process: InterpreterProcess) -> Result<()> {
        if !matches!(process, InterpreterProcess::Python(_)) {
            self.has_tasks.set(&1)?;
        }
        match process {
            InterpreterProcess::Python(process) => self
                .python
                .insert(pid.0, process)
                .context("there are too many Python processes"),
            InterpreterProcess::Asyncio(process) => self
                .asyncio
                .insert(pid.0, process)
                .context("there are too many Python processes"),
            InterpreterProcess::Go { code_size, program } => {
                let known = self.go.get(code_size);
                // The eBPF programs could not tell the two apart, so they must use neither.
                let clashes = known.is_some_and(|it| it != program);
                if known != Some(program) {
                    let program = if clashes {
                        GoProgram::default()
                    } else {
                        program
                    };
                    let added = self.go.insert(code_size, program);
                    added.context("there are too many Go programs")?;
                }
                ensure!(!clashes, "two different Go programs have the same size");
                Ok(())
            }
        }
    }
}
