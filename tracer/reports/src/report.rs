//! What a report declares about itself.

use crate::{features::Accepts, needs::Needs, output::Output, view::View};
use rtrace_analysis::selection::Selection;
use rtrace_format::json::member_schema::LineSchema;
use rtrace_model::{Controls, EventSink, Run};

/// One kind of answer that `trace` and `script` can print.
#[derive(Debug)]
pub struct Report {
    /// The report's flag, such as `--why`, or else what messages call it.
    pub name: &'static str,
    /// The line for `--help`. A report that has one gets the flag `name` in `trace` and `script`.
    pub help: Option<&'static str>,
    /// The line for `record --help`. A report that has one gets the flag `name` there too.
    pub record_help: Option<&'static str>,
    /// What the report does, in words that follow its name in a refusal.
    pub purpose: &'static str,
    pub accepts: Accepts,
    pub needs: fn(&View) -> Needs,
    /// The report takes all events, and applies `--time`, `--pid` and the like to its own output.
    pub selects_own_output: bool,
    /// Builds the sinks that lead to the output, and returns the first.
    pub open: fn(Setup<'_>, Output) -> Box<dyn EventSink>,
    /// The types of JSON line that the report writes, besides those of events.
    pub json_lines: fn() -> Vec<LineSchema>,
}

/// What a report's sinks are built from.
pub struct Setup<'a> {
    pub view: &'a View,
    pub run: &'a Run,
    pub controls: &'a Controls,
    /// Empty unless the report has `selects_own_output`.
    pub selection: Selection,
}
