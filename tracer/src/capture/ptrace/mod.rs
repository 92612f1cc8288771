//! Records from ptrace, which needs no privilege but stops its targets at every call. It runs the
//! same plans as the eBPF programs, and sends the same records.

mod calls;
mod descriptors;
mod engine;
mod outbox;
mod python;
mod reader;
mod restarts;
mod rules;
mod snapshots;
mod task;
mod tracer;

pub use engine::PtraceEngine;
