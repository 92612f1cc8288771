//! Notices that a process has mapped CPython, and tells the engine how to find a thread's task.

use rtrace_ebpf::runtimes::{InterpreterProcess, asyncio::AsyncioProcess};

use super::{interpreters::KnownInterpreters, layout::current_task_layout};
use crate::runtimes::interface::InterpreterFinder;
use rtrace_kernel::mappings::MappedCode;
use rtrace_model::Pid;

#[derive(Default)]
pub struct AsyncioFinder(KnownInterpreters);

impl InterpreterFinder for AsyncioFinder {
    fn find(
        &mut self,
        pid: Pid,
        mapped: &MappedCode,
    ) -> Result<Option<InterpreterProcess>, String> {
        let found = self.0.in_mapping(pid, mapped).map_err(|why| {
            let name = mapped.path.file_name().unwrap_or_default();
            format!("any asyncio tasks of {name:?} cannot be read: {why}")
        })?;
        Ok(found.map(|(runtime, modules)| {
            InterpreterProcess::Asyncio(AsyncioProcess {
                interpreters: runtime.interpreters,
                layout: current_task_layout(&runtime.layout, modules),
                ..AsyncioProcess::default()
            })
        }))
    }
}
