//! Unwinding and symbols: from a thread's registers and stack bytes to a finished [`Stack`].
//!
//! Every file here belongs to the traced program, which may replace, truncate or forge it at any
//! moment. So a file is used only once it is shown to be the one that was mapped, it is read and
//! never mapped into memory, and all that is kept of it counts against a budget.
//!
//! [`Stack`]: rtrace_model::Stack

#![forbid(unsafe_code)]

mod binaries;
mod binary;
mod blocks;
mod chain;
mod closing;
mod code;
pub mod debug_file;
mod debuginfod;
pub mod dwarf;
pub mod elf;
pub mod find;
mod guest;
mod headerless;
mod intern;
mod jit;
mod kernel;
mod live;
mod mapped_file;
mod plt;
mod ranges;
mod rule;
pub mod runtimes;
mod signal_stack;
mod site;
mod space;
mod symbolizer;
pub mod table;
pub mod tracker;
mod unwind;
mod unwinder;
mod variable;

pub use code::{Code, InstructionSet, source_lines};
pub use debuginfod::Debuginfod;
pub use guest::{GuestDetail, GuestFrames};
pub use runtimes::python::{PythonFinder, PythonGap, PythonSplicer};
pub use symbolizer::{Symbolizer, ThreadSnapshot};
pub use unwinder::Unwinder;
pub use variable::variable_at;
