//! `-c`: a table of calls, errors and times. `-C` adds the same table to another report's events.

mod json;
mod summariser;
mod table;
#[cfg(test)]
mod tests;
mod text;

pub use self::summariser::Summariser;
use self::table::Summary;
use crate::{
    features::Accepts,
    needs::{CallUse, Needs},
    output::{Output, ReportLines},
    report::{Report, Setup},
};
use rtrace_analysis::filter::Filtered;
use rtrace_format::ReportWriter;
use rtrace_model::{EventSink, ReportPart};

pub static REPORT: Report = Report {
    name: "-c",
    // `-c` also goes with `--requests`, so it is a flag of the view and not of one report.
    help: None,
    record_help: None,
    purpose: "counts events",
    accepts: Accepts::Everything,
    needs: |_| Needs {
        calls: CallUse::Counted,
        ..Needs::default()
    },
    selects_own_output: false,
    open,
    json_lines: || vec![json::schema()],
};

fn open(Setup { view, run, .. }: Setup<'_>, output: Output) -> Box<dyn EventSink> {
    let summariser = Summariser::new(view.summary.unwrap_or_default(), run, output);
    Box::new(Filtered::new(view.filter.clone(), summariser))
}

impl ReportLines for Summary {
    fn write(&self, part: &ReportPart<'_, ()>, writer: ReportWriter<'_>) {
        match writer {
            ReportWriter::Timeline(out, context) => text::table(out, self, part.task, context.abi),
            ReportWriter::Strace(out, _) => text::strace_table(out, self, part.task),
            ReportWriter::Json(out, stream) => json::lines(out, stream, &part.with_body(self)),
        }
    }
}
