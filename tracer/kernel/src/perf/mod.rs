//! The kernel's perf events: their names, and opening them to count or to sample.
//!
//! A [`Catalog`] turns what the user typed into [`EventSpec`]s, and a [`PerfEventBuilder`] opens
//! one. Every command that takes an event goes through these two.

mod builder;
mod catalog;
mod cleaner;
mod cpus;
mod generic;
mod open;
mod parse;
mod pmu;
mod refusal;
mod sampling;
mod spec;
mod tracefs;
mod uprobe;
mod uprobe_events;

pub use builder::PerfEventBuilder;
pub use catalog::{Catalog, EventFamily, matches_glob};
pub use cpus::{online_cpus, parse_ranges, present_cpus};
pub use open::{PerfEvent, Reading};
pub use perf_event_open_sys::bindings;
pub(crate) use refusal::paranoid_level;
pub use refusal::{Refusal, most_samples_a_second};
pub use sampling::Sampling;
pub use spec::{EventSpec, Modes, Rate, RunTime};
pub use uprobe::{UprobePlace, UprobePmu};
pub use uprobe_events::{DefinedUprobe, Heirs, UprobeEvents};
