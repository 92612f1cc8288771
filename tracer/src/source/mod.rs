//! Where records come from. Every source yields the same records, in order of time, so a live trace
//! and a replayed one share all later stages.

pub mod counters;
pub mod lifetime;
pub mod live;
mod order;
pub mod perf;
pub mod perf_data;
mod progress;
mod record;
pub mod recording;
pub mod replay;
pub mod sampled;

pub use order::Order;
pub use record::{Consumer, Frames, Record, push_frame};
