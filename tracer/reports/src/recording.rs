//! Derives what a recording must hold from a report's needs.

use crate::{needs::CallUse, report::Report, view::View};
use rtrace_analysis::{
    evidence::{Need, Requirements},
    flight::Trigger,
};
use rtrace_model::{CallCoverage, Run};

impl Report {
    /// What the recording of `run` is checked for before and while this report is made from it.
    pub fn requirements(&self, view: &View, run: &Run) -> Requirements {
        let needs = (self.needs)(view);
        let mut all = [needs.essential, needs.wanted].concat();
        if needs.calls.follows_filters() {
            for need in of_filters(view, run) {
                if !all.contains(&need) {
                    all.push(need);
                }
            }
        }
        Requirements {
            needs: all,
            essential: needs.essential,
            shows_all: matches!(needs.calls, CallUse::Printed),
            name: self.name,
        }
    }
}

/// The sources that the user's filters, triggers and summary look at. If a filter matches nothing,
/// that must mean that no such thing happened, and not that it went unrecorded.
fn of_filters(view: &View, run: &Run) -> impl Iterator<Item = Need> {
    let sources = run.sources.unwrap_or_default();
    let has_probes = !run.tracepoints.is_empty() || sources.functions;
    let triggers = view.flight.iter().flat_map(|flight| &flight.triggers);
    let for_triggers = triggers.map(|trigger| match trigger {
        Trigger::Crash => Need::Exits,
        Trigger::Signal(_) => Need::Signals,
        Trigger::Errno(_) | Trigger::Longer(_) => Need::Calls,
    });
    let is_about_calls = view.summary.is_some()
        && !view.filter.has_only_tracepoints()
        && (sources.calls != CallCoverage::None || !has_probes && !sources.guests)
        || view.filter.chooses_among_calls();
    let is_about_signals = !matches!(view.filter.signals, 0 | u64::MAX);
    let for_filters = [
        is_about_calls.then_some(Need::Calls),
        is_about_signals.then_some(Need::Signals),
        has_probes.then_some(Need::Probes),
        sources.functions.then_some(Need::Functions),
        sources.guests.then_some(Need::VmExits),
    ];
    for_triggers.chain(for_filters.into_iter().flatten())
}
