//! Where records come from.

pub mod perf;
