//! The formats of other tools and viewers.

#![forbid(unsafe_code)]

pub mod firefox;
pub mod flame;
mod palette;
pub mod perf_script;
pub mod perfetto;
pub mod pprof;
