//! Formats events and results as text and JSON.

#![forbid(unsafe_code)]

pub mod account;
pub mod amount;
pub mod annotation;
pub mod columns;
pub mod command_line;
pub mod costs;
pub mod counts;
pub mod diff;
mod disassembly;
pub mod event;
pub mod event_words;
pub mod json;
pub mod json_lines;
mod lines;
pub mod loss;
pub mod mark;
pub mod names;
pub mod profile_table;
pub mod runtime_task;
pub mod schema;
pub mod stack;
pub mod strace;
pub mod table;
pub mod timeline;
pub mod units;
pub mod value;

pub use lines::{Format, LineOutput, ReportWriter};
