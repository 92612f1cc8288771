//! CPython. The engine walks its frames [at the event](rtrace_ebpf::runtimes::python), and they are
//! named and placed among the native frames here.

mod asyncio;
mod finder;
mod frames;
mod gil;
mod layout;
mod lines;
mod splice;
mod splicer;
#[cfg(test)]
mod tests;

use std::path::Path;

use rtrace_ebpf::runtimes::InterpreterProcess;

use self::{
    asyncio::{AsyncioFinder, AsyncioLister},
    finder::PythonFinder,
    gil::PythonLocks,
    splicer::PythonSplicer,
};
use super::{
    interface::{InterpreterFinder, InterpreterFrames, MissingReason, Runtime, TaskLister},
    locks::RuntimeLocks,
};
use rtrace_kernel::mappings::MappedCode;
use rtrace_model::Pid;

pub struct Python;

impl Runtime for Python {
    fn name(&self) -> &'static str {
        "Python"
    }

    fn suggests_interpreter(&self, path: &Path) -> bool {
        path.to_string_lossy().contains("python")
    }

    fn task_finder(&self) -> Option<Box<dyn InterpreterFinder>> {
        Some(Box::<AsyncioFinder>::default())
    }

    fn task_lister(&self) -> Option<Box<dyn TaskLister>> {
        Some(Box::<AsyncioLister>::default())
    }

    fn locks(&self, pid: Pid, mapped: &MappedCode) -> Option<Box<dyn RuntimeLocks>> {
        match PythonFinder::default().find(pid, mapped).ok()?? {
            InterpreterProcess::Python(process) => Some(Box::new(PythonLocks(process))),
            _ => None,
        }
    }

    fn interpreter_finder(&self) -> Option<Box<dyn InterpreterFinder>> {
        Some(Box::<PythonFinder>::default())
    }

    fn interpreter_frames(
        &self,
        keeps_native_frames: bool,
        why_missing: MissingReason,
    ) -> Option<Box<dyn InterpreterFrames>> {
        Some(Box::new(PythonSplicer::new(
            keeps_native_frames,
            why_missing,
        )))
    }
}
