//! `--why`: where each thread's time went, and whom it waited for.

mod json;
mod parked;
mod text;
mod waiting;

use anyhow::Result;

use crate::{
    features::{Accepts, Feature},
    needs::{CallUse, Needs},
    output::ReportLines,
    report::Report,
};
use rtrace_analysis::{evidence::Need, why::Why};
use rtrace_format::ReportWriter;
use rtrace_model::{Diagnosis, Event, EventSink, Nanos, ReportPart, ReportSink, TimeAccount};

pub static REPORT: Report = Report {
    name: "--why",
    help: Some("Print only where each thread's time went, and what it waited for"),
    record_help: None,
    purpose: "accounts for all of each thread's time",
    accepts: Accepts::Only(&[
        Feature::SignalFilter,
        Feature::Dumps,
        Feature::RateLimit,
        Feature::NoFollow,
        Feature::TimeSources,
        Feature::Stacks,
        Feature::Uring,
        Feature::SomeThreads,
    ]),
    needs: |_| Needs {
        essential: &[Need::Calls, Need::Waits],
        // Without fault events their time counts as user code, which is nearly right.
        wanted: &[Need::Faults],
        calls: CallUse::Waits,
        stacks_of_blocked_calls: true,
        suspended_tasks: true,
        suspensions: false,
        current_tasks: false,
    },
    selects_own_output: false,
    open: |setup, output| {
        let output = parked::ParkedReport::new(output);
        Box::new(Why::new(setup.run, !setup.view.hides_data, output))
    },
    json_lines: || {
        json::schema()
            .into_iter()
            .chain([parked::schema()])
            .collect()
    },
};

/// Text has no line for each thread: the diagnosis shows the threads that matter.
impl ReportLines for TimeAccount {
    fn write(&self, part: &ReportPart<'_, ()>, writer: ReportWriter<'_>) {
        if let ReportWriter::Json(out, stream) = writer {
            json::account_line(out, stream, &part.with_body(self));
        }
    }
}

impl ReportLines for Diagnosis {
    fn write(&self, part: &ReportPart<'_, ()>, writer: ReportWriter<'_>) {
        match writer {
            ReportWriter::Timeline(out, _) | ReportWriter::Strace(out, _) => {
                text::screen(out, self)
            }
            ReportWriter::Json(out, stream) => {
                json::deadlock_lines(out, stream, &part.with_body(self))
            }
        }
    }
}

/// Keeps the diagnosis as text, for an output that shows it among other things.
#[derive(Default)]
pub struct DiagnosisText(pub Vec<u8>);

impl EventSink for DiagnosisText {
    fn event(&mut self, _: &Event<'_>) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _: Nanos, _: Nanos) -> Result<()> {
        Ok(())
    }
}

impl ReportSink<TimeAccount> for DiagnosisText {
    fn report(&mut self, _: &ReportPart<'_, TimeAccount>) -> Result<()> {
        Ok(())
    }
}

impl ReportSink<Diagnosis> for DiagnosisText {
    fn report(&mut self, part: &ReportPart<'_, Diagnosis>) -> Result<()> {
        text::screen(&mut self.0, part.body);
        Ok(())
    }
}
