//! Events and values: all that analysis and output see of a trace.

mod units;

pub use units::{Fd, Nanos, Pid, Tid};
