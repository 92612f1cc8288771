//! Records from the kernel's perf events, which need no eBPF and no root.
//!
//! perf's records travel as they are, since only in order of time do they tell whose a sample is.
//! Then a [`Converter`] turns them into ours. It knows nothing of rings, so it serves a `perf.data`
//! file as well.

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
