//! The flags that choose which events to show, and how. A live trace and `script` share them.

mod detail;
mod filter;
mod flight;
mod output;
mod summary;
mod unattended;

use anyhow::Result;

use self::{
    detail::DetailFlags, filter::FilterFlags, flight::FlightFlags, output::OutputFlags,
    summary::SummaryFlags, unattended::UnattendedFlags,
};
use super::unsupported_strace;
use rtrace_model::{Descriptors, Detail, failure::Failure};
use rtrace_reports::{FormatName, Report, ReportChoice, View};

#[derive(clap::Args, Debug)]
pub struct ViewFlags {
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    detail: DetailFlags,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    summary: SummaryFlags,
    #[command(flatten, next_help_heading = "Summaries and reports")]
    report: ReportChoice,
    #[command(flatten)]
    flight: FlightFlags,
    #[command(flatten)]
    unattended: UnattendedFlags,
}

impl ViewFlags {
    pub fn follows_forks(&self) -> bool {
        self.output.follow_forks > 0
    }

    /// Whether there is one `-f`. A second one asks for a file for each thread.
    pub fn asks_only_to_follow(&self) -> bool {
        self.output.follow_forks == 1
    }

    /// Removes every `-e NAME=VALUE` with this name, and returns the values. The caller uses it for
    /// qualifiers that affect the capture rather than the view, such as `inject`.
    pub fn take_qualified(&mut self, name: &str) -> Vec<String> {
        let value = |expression: &str| {
            let (found, value) = expression.split_once('=')?;
            found
                .trim()
                .eq_ignore_ascii_case(name)
                .then(|| value.to_owned())
        };
        let taken = self
            .filter
            .expressions
            .extract_if(.., |it| value(it).is_some());
        taken.filter_map(|it| value(&it)).collect()
    }

    pub fn settle(mut self, default_format: FormatName) -> Result<(&'static Report, View)> {
        for expression in std::mem::take(&mut self.filter.expressions) {
            self.qualify(&expression)?;
        }
        let names_signals = self.filter.signal.is_some();
        let (filter, hint) = self.filter.settle()?;
        let mut view = View {
            detail: Detail {
                only_descriptors: filter.descriptors.clone(),
                ..Detail::default()
            },
            filter,
            format: default_format,
            summary: self.summary.settle()?,
            flight: self.flight.settle()?,
            hint,
            names_signals,
            ..View::default()
        };
        self.detail.settle(&mut view)?;
        // Whether a wait is idle depends on what its descriptors are.
        if view
            .flight
            .as_ref()
            .is_some_and(|it| it.ignores_idle_waits(&view.filter))
        {
            view.detail.descriptors = Descriptors::Endpoints;
        }
        self.output.settle(&mut view)?;
        self.unattended.settle(&mut view)?;
        view.detail.strace_lines = view.format == FormatName::Strace;
        if !view.filter.paths.is_empty() {
            view.detail.descriptors = view.detail.descriptors.max(Descriptors::Paths);
            view.detail.describe_cwd = true;
        }
        view.hides_data = view.detail.string_limit == 0;
        view.is_verbose = view.detail.verbose;
        let report = self.report.settle(&mut view)?;
        view.refuse_idle_flags(default_format == FormatName::Strace)?;
        Ok((report, view))
    }

    /// Applies `-e NAME=VALUE`, which is another way to write `--NAME=VALUE`. As in strace, the
    /// last value wins.
    fn qualify(&mut self, expression: &str) -> Result<(), Failure> {
        let qualified = expression
            .split_once('=')
            .filter(|(name, _)| !name.contains('/'));
        let (name, value) = qualified.unwrap_or(("trace", expression));
        let name = name.trim().to_ascii_lowercase();
        let setting = match (name.as_str(), value) {
            ("trace" | "t", _) => return self.filter.add_traced(value),
            ("signal" | "signals" | "s", _) => &mut self.filter.signal,
            ("status", _) => &mut self.filter.status,
            ("trace-fds" | "trace-fd" | "fds" | "fd", _) => &mut self.filter.trace_fds,
            ("read" | "reads" | "r", _) => &mut self.detail.read,
            ("write" | "writes" | "w", _) => &mut self.detail.write,
            ("quiet" | "silent" | "silence" | "q", _) => &mut self.detail.quiet,
            ("decode-fds" | "decode-fd", _) => &mut self.detail.decode_fds,
            ("abbrev" | "a", "all" | "none") => {
                self.detail.verbose = value == "none";
                return Ok(());
            }
            ("verbose" | "v", "all") => return Ok(()),
            _ => {
                let known = ["trace", "signal", "status", "trace-fds", "read", "write"];
                let unknown = || {
                    Failure::usage(format!("unknown qualifier {name}= for -e"))
                        .remedy(known.join(", "))
                        .suggest(&name, known)
                };
                return Err(
                    unsupported_strace::refuse(&format!("-e {name}")).unwrap_or_else(unknown)
                );
            }
        };
        *setting = Some(value.to_owned());
        Ok(())
    }
}
