//! The open streams of an HTTP/2 connection, each with one request and its reply.

use std::{collections::BTreeMap, mem};

use super::head::{Head, Outcome};
use crate::requests::protocols::{IoCall, Progress};
use rtrace_model::{Nanos, RequestEnding, RequestLabel};

pub const MOST_OPEN: usize = 16 << 10;
/// A stream that may have ended in a gap counts as lost once it has been silent for this long.
const PATIENCE: Nanos = Nanos(60_000_000_000);
/// The names of RST_STREAM's error codes, from 1.
const RESET_ERRORS: &str = "PROTOCOL_ERROR INTERNAL_ERROR FLOW_CONTROL_ERROR SETTINGS_TIMEOUT \
    STREAM_CLOSED FRAME_SIZE_ERROR REFUSED_STREAM CANCEL COMPRESSION_ERROR CONNECT_ERROR \
    ENHANCE_YOUR_CALM INADEQUATE_SECURITY HTTP_1_1_REQUIRED";

#[derive(Default)]
pub struct Exchanges {
    open: BTreeMap<u32, Exchange>,
    /// The stream of the latest request, or 0 if that is not known.
    pub last: u32,
    /// The server has said that it ignores the streams after this one.
    last_accepted: Option<u32>,
    /// How many times frames may have been missed, and when the latest such syscall ended.
    gaps: (u64, Nanos),
    last_sweep: Nanos,
    /// The bytes that the requests' heads hold on the heap.
    pub heads_weight: usize,
    /// The changes to requests that have not been taken yet, each with its stream.
    pub progress: Vec<(u32, Progress)>,
    pub now: IoCall,
}

#[derive(Default)]
struct Exchange {
    /// `None` if a client has read a reply to a request that was not seen. Syscalls are reported
    /// when they end, so the write of the request may still be in progress in another thread.
    request: Option<Request>,
    outcome: Outcome,
    /// Set only while there is no `request`.
    early_end: Option<(End, IoCall)>,
    /// The number of gaps, and the time, when the stream was last known to be open.
    last_heard: (u64, Nanos),
}

enum Request {
    Headers(Head),
    /// The HTTP/1 request that upgraded the connection, and is answered on stream 1.
    Upgrade(Box<RequestLabel>),
}

#[derive(Clone, Copy)]
pub enum End {
    Answered,
    /// Has the error code, if that was captured.
    Reset(Option<u32>),
    GoAway,
    /// The connection or the trace has ended.
    Outlived(RequestEnding),
    Lost,
}

impl Exchanges {
    pub fn count(&self) -> usize {
        self.open.len()
    }

    pub fn is_open(&self, stream: u32) -> bool {
        (self.open.get(&stream)).is_some_and(|it| it.request.is_some())
    }

    /// Whether a client has read replies to requests that were not seen.
    pub fn has_strays(&self) -> bool {
        (self.open.last_key_value()).is_some_and(|(_, it)| it.request.is_none())
    }

    /// Takes over a request that has begun in HTTP/1.
    pub fn adopt(&mut self, label: RequestLabel) {
        let exchange = Exchange {
            request: Some(Request::Upgrade(label.into())),
            ..Exchange::default()
        };
        self.open.insert(1, exchange);
        self.last = 1;
    }

    pub fn begin(&mut self, stream: u32, head: Head) {
        // A client opens its streams in order, so no request will come for the earlier ones.
        while let Some((&stray, _)) = (self.open.range(..stream).next_back())
            .filter(|(_, exchange)| exchange.request.is_none())
        {
            self.open.remove(&stray);
        }
        self.make_room();
        self.last = stream;
        self.heads_weight += head.weight();
        self.progress.push((stream, Progress::Began));
        let (gaps, latest_gap) = self.gaps;
        let may_be_answered = self.now.is_write && latest_gap > self.now.began;
        let exchange = self.open.entry(stream).or_default();
        exchange.request = Some(Request::Headers(head));
        exchange.last_heard = (gaps - u64::from(may_be_answered), self.now.ended);
        if let Some((end, at)) = exchange.early_end {
            self.finish(stream, end, at);
        } else if self.last_accepted.is_some_and(|last| stream > last) {
            self.finish(stream, End::GoAway, self.now);
        }
    }

    /// The client has sent what looks like a gRPC message.
    pub fn note_grpc_message(&mut self, stream: u32) {
        if let Some(exchange) = self.open.get_mut(&stream) {
            exchange.outcome.has_grpc_message = true;
        }
    }

    /// Processes a part of a reply, which is a block of headers or else data.
    pub fn reply(&mut self, stream: u32, head: Option<&Head>, is_last: bool) {
        let heard = (self.gaps.0, self.now.ended);
        let Some(exchange) = self.exchange(stream) else {
            return;
        };
        exchange.last_heard = heard;
        if let Some(head) = head {
            exchange.outcome.add(head, is_last);
        }
        if is_last {
            self.end(stream, End::Answered);
        }
    }

    pub fn end(&mut self, stream: u32, end: End) {
        let now = self.now;
        match self.exchange(stream) {
            Some(early) if early.request.is_none() => _ = early.early_end.get_or_insert((end, now)),
            Some(_) => self.finish(stream, end, now),
            None => {}
        }
    }

    /// Ends the streams after `last`, which the server will not answer.
    pub fn go_away(&mut self, last: u32) {
        self.last_accepted = Some(last);
        while let Some((&stream, _)) = self.open.range(last.saturating_add(1)..).next() {
            self.finish(stream, End::GoAway, self.now);
        }
    }

    pub fn end_all(&mut self, end: End) {
        while let Some((&stream, _)) = self.open.first_key_value() {
            self.finish(stream, end, self.now);
        }
        (self.last, self.last_accepted) = (0, None);
    }

    /// Frames may have been missed, and any stream may have ended in them.
    pub fn note_gap(&mut self) {
        self.gaps = (self.gaps.0 + 1, self.now.ended);
    }

    fn exchange(&mut self, stream: u32) -> Option<&mut Exchange> {
        // A stream with an even id is pushed by the server, and has no request.
        let may_be_early = !self.now.is_write && stream > self.last && stream % 2 == 1;
        if may_be_early && !self.open.contains_key(&stream) {
            self.make_room();
            return Some(self.open.entry(stream).or_default());
        }
        self.open.get_mut(&stream)
    }

    fn make_room(&mut self) {
        let now = self.now.ended;
        if now - self.last_sweep >= PATIENCE {
            self.last_sweep = now;
            let is_lost =
                |(gaps, heard): (u64, Nanos)| gaps != self.gaps.0 && now - heard >= PATIENCE;
            let lost = self.open.iter().filter(|(_, it)| is_lost(it.last_heard));
            for stream in Vec::from_iter(lost.map(|(stream, _)| *stream)) {
                self.finish(stream, End::Lost, self.now);
            }
        }
        if self.open.len() >= MOST_OPEN
            && let Some((&oldest, _)) = self.open.first_key_value()
        {
            self.finish(oldest, End::Lost, self.now);
        }
    }

    fn finish(&mut self, stream: u32, end: End, at: IoCall) {
        let Some(mut exchange) = self.open.remove(&stream) else {
            return;
        };
        let mut label = match mem::take(&mut exchange.request) {
            Some(Request::Headers(head)) => {
                self.heads_weight -= head.weight();
                head.label(&exchange.outcome)
            }
            Some(Request::Upgrade(first)) => RequestLabel {
                name: first.name,
                real_path: first.real_path,
                ..exchange.outcome.label(false, false)
            },
            None => return,
        };
        let (ending, error) = match end {
            End::Answered => (RequestEnding::Answered, None),
            End::GoAway => (RequestEnding::Closed, Some("GOAWAY")),
            End::Reset(code) if exchange.last_heard.0 == self.gaps.0 => {
                let index = code.and_then(|code| (code as usize).checked_sub(1));
                let name = index.and_then(|index| RESET_ERRORS.split(' ').nth(index));
                (RequestEnding::Closed, name)
            }
            End::Outlived(ending) if exchange.last_heard.0 == self.gaps.0 => (ending, None),
            End::Reset(_) | End::Outlived(_) | End::Lost => {
                return self.progress.push((stream, Progress::Unpaired));
            }
        };
        label.error = label.error.or(error.map(Into::into));
        (self.progress).push((stream, Progress::Ended(label, ending, Some(at))));
    }
}
