//! rtrace's own file: the facts of a run, and its records with their finished stacks.
//!
//! docs/recording-format.md describes it. A file that was ever written must open for ever, so the
//! format only grows, and so do the layouts of the records in it.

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
