//! The one way from a file to an answer. A reader says what its answer depends on, and is refused,
//! or has the user told, of whatever the file lacks or lost.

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

/// Unless `is_read`, only a lack that is certain already counts.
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

/// The notice about the sources that the answer needs and the file lacks, if there are any.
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

/// Prints what the file lacks or lost of the answer's sources, and returns whether there was any.
fn tell_gaps(required: &Requirements, path: &Path, evidence: &Evidence, is_read: bool) -> bool {
    let lack = lack_notice(required, path, evidence, is_read);
    if let Some(notice) = &lack {
        notice.post();
        warn(notice);
    }
    let path = path.display();
    let losses = evidence.losses().iter();
    let losses = losses.filter(|lost| required.shows_all || affects(lost, &required.needs));
    // The file's reader has told of its own damage, with the place.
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

/// A file that may be able to give an answer.
pub struct CheckedFile {
    file: Replay,
    evidence: Evidence,
    required: Requirements,
    selection: Selection,
    /// At first, all that was recorded.
    pub detail: Detail,
}

pub struct Answer<S> {
    pub sink: S,
    /// The user has been told of something that is missing from it.
    pub has_gaps: bool,
}

impl CheckedFile {
    /// It refuses here if the file's facts are enough for that, before any output is opened.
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

    /// For a sink that chooses what it is about as it reads: `chosen` adds that to the requirements.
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
        // What is being decoded when a pipe runs dry would wait there for more.
        let helpers = if self.file.path().is_file() {
            usable_cpus() - 1
        } else {
            0
        };
        let mut decoder =
            EventDecoder::new(self.file.run(), self.detail, checked).with_helpers(helpers);
        self.file
            .feed_telling(&mut decoder, EventDecoder::cut_off)?;
        let mut checked = decoder.into_sink();
        checked.required.needs.extend(chosen(&checked.sink.sink));
        let has_gaps = tell_gaps(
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

/// Gathers the evidence, and keeps a false answer from being given.
struct CheckedSink<S> {
    path: PathBuf,
    required: Requirements,
    evidence: Evidence,
    /// The sink wanted no more events.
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
        // The output must have the notice before it ends. On stderr it follows the answer.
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
        // Until then, a call may show what else was recorded.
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
