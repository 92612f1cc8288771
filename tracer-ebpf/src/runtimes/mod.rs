//! Interpreters whose frames are on the heap, and so must be walked when the event happens.
//!
//! Each has a file here with its records, its layouts and its walk. The eBPF programs and the ptrace
//! engine run the same walk. The [task](tasks) that a runtime is running is found in the same way.

pub mod asyncio;
pub mod go;
pub mod python;
pub mod tasks;

use crate::record::Header;

/// Where a process keeps its runtime's threads, and how their frames or tasks are laid out.
#[derive(Clone, Copy)]
pub enum InterpreterProcess {
    Python(python::PythonProcess),
    Asyncio(asyncio::AsyncioProcess),
    Go {
        /// The distance from the start of the program's executable segments to their end.
        code_size: u64,
        program: go::GoProgram,
    },
}

/// What the walks remember about a thread from one event to the next.
#[repr(C)]
pub struct InterpreterThread {
    /// Where the thread's `PyThreadState` was last found.
    pub python: u64,
    pub asyncio: asyncio::AsyncioThread,
    /// A sample can interrupt any other program, so it has a record of its own.
    pub at_wait: TaskRecord,
    pub at_sample: TaskRecord,
}

/// The space in which a record of the kind [`tasks::CURRENT_TASK`] is built.
#[repr(C)]
pub struct TaskRecord {
    pub header: Header,
    pub began: u64,
    pub search: tasks::TaskSearch,
}
