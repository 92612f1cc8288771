//! The kernel's perf events: their names, and opening them to count or to sample.
//!
//! A [`Catalog`] turns what the user typed into [`EventSpec`]s, and a [`OpenRequest`] opens one. Every
//! command that takes an event goes through these two.

mod catalog;
mod cpus;
mod generic;
mod open;
mod parse;
mod pmu;
mod refusal;
mod sampling;
mod spec;
mod tracefs;

pub use catalog::{Catalog, EventFamily};
pub use cpus::online_cpus;
pub use open::{OpenRequest, PerfEvent, Rate, Reading};
pub use perf_event_open_sys::bindings;
pub use refusal::{Refusal, paranoia};
pub use sampling::sampling_event;
pub use spec::{EventSpec, Modes};
