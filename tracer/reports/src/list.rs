//! The list of reports.

use crate::{report::Report, requests, summary, timeline, touched, tree, view::View, why};
use rtrace_format::{json::member_schema::LineSchema, schema};

/// In the order in which `--help` shows their flags.
pub static REPORTS: &[&Report] = &[
    &timeline::REPORT,
    &summary::REPORT,
    &why::REPORT,
    &tree::REPORT,
    &requests::REPORT,
    &touched::REPORT,
];

/// The report that is printed if no report's own flag is given.
pub fn default_report(view: &View) -> &'static Report {
    match view.has_only_summary() {
        true => &summary::REPORT,
        false => &timeline::REPORT,
    }
}

/// Every type of JSON line that rtrace can write.
pub fn json_lines() -> Vec<LineSchema> {
    schema::lines(REPORTS.iter().flat_map(|report| (report.json_lines)()))
}
