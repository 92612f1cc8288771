//! Pairs the requests of one connection with their replies, from the bytes alone.
//!
//! A parser follows each direction for as long as it can. Otherwise client and server are assumed
//! to take turns: a reply is everything that the server sends until the client sends again. That
//! works only for one request at a time, so if several are outstanding, none of them is paired.

mod asides;
#[cfg(test)]
mod dialogue_tests;
pub mod dns;
mod dns_stream;
mod http;
mod input;
mod mysql;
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
mod tls;
mod tls_hello;
mod turns;

use std::mem;

pub use self::{
    http::name_http_request,
    input::Input,
    parser::{is_surely_request, may_begin_http},
    queue::{IoCall, Progress},
};
use self::{
    input::Unframed,
    parser::Parser,
    queue::{Queue, Sequel},
    tls::{Content, Tls},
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
    tls: Option<Box<Tls>>,
    origin: Origin,
    /// A line looked like a Redis command, and the reply was not Redis's.
    has_refuted_redis: bool,
    /// The bytes left of a message that gets no reply.
    aside: u64,
    hole: Hole,
    /// The first bytes of a turn, while they are too few to show the protocol.
    opening: Vec<u8>,
    /// The parser has lost the message boundaries, and waits for a turn that begins with a request.
    are_requests_unframed: bool,
    are_replies_unframed: bool,
    /// The client's current turn must not be paired, for example because its start was not seen.
    is_turn_spoilt: bool,
    /// The client has sent bytes in a spoilt turn. A reply proves that they were a request.
    has_skipped_turn: bool,
    turn_began: Nanos,
    /// The client's current turn is only what may be a TLS alert.
    is_goodbye: bool,
    /// The server's current turn is only one TLS record, which may not be data.
    doubtful_reply: Option<Content>,
    is_unpairable: bool,
    /// The connection has turned to HTTP/2, which does not take turns and is followed elsewhere.
    pub is_http2: bool,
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

/// What is known of the connection's start.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
enum Origin {
    #[default]
    Opened,
    /// The server spoke before any request, in a greeting or in a TLS handshake.
    Greeted,
    /// A PostgreSQL server has agreed to encrypt the connection.
    Postgres,
    /// The start was not seen.
    Joined,
}

/// Whether the end of a request has been among the bytes that were not captured. Further requests
/// may be hidden in such a hole. Each would get a reply, so the count of replies shows whether any
/// are.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
enum Hole {
    #[default]
    None,
    /// Nothing shows yet whether the latest hole hid requests.
    Open,
    /// The latest hole has been reported, or the client has gone on as if it hid nothing.
    Past,
}

/// Counts of what could not be paired.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Shortfalls {
    /// Connections that are multiplexed, or on which the server sends without a request.
    pub unpairable: u64,
    /// How many times requests were missed, or may have been, because bytes were not captured.
    pub unseen: u64,
}

impl Conversation {
    /// For a connection that was already open. It is known to have been silent for `silence`, and
    /// unless that is long, it may be in the middle of a request.
    pub fn joined(silence: Nanos) -> Self {
        Self {
            origin: Origin::Joined,
            is_turn_spoilt: silence < QUIET,
            ..Self::default()
        }
    }

    /// Takes the changes to the connection's requests since the last call of this method.
    pub fn progress(&mut self) -> impl Iterator<Item = Progress> {
        self.queue.progress.drain(..)
    }

    /// Whether the connection may be one-way, like a log: no known protocol, and no reply so far.
    pub fn may_be_one_way(&self) -> bool {
        self.parser.is_none() && self.last_reply.is_none() && self.origin != Origin::Greeted
    }

    /// Roughly how many bytes the conversation holds on the heap.
    pub fn weight(&self) -> usize {
        self.parser.as_ref().map_or(0, Parser::weight)
            + self.tls.as_ref().map_or(0, |it| it.weight())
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
        let is_unasked = self.queue.awaited.is_empty() && !self.has_skipped_turn;
        if !at.is_write && is_unasked && !self.is_unpairable {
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
        // Replies to requests that a hole has hidden are among those that came early.
        if self.hole != Hole::None {
            self.release_early(|_| true);
        }
        self.settle_last_turn(at.ended);
        self.end_turn();
        if self.queue.awaited.is_empty() {
            self.hole = Hole::None;
        }
        let was_waiting = self.was_waiting(at.ended);
        while !self.queue.awaited.is_empty() {
            self.queue.remove(|label| match (label.protocol, ending) {
                (Protocol::Unknown, RequestEnding::Closed) if !was_waiting => Progress::Withdrawn,
                _ => Progress::Ended(label, ending, Some(at)),
            });
        }
        self.lose_track();
    }

    /// Gives up on the outstanding requests, because some bytes may have been missed.
    pub fn lose_track(&mut self) {
        self.queue.fail_probation();
        self.queue.clear(&Progress::Unpaired);
        if self.hole == Hole::Open {
            self.report_hole();
        }
        if let Some(tls) = &mut self.tls {
            tls.lose_track();
        }
        self.opening.clear();
        (self.aside, self.doubtful_reply) = (0, None);
        (self.early, self.early_weight) = Default::default();
        (self.are_requests_unframed, self.are_replies_unframed) = (true, true);
        (self.is_turn_spoilt, self.is_servers_turn) = (true, false);
    }

    /// Syscalls were lost after `since`. Two requests in a row after that time do not prove that
    /// the client pipelines, since the reply between them may have been lost.
    pub fn doubt(&mut self, since: Nanos) {
        self.pipelines_since.take_if(|seen| *seen > since);
    }

    fn report_hole(&mut self) {
        self.hole = Hole::Past;
        self.shortfalls.unseen += 1;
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
        self.queue.pass_probation();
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

    fn take_request(&mut self, input: Input<'_>) {
        if self.is_unpairable {
            return;
        }
        let Some(parser) = &self.parser else {
            return self.take_unparsed_request(input);
        };
        let begins_turn = mem::take(&mut self.is_servers_turn);
        self.last_request = self.queue.now;
        if self.are_requests_unframed || self.are_replies_unframed {
            let is_request = parser.is_request(input.bytes)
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
            self.report_hole();
            return false;
        }
        if self.hole == Hole::Open {
            (self.hole, self.queue.is_on_probation) = (Hole::Past, !is_quiet);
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
            } else if self.queue.is_on_probation && self.queue.count_shown() > 1 {
                // The client pipelines, so it may have done so in the hole too.
                self.report_hole();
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
            self.hole = Hole::Open;
            return;
        }
    }

    /// The bytes only resembled the protocol, so treat them as one turn of an unknown protocol.
    fn forget_protocol(&mut self) {
        self.has_refuted_redis |= matches!(self.parser.take(), Some(Parser::Redis(_)));
        (self.pipelines_since, self.hole) = (None, Hole::None);
        if let (1, Some(only)) = (self.queue.awaited.len(), self.queue.awaited.front_mut()) {
            only.label = RequestLabel::default();
        } else {
            self.lose_track();
        }
    }

    fn give_up(&mut self, fate: &Progress) {
        self.queue.clear(fate);
        (self.parser, self.tls) = (None, None);
        self.is_unpairable = true;
        self.shortfalls.unpairable += 1;
    }

    fn take_reply(&mut self, input: Input<'_>) {
        if self.is_unpairable {
            return;
        } else if self.parser.is_none() {
            return self.take_unparsed_reply(input);
        }
        let had_surplus = mem::take(&mut self.queue.has_surplus);
        self.parse_replies(input);
        let proves_hidden = self.queue.has_surplus && self.hole != Hole::None;
        self.queue.has_surplus |= had_surplus;
        if proves_hidden || self.hole == Hole::Open && self.are_replies_unframed {
            self.report_hole();
        }
        if proves_hidden && !self.are_requests_unframed {
            self.pipelines_since = Some(Nanos(0));
            self.lose_track();
            self.is_servers_turn = true;
        }
    }

    fn parse_replies(&mut self, mut input: Input<'_>) {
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
        if let Some(Parser::Postgres(_)) = self.parser.take() {
            self.origin = Origin::Postgres;
        }
        self.hole = Hole::None;
        self.queue.pass_probation();
        match sequel {
            Sequel::Turns => self.queue.clear(&Progress::Unpaired),
            Sequel::Http2 => self.turn_to_http2(&Progress::Unpaired),
            Sequel::Unpairable => self.give_up(&Progress::Unpaired),
        }
    }
}
