//! rtrace's own file format: a description of the run, and its records with their symbolised
//! stacks.
//!
//! docs/recording-format.md describes it. Every recording ever written must stay readable, so the
//! format and the layouts of its records may only be extended.

mod chunk;
mod entry;
mod facts;
mod file;
mod reader;
mod stacks;
#[cfg(test)]
mod tests;
mod writer;

pub use chunk::SIGNATURE;
pub use facts::CapturedDetail;
pub use file::create;
pub use reader::{Recording, late_names};
pub use writer::Recorder;
