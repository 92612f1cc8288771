//! Exports for other tools: flame graphs, pprof, Perfetto, the Firefox Profiler and `perf script`.

#![forbid(unsafe_code)]

pub mod firefox;
pub mod flame;
pub mod lives;
pub mod lost_waits;
mod marks;
mod palette;
pub mod perf_script;
pub mod perfetto;
pub mod pprof;
