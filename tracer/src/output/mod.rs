//! Formats events. No other stage does.

pub mod amount;
pub mod diff;
pub mod flame;
pub mod pprof;
pub mod report;
pub mod screen;
pub mod stack;
pub mod table;
pub mod value;
