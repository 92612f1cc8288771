//! One run of rtrace on live targets. A command says whom to watch and what to capture; the session
//! builds the pipeline, and owns the command, the signals, and the beginning and the end.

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
mod signals;
mod supervisor;
mod tracing;

pub use choice::is_within_perfs_reach;
pub use counting::{CountSink, CountingSession};
pub use hosting::{HostedRuns, HostingSession};
pub use run::begin_run;
pub use scope::RunScope;
pub use tracing::{Session, SessionOutcome, tell_shortfalls};
