//! The report for a browser: one file that holds a trace and the page that shows it.
//!
//! This crate turns events into rows, and packs them. The page, in `page/`, adds up the rows of
//! whatever the user selects. `page/trace.js` reads what `packing.rs` writes.

#![forbid(unsafe_code)]

mod describe;
mod document;
mod header;
mod losses;
mod objects;
mod packing;
mod report;
mod rows;
mod stacks;
mod summing;
mod texts;
mod threads;

pub use self::{header::ReportSettings, report::HtmlReport};
