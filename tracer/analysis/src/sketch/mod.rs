//! Made-up events and profiles, for the tests of this crate and of the crates that use it.
//!
//! A test describes a trace in a few lines, and [`play`] feeds it to an analysis. No root, kernel
//! or clock is involved. All times are milliseconds from the start of the trace.

mod calls;
mod files;
mod profiles;
mod trace;

pub use self::{
    calls::{SketchedCall, call},
    files::{SketchedFile, file, listener, pipe, tcp},
    profiles::{profile, stack},
    trace::{Collected, Trace, ms, play, run, thread},
};
