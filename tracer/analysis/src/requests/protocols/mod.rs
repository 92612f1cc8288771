//! Pairs the requests of one connection with their replies, from the bytes alone.
//!
//! A parser follows each direction for as long as it can. Otherwise client and server are assumed
//! to take turns: a reply is everything that the server sends until the client sends again. That
//! works only for one request at a time, so if several are outstanding, none of them is paired.

mod http;
mod input;
mod parser;
mod postgres;
mod queue;
mod redis;
mod redis_commands;
pub mod route;
mod sql;
mod sql_tokens;
#[cfg(test)]
mod tests;

use std::mem;

pub use self::{
    input::Input,
    parser::{is_surely_request, may_begin_http},
    queue::{IoCall, Progress},
};
use self::{
    input::Unframed,
    parser::{Opening, Parser, is_tls_alert, recognise},
    queue::{Queue, Sequel},
};
use rtrace_model::{Nanos, Protocol, RequestEnding, RequestLabel};

const MOST_AWAITED: usize = 16 << 10;
/// After a reply and then this much silence, even a pipelining client has nothing outstanding.
const QUIET: Nanos = Nanos(1_000_000_000);
/// The most reply bytes to hold while their request has not been reported yet.
const MOST_EARLY: usize = 32 << 10;

#[derive(Default)]
pub struct Conversation {
    queue: Queue,
    /// `None` while the protocol is unknown.
    parser: Option<Parser>,
    /// The first bytes of a turn, while they are too few to show the protocol.
    opening: Vec<u8>,
    /// The parser has lost the message boundaries, and waits for a turn that begins with a request.
    are_requests_unframed: bool,
    are_replies_unframed: bool,
    /// The client's current turn must not be paired, for example because its start was not seen.
    is_turn_spoilt: bool,
    is_unpairable: bool,
    /// When the client was first seen to send a request before the previous one was answered.
    pipelines_since: Option<Nanos>,
    last_request: IoCall,
    last_reply: Option<IoCall>,
    is_servers_turn: bool,
    /// Bytes that a client read while no request was outstanding. Syscalls are reported when they
    /// end, so the write of the request may still be in progress in another thread.
    early: Vec<(IoCall, Vec<u8>, u64)>,
    early_weight: usize,
    pub shortfalls: Shortfalls,
}

/// Counts of what could not be paired.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Shortfalls {
    /// Connections that are multiplexed, or on which the server sends without a request.
    pub unpairable: u64,
    /// How many times the end of a request was not captured, which may have hidden further
    /// requests.
    pub unseen: u64,
}

impl Conversation {
    /// For a connection that was already open, and may be in the middle of a request.
    pub fn joined() -> Self {
        Self {
            is_turn_spoilt: true,
            ..Self::default()
        }
    }

    /// Takes the changes to the connection's requests since the last call of this method.
    pub fn progress(&mut self) -> impl Iterator<Item = Progress> {
        self.queue.progress.drain(..)
    }

    /// Whether the connection may be one-way, like a log: no known protocol, and no reply so far.
    pub fn may_be_one_way(&self) -> bool {
        self.parser.is_none() && self.last_reply.is_none()
    }

    /// Roughly how many bytes the conversation holds on the heap.
    pub fn weight(&self) -> usize {
        self.parser.as_ref().map_or(0, Parser::weight)
            + self.early_weight
            + self.queue.awaited.capacity() * size_of::<queue::Awaited>()
            + self.queue.progress.capacity() * size_of::<Progress>()
    }

    /// Processes the bytes that one syscall moved from the client to the server.
    pub fn request(&mut self, at: IoCall, inputs: &[Input<'_>]) {
        self.release_early(|read| read.ended < at.began);
        self.queue.now = at;
        for input in inputs.iter().filter(|input| !input.is_empty()) {
            self.take_request(*input);
        }
        self.release_early(|_| true);
    }

    /// Processes the bytes that one syscall moved from the server to the client.
    pub fn reply(&mut self, at: IoCall, inputs: &[Input<'_>]) {
        let inputs = inputs.iter().filter(|input| !input.is_empty());
        if !at.is_write && self.queue.awaited.is_empty() && !self.is_unpairable {
            for input in inputs {
                self.early.push((at, input.bytes.to_vec(), input.missing));
                self.early_weight += input.bytes.len() + size_of::<(IoCall, Vec<u8>, u64)>();
            }
            if self.early_weight > MOST_EARLY {
                self.release_early(|_| true);
            }
            return;
        }
        self.queue.now = at;
        inputs.for_each(|input| self.take_reply(*input));
    }

    /// Ends every outstanding request, because the connection or the trace has ended.
    pub fn end(&mut self, at: IoCall, ending: RequestEnding) {
        self.end_turn();
        while !self.queue.awaited.is_empty() {
            self.queue.remove(|label| match (label.protocol, ending) {
                // Many protocols end with a goodbye message that gets no reply.
                (Protocol::Unknown, RequestEnding::Closed) => Progress::Withdrawn,
                _ => Progress::Ended(label, ending, Some(at)),
            });
        }
        self.lose_track();
    }

    /// Gives up on the outstanding requests, because some bytes may have been missed.
    pub fn lose_track(&mut self) {
        self.queue.clear(&Progress::Unpaired);
        self.opening.clear();
        (self.early, self.early_weight) = Default::default();
        (self.are_requests_unframed, self.are_replies_unframed) = (true, true);
        (self.is_turn_spoilt, self.is_servers_turn) = (true, false);
    }

    /// Syscalls were lost after `since`. Two requests in a row after that time do not prove that
    /// the client pipelines, since the reply between them may have been lost.
    pub fn doubt(&mut self, since: Nanos) {
        self.pipelines_since.take_if(|seen| *seen > since);
    }

    fn release_early(&mut self, is_due: impl Fn(&IoCall) -> bool) {
        let due = self.early.iter().take_while(|it| is_due(&it.0)).count();
        if due == 0 {
            return;
        }
        let later = self.early.split_off(due);
        for (at, bytes, missing) in mem::replace(&mut self.early, later) {
            self.queue.now = at;
            self.take_reply(Input {
                bytes: &bytes,
                missing,
            });
        }
        if self.early.is_empty() {
            self.early_weight = 0;
        }
    }

    /// Ends a reply whose end is not marked.
    pub fn end_turn(&mut self) {
        if self.queue.awaited.front().is_some_and(|it| it.has_reply) {
            let is_by_turns = self.parser.is_none() || self.are_replies_unframed;
            self.queue.remove(|label| {
                let label = RequestLabel {
                    is_by_turns,
                    ..label
                };
                Progress::Ended(label, RequestEnding::Answered, None)
            });
        }
    }

    /// Whether the current write overlaps another thread's syscall, so that the order in which they
    /// were reported may not be the order of their bytes.
    fn crosses(&self, other: IoCall) -> bool {
        let now = self.queue.now;
        now.tid != other.tid && now.began < other.ended && now.is_write
    }

    fn take_request(&mut self, input: Input<'_>) {
        if self.is_unpairable || self.parser.is_none() && is_tls_alert(&input) {
            return;
        }
        let begins_turn = mem::take(&mut self.is_servers_turn);
        self.last_request = self.queue.now;
        let Some(parser) = &self.parser else {
            return self.take_unknown_request(input, begins_turn);
        };
        if self.are_requests_unframed || self.are_replies_unframed {
            let is_request = recognise(input.bytes) == Opening::Request(parser.protocol())
                || begins_turn && !self.are_requests_unframed && self.queue.awaited.is_empty();
            let is_readable = match is_request {
                true => self.resume(begins_turn),
                false => !self.are_requests_unframed,
            };
            if !is_readable {
                return;
            }
        }
        self.parse_requests(input);
    }

    /// Tries to resume parsing at the start of a request. Returns whether the next reply is certain
    /// to belong to that request.
    fn resume(&mut self, begins_turn: bool) -> bool {
        self.end_turn();
        let silence = self.queue.now.ended - self.last_reply.unwrap_or_default().ended;
        if !self.queue.awaited.is_empty() || self.queue.has_surplus && !self.is_turn_spoilt {
            self.pipelines_since.get_or_insert(self.queue.now.ended);
        }
        let is_quiet = self.queue.awaited.is_empty() && begins_turn && silence >= QUIET;
        if self.pipelines_since.is_some() && !is_quiet {
            self.are_requests_unframed = true;
            self.shortfalls.unseen += 1;
            return false;
        }
        if let Some(parser) = &mut self.parser {
            if self.are_requests_unframed {
                parser.restart_requests(&mut self.queue);
            }
            parser.restart_replies();
        }
        (self.are_requests_unframed, self.are_replies_unframed) = (false, false);
        (self.is_turn_spoilt, self.queue.has_surplus) = (false, false);
        true
    }

    fn take_unknown_request(&mut self, input: Input<'_>, begins_turn: bool) {
        if begins_turn {
            self.is_turn_spoilt = self.last_reply.is_some_and(|reply| self.crosses(reply));
            if self.is_turn_spoilt {
                self.queue.clear(&Progress::Unpaired);
            }
            self.end_turn();
            self.opening.clear();
        }
        if !self.queue.awaited.is_empty() && self.opening.is_empty() {
            return;
        }
        let earlier = mem::take(&mut self.opening);
        let joined;
        let mut start = input;
        if !earlier.is_empty() {
            joined = [&earlier, input.bytes].concat();
            start.bytes = &joined;
        }
        let protocol = match recognise(start.bytes) {
            Opening::Multiplexed => return self.give_up(&Progress::Withdrawn),
            Opening::Request(protocol) => protocol,
            Opening::TooShort => {
                if input.missing == 0 && !self.is_turn_spoilt {
                    self.opening = start.bytes.to_vec();
                }
                Protocol::Unknown
            }
        };
        self.parser = Parser::new(protocol);
        if self.parser.is_some() {
            self.queue.is_provisional = !self.queue.awaited.is_empty();
            self.queue.is_confirmed = false;
            (self.are_requests_unframed, self.are_replies_unframed) = (false, false);
            self.is_turn_spoilt = false;
            self.parse_requests(start);
        } else if self.queue.awaited.is_empty() && !self.is_turn_spoilt {
            self.queue.begin(protocol);
        }
    }

    fn parse_requests(&mut self, mut input: Input<'_>) {
        let before = self.queue.awaited.len();
        while let Some(parser) = self.parser.as_mut().filter(|_| !input.is_empty()) {
            let parsed = parser.request(&mut input, &mut self.queue);
            if self.queue.awaited.len() > before + 1 {
                // Two requests in one syscall prove pipelining, whatever is lost later.
                self.pipelines_since = Some(Nanos(0));
            } else if self.queue.awaited.len() > 1 {
                self.pipelines_since.get_or_insert(self.queue.now.ended);
            }
            if self.queue.sequel.take().is_some() {
                return self.give_up(&Progress::Unpaired);
            } else if self.queue.awaited.len() > MOST_AWAITED {
                return self.lose_track();
            }
            match parsed {
                Ok(()) => continue,
                Err(Unframed::Malformed) if !self.queue.is_confirmed => {
                    return self.forget_protocol();
                }
                Err(Unframed::Malformed) => return self.lose_track(),
                Err(Unframed::Unseen) => {}
            }
            parser.restart_requests(&mut self.queue);
            self.are_requests_unframed = true;
            self.queue.has_surplus = false;
            self.shortfalls.unseen += 1;
            return;
        }
    }

    /// The bytes only resembled the protocol, so treat them as one turn of an unknown protocol.
    fn forget_protocol(&mut self) {
        self.parser = None;
        self.pipelines_since = None;
        if let (1, Some(only)) = (self.queue.awaited.len(), self.queue.awaited.front_mut()) {
            only.label = RequestLabel::default();
        } else {
            self.lose_track();
        }
    }

    fn give_up(&mut self, fate: &Progress) {
        self.queue.clear(fate);
        self.parser = None;
        self.is_unpairable = true;
        self.shortfalls.unpairable += 1;
    }

    fn take_reply(&mut self, mut input: Input<'_>) {
        if self.is_unpairable || self.parser.is_none() && is_tls_alert(&input) {
            return;
        }
        if self.parser.is_none() && self.crosses(self.last_request) {
            return self.lose_track();
        }
        (self.is_servers_turn, self.last_reply) = (true, Some(self.queue.now));
        while let Some(parser) = self.parser.as_mut().filter(|_| !self.are_replies_unframed) {
            if input.is_empty() {
                return;
            }
            let parsed = parser.reply(&mut input, &mut self.queue);
            match (self.queue.sequel.take(), parsed) {
                (Some(sequel), _) => return self.switch(sequel, parsed.is_err()),
                (None, Ok(())) => {}
                (None, Err(Unframed::Malformed)) if !self.queue.is_confirmed => {
                    self.forget_protocol()
                }
                (None, Err(Unframed::Unseen)) if self.queue.awaited.len() <= 1 => {
                    self.are_replies_unframed = true;
                }
                (None, Err(_)) => self.lose_track(),
            }
        }
        self.is_servers_turn = true;
        match self.queue.awaited.len() {
            ..=1 => self.queue.reply_so_far(),
            _ => self.lose_track(),
        }
    }

    /// Leaves the protocol after the current reply. `is_unanswered` means that the end of that
    /// reply was not seen.
    fn switch(&mut self, sequel: Sequel, is_unanswered: bool) {
        if is_unanswered {
            self.queue.answer();
        }
        self.parser = None;
        match sequel {
            Sequel::Turns => self.queue.clear(&Progress::Unpaired),
            Sequel::Unpairable => self.give_up(&Progress::Unpaired),
        }
    }
}
