//! CPython. The engine walks its frames [at the event](rtrace_ebpf::runtimes::python), and they are
//! named and placed among the native frames here.

mod asyncio;
mod finder;
mod frames;
mod layout;
mod lines;
mod splice;
mod splicer;
#[cfg(test)]
mod tests;

use std::path::Path;

use self::{
    asyncio::{AsyncioFinder, AsyncioLister},
    finder::PythonFinder,
    splicer::PythonSplicer,
};
use super::interface::{InterpreterFinder, InterpreterFrames, MissingReason, Runtime, TaskLister};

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
