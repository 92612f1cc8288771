//! A request on a socket, paired with its reply.

use super::syscall::CallOutcome;
use crate::{Tid, TimeAccount};

/// The kind of the records that say where requests begin and end. No program sends it.
pub const STEPS_KIND: u16 = 258;

#[derive(Clone, Debug)]
pub struct PairedRequest {
    /// Unique within the run.
    pub id: u64,
    /// The one request that its thread was serving as it made this one.
    pub parent: Option<u64>,

    pub role: RequestRole,
    pub label: RequestLabel,
    pub ending: RequestEnding,
    /// The bytes of an [`OpenFile`](crate::OpenFile).
    pub socket: std::sync::Arc<[u8]>,
    /// All that its thread did meanwhile, if that is known.
    pub account: Option<TimeAccount>,
    /// Its thread had other requests in hand, and the account has their time too.
    pub is_overlapped: bool,
    /// The thread that handled the end of the reply, if that is another.
    pub finished_by: Option<Tid>,
}

/// What the bytes of a request and of its reply say.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct RequestLabel {
    pub protocol: Protocol,
    /// From the traced program, less whatever may be secret.
    pub name: Option<RequestName>,
    /// The name with HTTP's real path, if that differs from its route. By the time that a request is
    /// an event, this is dropped, or under `-v` has become its `name`.
    pub real_path: Option<RequestName>,
    /// HTTP's.
    pub status: Option<u16>,
    /// The first word of a Redis error, or an SQLSTATE. Only letters and digits.
    pub error: Option<Box<str>>,
    /// The reply is taken to end where the next request begins.
    pub is_by_turns: bool,
}

#[derive(Clone, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct RequestName {
    pub text: Vec<u8>,
    pub is_cut: bool,
}

#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Protocol {
    Http,
    Redis,
    Postgres,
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
    /// The trace did.
    Unfinished,
}

impl PairedRequest {
    pub fn outcome(&self) -> CallOutcome {
        let is_error =
            self.label.error.is_some() || self.label.status.is_some_and(|status| status >= 500);
        match self.ending {
            RequestEnding::Unfinished => CallOutcome::Detached,
            RequestEnding::Answered if !is_error => CallOutcome::Succeeded,
            RequestEnding::Answered | RequestEnding::Closed => CallOutcome::Failed,
        }
    }
}

impl RequestName {
    pub const LONGEST: usize = 256;

    pub fn new(mut text: Vec<u8>, is_cut: bool) -> Self {
        let is_cut = is_cut || text.len() > Self::LONGEST;
        text.truncate(Self::LONGEST);
        text.shrink_to(Self::LONGEST);
        Self { text, is_cut }
    }
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Redis => "redis",
            Self::Postgres => "postgres",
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
