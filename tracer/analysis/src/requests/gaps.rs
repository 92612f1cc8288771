//! Turns the requests that are missing from the output into losses and notices.

use super::open::{Omissions, OpenRequests};
use rtrace_model::{
    Event, EventType, Kind, LossCause, Lost, Nanos, Notice, PairedRequest, Protocol, RequestEnding,
};

/// A busy server can have gaps all the time, so each cause gets at most one line in this long.
const INTERVAL: Nanos = Nanos(1_000_000_000);
const CAUSES: [LossCause; 3] = [LossCause::Uncopied, LossCause::Unparsed, LossCause::Uring];

/// Remembers which losses of unknown size have been reported.
#[derive(Default)]
pub struct Gaps {
    /// For each of [`CAUSES`], how many gaps there had been at its latest line, and that line's time.
    reported: [(u64, Nanos); 3],
    /// How many HTTP/2 requests were shown without their name or their status.
    incomplete: u64,
}

impl Gaps {
    /// The gaps that are new. Unless the trace has ended, a cause that was reported just now waits.
    pub fn take(&mut self, omissions: &Omissions, now: Nanos, has_ended: bool) -> Vec<Lost> {
        let passed_over = &omissions.passed_over;
        let counts = [
            passed_over.unseen,
            passed_over.unpairable.saturating_add(passed_over.undecided),
            omissions.has_uring.into(),
        ];
        let mut gaps = Vec::new();
        for ((cause, count), reported) in CAUSES.into_iter().zip(counts).zip(&mut self.reported) {
            let (earlier, time) = *reported;
            if count > earlier && (earlier == 0 || has_ended || now - time >= INTERVAL) {
                *reported = (count, now);
                gaps.push(Lost::gap(EventType::Request, cause));
            }
        }
        gaps
    }

    /// Notes a request that is shown. Unless `has_names`, it has no name on purpose.
    pub fn note_shown(&mut self, request: &PairedRequest, has_names: bool) {
        let label = &request.label;
        let has_result = label.status.is_some() || label.error.is_some();
        let is_incomplete = has_names && label.name.is_none()
            || request.ending == RequestEnding::Answered && !has_result;
        let is_http2 = matches!(label.protocol, Protocol::Http2 | Protocol::Grpc);
        self.incomplete += u64::from(is_http2 && is_incomplete);
    }

    /// The notice about requests that are shown, but not in full.
    pub fn notice(&self) -> Option<Notice> {
        let message = format!(
            "the name or the status is unknown for {} HTTP/2 request{}, so errors may be missing: \
            the headers were sent before the trace, or not captured",
            self.incomplete,
            if self.incomplete == 1 { "" } else { "s" }
        );
        let notice = Notice::new("http2_headers_unknown", message);
        (self.incomplete != 0)
            .then(|| notice.remedy("starting the trace before the client connects"))
    }
}

/// Whether the event reports lost calls of a TLS library. Any connection may then have missed some
/// bytes.
pub fn is_loss_of_plaintext(event: &Event<'_>) -> bool {
    matches!(event.kind, Kind::Lost(lost) if lost.kind == EventType::Plaintext)
}

/// If the event reports lost plaintext, counts as lost the requests that have just ended, since they
/// may be paired wrongly.
#[inline]
pub fn doubt_after_lost_plaintext(event: &Event<'_>, open: &mut OpenRequests) {
    if is_loss_of_plaintext(event) {
        open.omissions.unpaired += open.output.discard_recent(event.ended);
    }
}

/// The notices about requests that are not shown.
pub fn notices(omissions: &Omissions) -> Vec<Notice> {
    let connections = |count| format!("{count} connection{}", if count == 1 { "" } else { "s" });
    let (passed_over, mut notices) = (&omissions.passed_over, Vec::new());
    if passed_over.unpairable != 0 {
        let message = format!(
            "requests are missing for {} with encrypted HTTP/2, a WebSocket, a subscription or the like",
            connections(passed_over.unpairable)
        );
        notices.push(Notice::new("protocol_not_paired", message));
    }
    if passed_over.undecided != 0 {
        let message = format!(
            "requests are missing for {} open from before the trace: which end serves is not known",
            connections(passed_over.undecided)
        );
        notices.push(Notice::new("server_end_unknown", message));
    }
    if passed_over.unseen != 0 {
        let message = format!(
            "{} times, bytes that were not captured may have hidden requests",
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
