//! The ptrace engine, which needs no privilege but stops its targets at every syscall. It runs the
//! same capture plans as the eBPF programs, and sends the same records.

mod calls;
mod clones;
mod descriptors;
mod engine;
mod reader;
mod record_queue;
mod resume;
mod rules;
mod runtimes;
mod snapshots;
mod task;
mod tracer;

pub use engine::PtraceEngine;
