//! Events and values: all that analysis and output see of a trace.

mod stack;
mod units;

pub use stack::{Cut, Frame, Module, Stack, StackId};
pub use units::{Fd, Nanos, Pid, Tid};
