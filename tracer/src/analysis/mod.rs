//! What is worked out from events: summaries, accounts of time, profiles and differences.

pub mod call_graph;
pub mod diff;
pub mod profile;
