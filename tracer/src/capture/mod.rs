//! Where live records come from: eBPF programs and perf events, each behind [`Source`].

pub mod counters;
pub mod ebpf;
mod losses;
pub mod perf;
mod settings;
mod source;
mod targets;
mod wall_clock;

pub use losses::Losses;
pub use settings::{CallCapture, CaptureSettings, StackCapture, Tallying};
pub use source::{DrainWaker, Engine, Source};
pub use targets::{Follow, Targets};
pub use wall_clock::ClockSource;
