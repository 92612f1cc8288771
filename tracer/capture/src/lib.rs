//! Where live records come from: eBPF programs, perf events and ptrace, each behind [`Source`].

#![forbid(unsafe_code)]

pub mod counters;
pub mod ebpf;
mod estimate;
pub mod family_watch;
mod found_command;
mod injection;
mod intervals;
mod losses;
pub mod perf;
pub mod ptrace;
mod settings;
mod source;
mod targets;
pub mod transport;
mod wall_clock;

pub use found_command::FoundCommand;
pub use injection::{CallPicker, Injection, Injections, Occasions};
pub use losses::Losses;
pub use settings::{
    BLOCKED_AFTER, BYTES_PER_SAMPLE, CallCapture, CaptureSettings, EngineChoice, Inspection,
    StackCapture, Tallying, UserProbes,
};
pub use source::{Engine, InterpreterTable, Source};
pub use targets::{Follow, Targets};
pub use wall_clock::ClockSource;
