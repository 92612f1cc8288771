//! Events and results as text and JSON.

#![forbid(unsafe_code)]

pub mod amount;
pub mod annotation;
pub mod columns;
mod command_line;
pub mod costs;
pub mod counts;
pub mod diff;
mod disassembly;
pub mod event;
pub mod json;
mod lines;
pub mod loss;
pub mod mark;
mod nesting;
mod process;
pub mod report;
pub mod stack;
pub mod strace;
mod summary;
pub mod table;
pub mod timeline;
mod tree;
pub mod units;
pub mod value;
mod why;

pub use lines::{Format, LineOutput};
