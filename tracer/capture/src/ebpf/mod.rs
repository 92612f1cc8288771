//! Records from eBPF programs.

mod collector;
mod collectors;
mod engine;
mod probes;
mod rings;
mod runtimes;
mod scanner;
mod target_maps;
mod uprobes;

pub use engine::{EbpfEngine, LoadedEbpf};
pub use rings::SMALLEST_RING;
pub use uprobes::{UprobePlan, UprobePoint, Uprobes};
