//! Where records come from. Every source yields the same records, in order of time, so a live trace
//! and a replayed one share all later stages.

pub mod counters;
pub mod lifetime;
pub mod live;
mod order;
pub mod perf;
mod record;

pub use order::Order;
pub use record::{Consumer, Frames, Record, push_frame};
