//! Finds the flags that a report's output would not show, so that none is ignored in silence.
//!
//! A flag is fine if what it asks for is true anyway, as `-T` is where durations are always shown,
//! or `-qq` where exits never are.

use crate::{
    needs::CallUse,
    report::Report,
    view::{Color, FormatName, View},
};
use rtrace_format::value::{escape::Hex, file::OmittedDetails};
use rtrace_model::{Descriptors, Detail, failure::Failure};

impl Report {
    /// A failure for each flag in `view` that would change nothing. `view.detail` must still be
    /// what the user asked for.
    pub(crate) fn idle_flags(&self, view: &View) -> Vec<Failure> {
        let (look, detail, calls) = (&view.look, &view.detail, (self.needs)(view).calls);
        let prints_calls = matches!(calls, CallUse::Printed);
        let reads_sockets = matches!(calls, CallUse::SocketData(_));
        let has_lines = prints_calls || reads_sockets && !view.has_only_summary();
        let has_times = has_lines || view.summary.is_some_and(|it| it.interval.is_some());
        let names_files = has_lines || matches!(calls, CallUse::Waits | CallUse::Files(_));
        let asks_for_data = ![0, Detail::default().string_limit].contains(&detail.string_limit);
        let (is_json, is_hex) = (
            view.format == FormatName::Json,
            look.style.hex != Hex::default(),
        );
        let in_report = [
            (look.clock.is_some() && !has_times && !is_json, "-t"),
            (look.relative.is_some() && !has_lines, "-r"),
            (
                view.is_unfolded && !has_lines && !matches!(calls, CallUse::Files(_)),
                "--no-fold",
            ),
            (look.numbers && !prints_calls, "-n"),
            (look.sites && !prints_calls, "-i"),
            (is_hex && !prints_calls, "-x"),
            (look.result_column.is_some() && !prints_calls, "--columns"),
            (
                look.style.descriptors != Descriptors::Off && !names_files,
                "-y",
            ),
            (asks_for_data && !prints_calls && !reads_sockets, "-s"),
            (detail.verbose && matches!(calls, CallUse::Counted), "-v"),
            (!detail.dump_reads.is_empty() && !prints_calls, "-e read"),
            (!detail.dump_writes.is_empty() && !prints_calls, "-e write"),
        ];
        let omits_some = look.style.descriptors == Descriptors::Endpoints
            && look.style.omitted != OmittedDetails::default();
        let in_format = [
            (is_json && look.relative.is_some(), "-r"),
            (is_json && look.numbers, "-n"),
            (is_json && is_hex, "-x"),
            (is_json && view.color == Color::Always, "--color"),
            (
                is_json && omits_some && (look.style.omitted.path || look.style.omitted.socket),
                "this set of --decode-fds",
            ),
            (
                view.format != FormatName::Strace && look.result_column.is_some(),
                "--columns",
            ),
        ];
        let name = if view.has_only_summary() {
            "-c"
        } else {
            self.name
        };
        let format = if is_json { "--json" } else { "the timeline" };
        let in_report = in_report.into_iter().filter(|it| it.0).map(|(_, flag)| {
            let remedy = match view.has_only_summary() && !reads_sockets {
                true => "-C, which prints the trace too".to_owned(),
                false => format!("{name} without {flag}"),
            };
            Failure::usage(format!("{flag} has no effect with {name}")).remedy(remedy)
        });
        let in_format = in_format.into_iter().filter(|it| it.0).map(|(_, flag)| {
            Failure::usage(format!("{flag} has no effect with {format}"))
                .remedy("leaving it out, or another --format")
        });
        in_report.chain(in_format).collect()
    }
}
