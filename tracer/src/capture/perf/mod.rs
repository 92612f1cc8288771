//! Records from the kernel's perf events, with no eBPF and no need for root.
//!
//! A [`Sampler`] reads live rings, and a [`Converter`] turns perf's records into ours. The converter
//! knows nothing of rings, so it serves a `perf.data` file as well.

mod convert;
mod events;
mod format;
mod queue;
mod sampler;

pub use convert::Converter;
pub use events::{PerfTarget, Sampling};
pub use format::RecordLayout;
pub use sampler::Sampler;
