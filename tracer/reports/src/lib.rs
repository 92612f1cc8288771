//! The reports that rtrace prints for a trace: the timeline, `-c`, `--why`, `--requests`,
//! `--tree` and `--touched`.
//!
//! Each has a folder, in which a [`Report`] declares what it needs, which flags it accepts and how
//! its output is made. From that declaration come its flag, the capture settings for `trace` and
//! `record`, the refusals, the checks on a recording and its part of the JSON schema. To add a
//! report, write its folder and name it in `list.rs`.

#![forbid(unsafe_code)]

mod capture;
mod effects;
mod features;
mod flags;
mod list;
mod needs;
mod output;
mod recording;
mod refusal;
mod report;
mod view;

mod requests;
mod summary;
mod timeline;
mod touched;
mod tree;
mod why;

#[cfg(test)]
mod tests;

pub use self::{
    features::{Feature, GivenFlag},
    flags::{RecordedReports, ReportChoice},
    list::json_lines,
    needs::{CallUse, Needs},
    output::Output,
    report::{Report, Setup},
    view::{Color, FormatName, SummaryOrder, SummarySettings, View},
    why::DiagnosisText,
};
