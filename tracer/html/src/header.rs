//! What the page says about the run as a whole: its origin, what it lacks, and what was lost.

use serde_json::{Map, Value, json};

use rtrace_analysis::{
    evidence::{Evidence, Need},
    profile::is_clock,
};
use rtrace_format::loss;
use rtrace_model::{Nanos, NoticeBoard, Run, Sources, failure::printable};

pub struct ReportSettings {
    pub title: String,
    pub sources: Sources,
    /// Whether `sources` is complete, which it is not in the first release's recordings.
    pub lists_sources: bool,
    /// Whether the user asked for the contents of buffers.
    pub has_buffers: bool,
    /// Whether command lines and the names of requests are shown.
    pub has_names: bool,
    /// The flag that has left out some threads or events, if any.
    pub narrowed_by: Option<&'static str>,
    /// The flag that has left out part of a thread's events, after which its time cannot be
    /// accounted for.
    pub cut_by: Option<&'static str>,
}

/// The sources that the page has a view of, under the names by which it asks for them.
const SHOWN_SOURCES: [(&str, Need); 5] = [
    ("samples", Need::Samples),
    ("calls", Need::Calls),
    ("waits", Need::Waits),
    ("faults", Need::Faults),
    ("heap", Need::Heap),
];

pub fn about(run: &Run, settings: &ReportSettings, evidence: &Evidence, end: Nanos) -> Value {
    let lacks = SHOWN_SOURCES.iter().filter_map(|&(name, need)| {
        let words = [
            loss::lacks(&[evidence.lack(need)?]),
            loss::how_to_record(&[need]),
        ];
        Some((name.to_owned(), json!(words)))
    });
    let losses = evidence.losses().iter().map(|&lost| {
        json!({"type": lost.kind.name(), "text": loss::describe(lost), "remedy": loss::remedy(lost.cause)})
    });
    let notices = NoticeBoard::current().all();
    let clocks = run.sampled.iter().filter(|it| is_clock(it));
    json!({
        "title": printable(&settings.title),
        "host": printable(&run.host),
        "kernel": printable(&run.kernel),
        "version": env!("CARGO_PKG_VERSION"),
        "wall_ms": run.wall.0 / 1_000_000,
        "duration": (end - run.began).0,
        "clocks": Vec::from_iter(clocks.map(|it| printable(it))),
        "lacks": Map::from_iter(lacks),
        "losses": Vec::from_iter(losses),
        "notices": Vec::from_iter(notices.iter().map(|it| printable(&it.to_string()))),
        "lacks_stacks": !settings.sources.stacks,
        "has_buffers": settings.has_buffers,
        "narrowed_by": settings.narrowed_by,
        "cut_by": settings.cut_by,
    })
}
