//! Stages of a live run that add facts from `/proc` to its records: which thread a blocked thread
//! is waiting for, where a runtime's suspended tasks wait, and the command lines and CPU times of
//! processes that were already running. The facts travel as records, so a recording has them too.

#![forbid(unsafe_code)]

mod census;
mod survey;
mod suspensions;
mod waits;

pub use census::{Census, WithCensus};
pub use survey::{Survey, Surveyed};
pub use suspensions::{Suspensions, WithSuspensions};
pub use waits::{Inspector, InspectorThread};
