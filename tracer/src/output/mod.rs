//! Formats events. No other stage does.

pub mod amount;
pub mod annotation;
pub mod columns;
pub mod counts;
pub mod destination;
pub mod diff;
mod disassembly;
pub mod firefox;
pub mod flame;
pub mod json;
mod mark;
pub mod perf_script;
pub mod perfetto;
pub mod pprof;
pub mod printer;
pub mod report;
pub mod rotation;
pub mod screen;
pub mod split;
pub mod stack;
pub mod strace;
mod summary;
pub mod table;
pub mod timeline;
pub mod units;
pub mod value;
mod why;
