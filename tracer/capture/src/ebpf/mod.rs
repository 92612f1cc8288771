//! The eBPF engine: it loads and attaches the programs, and reads their ring buffers and maps.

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
pub use uprobes::{Audience, UprobeHandler, UprobePlan, UprobePoint, Uprobes};
