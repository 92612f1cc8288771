//! Stages of a live run that add what `/proc` shows to its records: whom a blocked thread waits
//! for, and the command lines and CPU times of processes that were already running. Their findings
//! travel as records, so a recording has them too.

#![forbid(unsafe_code)]

mod survey;
mod waits;

pub use survey::{Survey, Surveyed};
pub use waits::{Inspector, InspectorThread};
