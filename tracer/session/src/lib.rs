//! One run of rtrace on live targets. A subcommand chooses the targets and what to capture. The
//! session builds the pipeline, runs the traced command, handles signals, and starts and ends the
//! capture.

#![forbid(unsafe_code)]

mod choice;
mod counting;
mod engines;
mod hosting;
mod interpreters;
mod jobs;
mod lifetime;
mod no_engine;
mod pipeline;
mod run;
mod scope;
mod shortfalls;
mod signals;
mod supervisor;
mod tracing;

pub use choice::is_within_perfs_reach;
pub use counting::{CountSink, CountingSession};
pub use hosting::{HostedRuns, HostingSession};
pub use run::begin_run;
pub use scope::RunScope;
pub use shortfalls::tell_shortfalls;
pub use tracing::{Session, SessionOutcome};
