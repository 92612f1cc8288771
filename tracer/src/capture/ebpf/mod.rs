//! Records from eBPF programs.

mod chosen;
mod collector;
mod collectors;
mod engine;
mod probes;
mod rings;
mod scanner;

pub use engine::{EbpfEngine, LoadedEbpf};
pub use rings::SMALLEST_RING;
