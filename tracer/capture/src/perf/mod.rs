//! Records from the kernel's perf events, which need no eBPF and no root.
//!
//! perf's records pass through the transport unconverted, because a sample's thread name and
//! mappings are known only once the records are in order of time. A [`Converter`] then turns them
//! into rtrace's records. It is independent of ring buffers, so it also serves `perf.data` files.

mod convert;
mod events;
mod live;
mod parse;
mod plan;
mod rings;
mod source;
mod throttle;

pub use convert::Converter;
pub use live::LiveConverter;
pub use parse::{PerfRecord, RecordLayout};
pub use plan::{EventOutput, EventPlan, PerfTarget};
pub use source::PerfEngine;
pub use throttle::Throttling;
