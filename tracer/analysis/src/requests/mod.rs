//! `--requests`: pairs the requests on sockets with their replies, and accounts for the time
//! between.

mod open;
mod output_queue;
mod pairing;
pub mod protocols;
mod redaction;
mod runners;
mod seen_ids;
mod stored;
mod stream;
#[cfg(test)]
mod tests;

use std::mem;

use anyhow::Result;

pub use self::{
    open::RequestSettings,
    redaction::{Redactor, Unredacted},
};
use self::{
    open::{Omissions, OpenRequests},
    pairing::Pairing,
    stored::StepReader,
    stream::Stream,
};
use crate::sockets::{FdOperation, Sockets};
use rtrace_model::{
    Event, EventSink, EventType, Fact, Kind, LossCause, Lost, Nanos, Notice, Run, failure::warn,
};

/// Whether the syscall with this name must be traced to pair requests.
pub fn needs_call(name: Option<&str>) -> bool {
    // A program that uses io_uring gets a notice that some of its requests may be missing.
    name == Some("io_uring_enter")
        || name
            .and_then(FdOperation::of)
            .is_some_and(FdOperation::can_use_socket)
}

/// Turns syscalls into request events, and passes on those and the losses. The syscalls must come
/// with their file descriptors described, and with their data unless the recording stores steps.
pub struct RequestFinder<S> {
    source: StepSource,
    sockets: Sockets<Stream>,
    open: OpenRequests,
    /// Every other event is passed on too, and no notices are given about missing requests.
    passes_all_events: bool,
    /// The wall clock minus the monotonic clock, as of the latest event.
    to_wall: u64,
    sink: S,
}

/// Where the steps come from that begin and end requests.
enum StepSource {
    Bytes(Pairing),
    Recording(StepReader),
}

impl<S: EventSink> RequestFinder<S> {
    pub fn new(run: &Run, settings: RequestSettings, sink: S) -> Self {
        Self {
            source: match run.sources.is_some_and(|it| it.request_steps) {
                true => StepSource::Recording(StepReader::default()),
                false => StepSource::Bytes(Pairing::default()),
            },
            sockets: Sockets::new(settings.has_accounts),
            open: OpenRequests::new(settings),
            passes_all_events: false,
            to_wall: 0,
            sink,
        }
    }

    /// Adds requests to an output that shows every other event as well.
    pub fn beside_all_events(run: &Run, settings: RequestSettings, sink: S) -> Self {
        Self {
            passes_all_events: true,
            ..Self::new(run, settings, sink)
        }
    }

    fn pass_on(&mut self, now: Nanos) -> Result<()> {
        let wall = |time: Nanos| Nanos(time.0.wrapping_add(self.to_wall));
        for finished in self.open.output.turn(now) {
            self.sink.event(&Event {
                began: finished.began,
                ended: finished.ended,
                wall: wall(finished.began),
                task: Some(&finished.task),
                kind: Kind::Request(&finished.request),
                stack: finished.stack.as_ref(),
            })?;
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

/// The notices about requests that are not shown.
fn notices(omissions: &Omissions) -> Vec<Notice> {
    let connections = |count| format!("{count} connection{}", if count == 1 { "" } else { "s" });
    let (passed_over, mut notices) = (&omissions.passed_over, Vec::new());
    if passed_over.unpairable != 0 {
        let message = format!(
            "no requests are shown for {} with HTTP/2, a WebSocket, a subscription or the like",
            connections(passed_over.unpairable)
        );
        notices.push(Notice::new("protocol_not_paired", message));
    }
    if passed_over.undecided != 0 {
        let message = format!(
            "no requests are shown for {} open from before the trace: which end serves is not known",
            connections(passed_over.undecided)
        );
        notices.push(Notice::new("server_end_unknown", message));
    }
    if passed_over.unseen != 0 {
        let message = format!(
            "{} times the end of a request was not captured, so any that was pipelined after it \
             is missing",
            passed_over.unseen
        );
        let notice = Notice::new("request_end_not_captured", message);
        notices.push(notice.remedy("a larger -s, or record --requests"));
    }
    if omissions.has_uring {
        let message = "the program uses io_uring, and requests that go through that are not shown";
        notices.push(Notice::new("uring_requests_hidden", message));
    }
    notices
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
        if let Kind::Fact(Fact::RequestSteps(_)) = event.kind {
            return Ok(());
        }
        if self.passes_all_events || matches!(event.kind, Kind::Lost(_)) {
            self.sink.event(event)?;
        }
        match self.open.output.is_due(event.ended) {
            true => self.pass_on(event.ended),
            false => Ok(()),
        }
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        if self.open.output.is_due(now) {
            self.pass_on(now)?;
        }
        self.sink.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        match &mut self.source {
            StepSource::Bytes(pairing) => pairing.finish(now, &mut self.sockets, &mut self.open),
            StepSource::Recording(reader) => reader.finish(&mut self.open),
        }
        let passed = self.pass_on(now).and_then(|()| self.pass_on(now));
        // The output must get the notices before it finishes, but on stderr they follow the answer.
        let mut notices = notices(&self.open.omissions);
        notices.retain(|notice| !self.passes_all_events && notice.post());
        let finished = self.sink.finish(now, wall);
        notices.into_iter().for_each(warn);
        match passed {
            Err(error) if !error.is::<rtrace_model::StopTrace>() => Err(error),
            _ => finished,
        }
    }
}
