//! Recordings and `perf.data`. They yield the same records as a live run, so both share all later
//! stages.

#![forbid(unsafe_code)]

mod chosen;
pub mod perf_data;
mod progress;
pub mod recording;
pub mod replay;
