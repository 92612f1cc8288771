//! Unwinding and symbols: from a thread's registers and stack bytes to a finished [`Stack`].
//!
//! The traced program may replace, truncate or forge any file that this crate reads, at any moment.
//! So a file is used only after it is verified to be the one that was mapped, it is read and never
//! memory-mapped, and everything cached from it counts against a memory budget.
//!
//! [`Stack`]: rtrace_model::Stack

#![forbid(unsafe_code)]

mod blocks;
mod code;
pub mod elf;
mod guest;
mod intern;
mod keeper;
mod kernel;
mod live;
mod process;
mod ranges;
pub mod runtimes;
mod site;
mod symbolizer;
mod tracker;
mod unwind;
mod unwinder;

pub use code::{Code, InstructionSet, source_lines};
pub use elf::{debuginfod::Debuginfod, variable::variable_at};
pub use guest::{GuestDetail, GuestFrames};
pub use symbolizer::Symbolizer;
pub use tracker::StackTracker;
pub use unwinder::Unwinder;
