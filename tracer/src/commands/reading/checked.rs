//! Replays a file while checking that it has the events that a report depends on.
//!
//! Each subcommand states its `Requirements`. If the file lacks an essential kind of event, the
//! subcommand fails. If it lacks another kind, or events were lost, the user gets a notice.

use std::path::{Path, PathBuf};

use anyhow::Result;

use rtrace_analysis::{
    evidence::{Evidence, Need, Requirements, affects},
    selection::{Selected, Selection},
};
use rtrace_decode::EventDecoder;
use rtrace_files::replay::Replay;
use rtrace_format::loss;
use rtrace_kernel::threads::usable_cpus;
use rtrace_model::{
    CallRenderer, Descriptors, Detail, Event, EventSink, Lost, Nanos, Notice, RenderedCall,
    failure::{Failure, warn},
};

/// Fails if the file lacks something essential. Until the whole file has been read (`is_read`),
/// only what is already certain to be missing counts.
fn check(
    required: &Requirements,
    path: &Path,
    evidence: &Evidence,
    is_read: bool,
) -> Result<(), Failure> {
    let essential = required.essential.iter().copied();
    let certain = essential.filter(|need| is_read || evidence.is_sure_of(*need));
    let lacks: Vec<_> = certain.filter_map(|need| evidence.lack(need)).collect();
    if lacks.is_empty() {
        return Ok(());
    }
    let (name, path, lacks) = (required.name, path.display(), loss::lacks(&lacks));
    let failure = Failure::new(format!(
        "{name} cannot be answered from {path}, which has {lacks}"
    ));
    Err(failure.remedy(loss::how_to_record(&required.needs)))
}

/// A notice that names the kinds of event that the report needs and the file lacks, if any.
fn lack_notice(
    required: &Requirements,
    path: &Path,
    evidence: &Evidence,
    is_read: bool,
) -> Option<Notice> {
    let needs = required.needs.iter().copied();
    let certain = needs.filter(|need| is_read || evidence.is_sure_of(*need));
    let unmet = certain.filter_map(|need| Some((need, evidence.lack(need)?)));
    let (unmet, lacks): (Vec<_>, Vec<_>) = unmet.unzip();
    let message = format!("{} has {}", path.display(), loss::lacks(&lacks));
    (!unmet.is_empty())
        .then(|| Notice::new("not_recorded", message).remedy(loss::how_to_record(&unmet)))
}

/// Warns of the needed events that were not recorded or were lost. Returns whether there were any.
fn warn_of_gaps(required: &Requirements, path: &Path, evidence: &Evidence, is_read: bool) -> bool {
    let lack = lack_notice(required, path, evidence, is_read);
    if let Some(notice) = &lack {
        notice.post();
        warn(notice);
    }
    let path = path.display();
    let losses = evidence.losses().iter();
    let losses = losses.filter(|lost| required.shows_all || affects(lost, &required.needs));
    // The file's reader has already reported a truncated or damaged file, with the position.
    for &lost in losses.clone().filter(|lost| **lost != Lost::CUT_OFF) {
        let remedy = loss::remedy(lost.cause).map(|it| format!("; try: {it}"));
        warn(format_args!(
            "{path} {}{}",
            loss::describe(lost),
            remedy.unwrap_or_default()
        ));
    }
    lack.is_some() || losses.count() > 0
}

/// Says that the user has asked for more bytes of each buffer than the file has kept.
pub fn warn_of_short_buffers(kept: usize, wanted: usize) {
    let message = format!("only {kept} bytes of each buffer were recorded");
    Notice::new("detail_not_recorded", message)
        .remedy(format!("record -s {wanted}"))
        .raise();
}

/// A file whose header does not rule out the report. Its events are checked as they are replayed.
pub struct CheckedFile {
    file: Replay,
    evidence: Evidence,
    required: Requirements,
    selection: Selection,
    /// How much of each syscall to decode. It starts as everything that was recorded.
    pub detail: Detail,
}

pub struct Answer<S> {
    pub sink: S,
    /// Whether the user was warned that events are missing from the result.
    pub has_gaps: bool,
}

impl CheckedFile {
    /// Fails if the file's header already shows that something essential is missing, so that no
    /// output file is created.
    pub fn new(file: Replay, selection: Selection, required: Requirements) -> Result<Self> {
        let evidence = Evidence::new(file.sources(), file.lists_sources());
        check(&required, file.path(), &evidence, false)?;
        let captured = file.captured().unwrap_or_default();
        let detail = Detail {
            string_limit: captured.string_limit,
            array_limit: captured.array_limit,
            verbose: captured.verbose,
            descriptors: Descriptors::Endpoints,
            ..Detail::default()
        };
        Ok(Self {
            file,
            evidence,
            required,
            selection,
            detail,
        })
    }

    pub fn answer<S: EventSink>(self, sink: S) -> Result<Answer<S>> {
        self.answer_and_add(sink, |_| None)
    }

    /// Replays the file into a sink that picks its subject while reading. Afterwards, `chosen`
    /// returns the need of that subject, which is added to the requirements.
    pub fn answer_and_add<S: EventSink>(
        self,
        sink: S,
        chosen: impl FnOnce(&S) -> Option<Need>,
    ) -> Result<Answer<S>> {
        let checked = CheckedSink {
            path: self.file.path().into(),
            required: self.required,
            evidence: self.evidence,
            has_stopped: false,
            sink: Selected::new(self.selection, sink),
        };
        // Decode a pipe on one thread: a batch on another thread would be held back whenever the
        // pipe has no more input.
        let workers = if self.file.path().is_file() {
            usable_cpus() - 1
        } else {
            0
        };
        let mut decoder =
            EventDecoder::new(self.file.run(), self.detail, checked).with_workers(workers);
        self.file
            .feed_telling(&mut decoder, EventDecoder::cut_off)?;
        let mut checked = decoder.into_sink();
        checked.required.needs.extend(chosen(&checked.sink.sink));
        let has_gaps = warn_of_gaps(
            &checked.required,
            &checked.path,
            &checked.evidence,
            !checked.has_stopped,
        );
        Ok(Answer {
            sink: checked.sink.sink,
            has_gaps,
        })
    }
}

/// Notes which kinds of event the file has, and fails before `sink` can give a misleading result.
struct CheckedSink<S> {
    path: PathBuf,
    required: Requirements,
    evidence: Evidence,
    /// The inner sink stopped the replay, so the rest of the file was not seen.
    has_stopped: bool,
    sink: S,
}

impl<S: EventSink> EventSink for CheckedSink<S> {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.evidence.observe(event);
        if !self.required.essential.is_empty() {
            check(&self.required, &self.path, &self.evidence, false)?;
        }
        self.sink
            .event(event)
            .inspect_err(|_| self.has_stopped = true)
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.sink
            .pause(now)
            .inspect_err(|_| self.has_stopped = true)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        check(
            &self.required,
            &self.path,
            &self.evidence,
            !self.has_stopped,
        )?;
        // Post the notice before the sink finishes, so that it is part of the output.
        // `warn_of_gaps` prints it on stderr afterwards.
        if let Some(notice) = lack_notice(
            &self.required,
            &self.path,
            &self.evidence,
            !self.has_stopped,
        ) {
            notice.post();
        }
        self.sink.finish(now, wall)
    }

    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        // Until it is known whether waits were recorded, `evidence` must see every syscall.
        self.sink
            .call_renderer()
            .filter(|_| self.evidence.is_sure_of(Need::Waits))
    }

    #[inline]
    fn rendered_call(&mut self, call: &RenderedCall<'_>) -> Result<()> {
        self.sink
            .rendered_call(call)
            .inspect_err(|_| self.has_stopped = true)
    }
}
