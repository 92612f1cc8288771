//! Where live records come from.

pub mod counters;
pub mod ebpf;
pub mod lifetime;
pub mod perf;
pub mod sampled;
