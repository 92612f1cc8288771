//! Interpreters whose frames are on the heap, and so must be walked when the event happens.
//!
//! Each has a file here with its records, its layouts and its walk. The eBPF programs and the ptrace
//! engine run the same walk.

pub mod python;

/// Where a process keeps its interpreter's threads, and how their frames are laid out.
#[derive(Clone, Copy)]
pub enum InterpreterProcess {
    Python(python::PythonProcess),
}

/// What the walks remember about a thread from one event to the next.
#[repr(C)]
pub struct InterpreterThread {
    /// Where the thread's `PyThreadState` was last found.
    pub python: u64,
}
