//! The boundary with the kernel, and the only part of this crate with `unsafe`.

pub mod launch;
pub mod perf;
pub mod perf_ring;
