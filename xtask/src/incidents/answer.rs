//! The claims in rtrace's output, in one form for its text and its JSON.

use super::plan::Reason;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    Running,
    WaitingForCpu,
    Blocked,
    /// Time about which nothing is claimed, or that no incident can contradict.
    #[default]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Frame {
    pub symbol: String,
    /// The source file's name, without its folder.
    pub file: String,
}

/// What a thread or a request is said to have been doing.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub kind: Kind,
    pub reason: Option<Reason>,
    pub call: String,
    /// The socket, file or lock.
    pub object: String,
    /// The innermost frame is first. The text gives only one.
    pub frames: Vec<Frame>,
    /// Whether `frames` is said to be the whole stack.
    pub is_whole_stack: bool,
}

impl Activity {
    /// Whether this is said to be a suspended task, and not a thread.
    pub fn is_suspended(&self) -> bool {
        self.kind == Kind::Blocked && self.object == "task"
    }

    pub fn is_queued(&self) -> bool {
        self.reason == Some(Reason::Queue)
    }
}

/// A process or thread that is said to have been waited for.
#[derive(Clone, Debug, Default)]
pub struct Party {
    pub pid: u32,
    pub tid: Option<u32>,
    pub comm: String,
    /// Whether it is said to hold a lock.
    pub is_holder: bool,
    /// Whether it is said to have been busy with another request, which was ahead in the queue.
    pub is_ahead: bool,
    /// Whether it is named beside the chain, as what the line's own request waited for.
    pub is_beside_chain: bool,
    /// The request that it is said to have served, or to have run last.
    pub request_name: Option<String>,
    pub request_id: Option<u64>,
    pub activity: Activity,
}

impl Party {
    pub fn name(&self) -> String {
        format!("{}/{}", self.comm, self.tid.unwrap_or(self.pid))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Cause {
    pub time: Duration,
    pub activity: Activity,
    pub chain: Vec<Party>,
}

/// Requests of one name that are said to have been made for one parent.
#[derive(Clone, Debug, Default)]
pub struct Group {
    pub protocol: String,
    pub name: String,
    pub count: u32,
    pub time: Duration,
    /// JSON leaves this out.
    pub remote_port: Option<u16>,
    /// Whether the group stands in place of its requests' lines, as it does in the text.
    pub replaces_lines: bool,
}

/// A line of `--requests`.
#[derive(Clone, Debug, Default)]
pub struct RequestLine {
    pub id: u64,
    pub parent: Option<u64>,
    /// The time since some moment that is the same for all lines of one output.
    pub began: Duration,
    pub pid: u32,
    pub is_served: bool,
    pub protocol: String,
    /// The text does not say this.
    pub has_tls: bool,
    /// Empty if rtrace gave none.
    pub name: String,
    /// The socket's two ends. The text leaves this empty.
    pub socket: String,
    pub remote_port: Option<u16>,
    /// Whether the request is said to have failed, or to have had no whole reply.
    pub has_failed: bool,
    pub latency: Duration,
    /// The part of the latency before the read. The text has it only among the causes.
    pub queued: Duration,
    pub groups: Vec<Group>,
    pub causes: Vec<Cause>,
    /// The line as rtrace printed it, or for JSON without its stacks.
    pub printed: String,
}

/// A thread in the JSON of `--why`, or in the first line of its text.
#[derive(Clone, Debug, Default)]
pub struct ThreadLine {
    pub tid: u32,
    pub is_idle: bool,
    pub may_be_stuck: bool,
    pub causes: Vec<Cause>,
    pub printed: String,
}

/// A group of suspended goroutines or asyncio tasks.
#[derive(Clone, Debug)]
pub struct ParkedLine {
    pub count: u32,
    /// The innermost frame is first. The text gives only one.
    pub frames: Vec<Frame>,
    pub printed: String,
}

/// The port at the far end of a socket such as `TCP:[127.0.0.1:4000->127.0.0.1:80]`.
pub fn remote_port(socket: &str) -> Option<u16> {
    let (_, remote) = socket.split_once("->")?;
    remote
        .rsplit_once(':')?
        .1
        .trim_end_matches(']')
        .parse()
        .ok()
}
