//! Carries the records of all sources to the next stage, in order of time, and counts what is lost.
//!
//! ```text
//! sources ──> drain thread ──> backlog ──> sorter ──> cut at the end ──> finish calls ──> the caller's sink
//! ```

mod backlog;
mod calls;
mod courtesy;
mod cutoff;
mod delivery;
mod drain;
mod passed;
mod pristine;
mod sorter;
mod spool;

pub use courtesy::{Arrears, Courtesy};
pub use delivery::{Delivery, start};
pub use drain::DrainControl;
