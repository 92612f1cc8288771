//! A request on a socket, paired with its reply.

use super::syscall::CallOutcome;
use crate::{Nanos, RequestName, Tid, TimeAccount};

/// The record kind that stores where requests begin and end. No eBPF program sends this kind.
pub const STEPS_KIND: u16 = 258;

#[derive(Clone, Debug)]
pub struct PairedRequest {
    /// Unique within the run.
    pub id: u64,
    /// The served request for which this one was sent, if that is certain.
    pub parent: Option<u64>,
    pub role: RequestRole,
    pub label: RequestLabel,
    pub ending: RequestEnding,
    /// The socket, as the bytes of an [`OpenFile`](crate::OpenFile).
    pub socket: std::sync::Arc<[u8]>,
    /// How long a served request lay in the kernel before it was read. The event's time includes it.
    pub queued: Option<Nanos>,
    /// Where the request's time went, if that is known.
    pub account: Option<TimeAccount>,
    /// The CPU time of the request's own work, if that was followed.
    pub cpu: Option<Nanos>,
    /// The small requests that were sent for this one, where there were many alike.
    pub folded: Vec<FoldedRequests>,
    /// The parent's `folded` counts this request, so a timeline gives it no line of its own.
    pub is_folded: bool,
    /// The thread had other requests open meanwhile.
    pub is_overlapped: bool,
    /// The thread that moved the end of the reply, if that is not the one that began the request.
    pub finished_by: Option<Tid>,
}

/// Requests that one parent sent to one service.
#[derive(Clone, Debug)]
pub struct FoldedRequests {
    pub protocol: Protocol,
    /// `None` if their names are unknown, or differ.
    pub name: Option<RequestName>,
    /// The socket of one of them.
    pub socket: std::sync::Arc<[u8]>,
    pub count: u64,
    /// The sum of their latencies.
    pub took: Nanos,
}

/// What parsing found in a request and its reply.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct RequestLabel {
    pub protocol: Protocol,
    /// The request's name, taken from its bytes without the parts that may be secret.
    pub name: Option<RequestName>,
    /// The name with the real HTTP path, if that differs from the route. Before the request becomes
    /// an event, this replaces `name` under `-v`, and is dropped otherwise.
    pub real_path: Option<RequestName>,
    /// The HTTP status.
    pub status: Option<u16>,
    /// The protocol's code for an error, such as an SQLSTATE. Only letters, digits and `_`.
    pub error: Option<Box<str>>,
    /// The reply's end was not parsed, and is assumed to be where the next request begins.
    pub is_by_turns: bool,
    /// The request was read inside TLS.
    pub is_tls: bool,
}

#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Protocol {
    Http,
    Http2,
    Grpc,
    Redis,
    Postgres,
    Mysql,
    Dns,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum RequestRole {
    Server,
    Client,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum RequestEnding {
    Answered,
    /// The connection ended before the reply did.
    Closed,
    /// The trace ended before the reply did.
    Unfinished,
}

impl PairedRequest {
    pub fn outcome(&self) -> CallOutcome {
        match self.ending {
            RequestEnding::Unfinished => CallOutcome::Detached,
            RequestEnding::Answered if !self.label.is_error() => CallOutcome::Succeeded,
            RequestEnding::Answered | RequestEnding::Closed => CallOutcome::Failed,
        }
    }
}

impl RequestLabel {
    pub fn is_error(&self) -> bool {
        self.error.is_some() || self.status.is_some_and(|status| status >= 500)
    }
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Http2 => "http2",
            Self::Grpc => "grpc",
            Self::Mysql => "mysql",
            Self::Redis => "redis",
            Self::Postgres => "postgres",
            Self::Dns => "dns",
            Self::Unknown => "unknown",
        }
    }
}

impl RequestRole {
    pub fn name(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Client => "client",
        }
    }
}

impl RequestEnding {
    pub fn name(self) -> &'static str {
        match self {
            Self::Answered => "answered",
            Self::Closed => "closed",
            Self::Unfinished => "unfinished",
        }
    }
}
