//! The report for a browser, as `export --format html` and `record --html` make it from a file.

use std::io::Write;

use super::{
    checked::warn_of_short_buffers,
    viewer::{Requests, selected_for},
};
use rtrace_analysis::selection::Selection;
use rtrace_files::replay::Replay;
use rtrace_html::{HtmlReport, ReportSettings};
use rtrace_model::{CallCoverage, Descriptors, Detail, EventSink, Run};

pub struct Page {
    /// How much of each syscall to decode.
    pub detail: Detail,
    run: Run,
    selection: Selection,
    settings: ReportSettings,
}

impl Page {
    /// `limit` is `-s`. Without it the page has no buffers. With 0 it has no command lines and no
    /// requests' names either, as in every other report.
    pub fn new(file: &Replay, selection: Selection, title: String, limit: Option<usize>) -> Self {
        let bytes = limit.unwrap_or(0);
        let captured = file.captured().unwrap_or_default();
        if bytes > captured.string_limit && file.captured().is_some() {
            warn_of_short_buffers(captured.string_limit, bytes);
        }
        Self {
            detail: Detail {
                string_limit: bytes.min(captured.string_limit),
                array_limit: captured.array_limit.max(captured.string_limit),
                socket_limit: Detail::SOCKET_LIMIT,
                // Whole structures include each program's environment.
                verbose: captured.verbose && bytes > 0,
                descriptors: Descriptors::Endpoints,
                describe_cwd: true,
                ..Detail::default()
            },
            run: file.run().clone(),
            settings: ReportSettings {
                title,
                sources: file.sources(),
                lists_sources: file.lists_sources(),
                has_buffers: bytes > 0,
                has_names: limit != Some(0),
                narrowed_by: selection.flag(true),
                cut_by: selection.flag(false),
            },
            selection,
        }
    }

    /// The sink that writes the page when it is finished.
    pub fn sink<'a>(self, out: &'a mut dyn Write) -> Box<dyn EventSink + 'a> {
        let requests = match (self.settings.sources.calls, self.settings.has_names) {
            (CallCoverage::All, true) => Requests::Named,
            (CallCoverage::All, false) => Requests::Unnamed,
            _ => Requests::None,
        };
        let report = Box::new(HtmlReport::new(&self.run, self.settings, out));
        selected_for(report, &self.run, self.selection, requests)
    }
}
