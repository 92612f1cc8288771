//! `--requests`: pairs the requests on sockets with their replies, and accounts for the time
//! between.

mod arrivals;
mod breakdown;
mod encrypted;
mod finishing;
mod follow;
mod gaps;
mod http2;
mod joins;
mod lookups;
mod open;
mod output_queue;
mod pairing;
pub mod protocols;
mod redaction;
mod runners;
mod seen_ids;
mod sent;
mod state;
mod stored;
mod stream;
#[cfg(test)]
mod tests;

use std::mem;

use anyhow::Result;

use self::{
    gaps::{Gaps, doubt_after_lost_plaintext, notices},
    open::OpenRequests,
    pairing::Pairing,
    stored::StepReader,
};
pub use self::{
    open::PairingStep,
    redaction::{Redactor, Unredacted},
    state::RequestSettings,
    stream::Stream,
};
use crate::sockets::{FdOperation, Sockets, is_poll_name};
use rtrace_model::{
    Event, EventSink, EventType, Fact, Kind, LossCause, Lost, Nanos, Run, failure::warn,
};

/// Whether the syscall with this name must be traced to pair requests.
pub fn needs_call(name: Option<&str>) -> bool {
    // A program that uses io_uring is told that some of its requests may be missing.
    name == Some("io_uring_enter")
        || name
            .and_then(FdOperation::of)
            .is_some_and(FdOperation::can_use_socket)
}

/// Like [`needs_call`], for requests that are shown with their parents. A poll shows that an event
/// loop may have turned to another request.
pub fn needs_call_for_parents(name: Option<&str>) -> bool {
    needs_call(name) || name.is_some_and(is_poll_name)
}

/// Turns syscalls into request events, and passes on those and the losses. The syscalls must come
/// with their file descriptors described, and with their data unless the recording stores steps.
pub struct RequestFinder<S> {
    source: StepSource,
    sockets: Sockets<Stream>,
    open: OpenRequests,
    /// `None` if the output is not about requests, and the recording was not made for them either.
    gaps: Option<Gaps>,
    has_names: bool,
    /// Every other event is passed on too, and no notices are given about missing requests.
    passes_all_events: bool,
    /// The wall clock minus the monotonic clock, as of the latest event.
    to_wall: u64,
    sink: S,
}

/// Where the steps come from that begin and end requests.
enum StepSource {
    Bytes(Box<Pairing>),
    Recording(StepReader),
}

impl<S: EventSink> RequestFinder<S> {
    pub fn new(run: &Run, settings: RequestSettings, sink: S) -> Self {
        Self {
            source: match run.sources.is_some_and(|it| it.request_steps) {
                true => StepSource::Recording(StepReader::default()),
                false => StepSource::Bytes(Box::new(Pairing::new(run))),
            },
            sockets: Sockets::new(settings.has_accounts),
            open: OpenRequests::new(settings),
            gaps: Some(Gaps::default()),
            has_names: settings.has_names,
            passes_all_events: false,
            to_wall: 0,
            sink,
        }
    }

    /// Adds requests to an output that shows every other event as well.
    pub fn beside_all_events(run: &Run, settings: RequestSettings, sink: S) -> Self {
        let has_steps = run.sources.is_some_and(|it| it.request_steps);
        Self {
            gaps: has_steps.then(Gaps::default),
            passes_all_events: true,
            ..Self::new(run, settings, sink)
        }
    }

    fn pass_on(&mut self, now: Nanos, has_ended: bool) -> Result<()> {
        let wall = |time: Nanos| Nanos(time.0.wrapping_add(self.to_wall));
        for finished in self.open.turn(now) {
            if let Some(gaps) = &mut self.gaps {
                gaps.note_shown(&finished.request, self.has_names);
            }
            self.sink.event(&Event {
                began: finished.began,
                ended: finished.ended,
                wall: wall(finished.began),
                task: Some(&finished.task),
                kind: Kind::Request(&finished.request),
                stack: finished.stack.as_ref(),
                runtime_task: None,
            })?;
        }
        let omissions = &self.open.omissions;
        let gaps = self
            .gaps
            .as_mut()
            .map(|it| it.take(omissions, now, has_ended));
        for gap in gaps.into_iter().flatten() {
            self.sink
                .event(&Event::about_the_trace(now, wall(now), Kind::Lost(gap)))?;
        }
        match mem::take(&mut self.open.omissions.unpaired) {
            0 => Ok(()),
            count => {
                let lost = Lost {
                    kind: EventType::Request,
                    count,
                    cause: LossCause::Unpaired,
                };
                self.sink
                    .event(&Event::about_the_trace(now, wall(now), Kind::Lost(lost)))
            }
        }
    }
}

impl<S: EventSink> EventSink for RequestFinder<S> {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        if event.task.is_some() {
            self.to_wall = event.wall.0.wrapping_sub(event.began.0);
        }
        self.open
            .observe(event, &mut self.sockets, |sockets, open| {
                match &mut self.source {
                    StepSource::Bytes(pairing) => pairing.follow(event, sockets, open),
                    StepSource::Recording(reader) => reader.follow(event, open),
                }
            });
        doubt_after_lost_plaintext(event, &mut self.open);
        if let Kind::Fact(Fact::RequestSteps(_) | Fact::Plaintext(_)) = event.kind {
            return Ok(());
        }
        if self.passes_all_events || matches!(event.kind, Kind::Lost(_)) {
            self.sink.event(event)?;
        }
        match self.open.output.is_due(event.ended) {
            true => self.pass_on(event.ended, false),
            false => Ok(()),
        }
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        if self.open.output.is_due(now) {
            self.pass_on(now, false)?;
        }
        self.sink.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        match &mut self.source {
            StepSource::Bytes(pairing) => pairing.finish(now, &mut self.sockets, &mut self.open),
            StepSource::Recording(reader) => reader.finish(&mut self.open),
        }
        self.open.stop_holding();
        let passed = self
            .pass_on(now, false)
            .and_then(|()| self.pass_on(now, true));
        // The output must get the notices before it finishes, but on stderr they follow the answer.
        let mut notices = notices(&self.open.omissions);
        notices.extend(self.gaps.as_ref().and_then(Gaps::notice));
        if let StepSource::Bytes(pairing) = &self.source {
            notices.extend(pairing.tls.notice());
        }
        notices.retain(|notice| !self.passes_all_events && notice.post());
        let finished = self.sink.finish(now, wall);
        notices.into_iter().for_each(warn);
        match passed {
            Err(error) if !error.is::<rtrace_model::StopTrace>() => Err(error),
            _ => finished,
        }
    }
}
