//! CPython. Its frames are taken [with the event](rtrace_ebpf::python), and named and placed here.

mod finder;
mod frames;
mod layout;
mod lines;
mod splice;
mod splicer;
#[cfg(test)]
mod tests;

pub use finder::{PythonFinder, PythonGap};
pub use frames::{PythonFrames, PythonStack};
pub use splicer::PythonSplicer;
