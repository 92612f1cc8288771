//! What the flags come to.

use rtrace_analysis::{
    filter::Filter, flight::FlightSettings, rate_limit::RateLimit, summary::SummarySettings,
};
use rtrace_format::{columns::LineOptions, json::Labels};
use rtrace_model::Detail;
use rtrace_writer::{destination::OutputName, rotation::Rotation};

#[derive(Debug)]
pub struct View {
    pub filter: Filter,
    /// What is captured and decoded. `look` says how much of the descriptors is shown.
    pub detail: Detail,
    pub look: LineOptions,
    pub always_show_ids: bool,
    pub format: FormatName,
    pub place: OutputName,
    /// A file for each thread.
    pub split: bool,
    pub rotation: Option<Rotation>,
    pub labels: Labels,
    pub rate_limit: Option<RateLimit>,
    pub color: Color,
    pub summary: Option<SummarySettings>,
    /// Only the account of each thread's time.
    pub why: bool,
    /// Only the tree of processes.
    pub tree: bool,
    /// Only requests.
    pub requests: bool,
    /// `-v` with `--requests`: HTTP's real paths, in place of routes.
    pub shows_real_paths: bool,
    /// `-s 0`: an analysis shows no name or command line.
    pub hides_data: bool,
    pub flight: Option<FlightSettings>,
    /// No notice of attaching.
    pub quiet: bool,
    /// What to tell the user before the trace.
    pub hint: Option<String>,
}

impl View {
    /// Whether it shows where time went, for which waits must be traced.
    pub fn has_accounts(&self) -> bool {
        self.why || self.requests && self.summary.is_none_or(|summary| !summary.only)
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, PartialEq)]
pub enum FormatName {
    Timeline,
    Strace,
    Json,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, PartialEq)]
pub enum Color {
    Auto,
    Always,
    Never,
}
