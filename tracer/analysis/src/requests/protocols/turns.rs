//! The part of a [`Conversation`] that has no parser: it looks for a known protocol at the start of
//! each of the client's turns, and otherwise takes the turn for one request.

use std::mem;

use super::{
    Conversation, Origin, QUIET,
    asides::{self, Aside},
    input::{Input, Likeness},
    mysql,
    parser::{Opening, Parser, recognise},
    queue::{IoCall, Progress},
    tls::{self, Content, Side, Tls},
};
use rtrace_model::{Nanos, Protocol};

/// A client that has its reply, and wants nothing more, closes within this time.
const PROMPT_CLOSE: Nanos = Nanos(200_000_000);

impl Conversation {
    pub(super) fn take_unparsed_request(&mut self, mut input: Input<'_>) {
        while input.skip(&mut self.aside) && !input.is_empty() {
            if self.is_tls(&input) {
                return self.take_records(Side::Client, input);
            }
            self.continue_clients_turn();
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
            match self.opening_of(start.bytes) {
                Opening::Aside(len) => {
                    self.withdraw_turn();
                    self.aside = len.saturating_sub(earlier.len() as u64);
                    continue;
                }
                Opening::Tls => {
                    self.withdraw_turn();
                    self.tls = Some(Box::new(Tls::new(self.origin == Origin::Postgres)));
                    (self.origin, self.is_turn_spoilt) = (Origin::Greeted, false);
                    self.take_records(Side::Client, start);
                }
                Opening::Http2 => self.turn_to_http2(&Progress::Withdrawn),
                Opening::TooShort => {
                    // A spoilt turn may begin anywhere, so its first bytes seldom begin a message.
                    let is_start = !self.is_turn_spoilt || mysql::is_lone_header(start.bytes);
                    if input.missing == 0 && is_start {
                        self.opening = start.bytes.to_vec();
                    }
                    self.begin_by_turns();
                }
                Opening::Request(protocol) => self.begin_in(protocol, start),
            }
            return;
        }
    }

    pub(super) fn take_unparsed_reply(&mut self, input: Input<'_>) {
        match self.is_tls(&input) {
            true => self.take_records(Side::Server, input),
            false => self.continue_servers_turn(),
        }
    }

    /// Settles what was in doubt about the last turn, because the connection or the trace has ended.
    pub(super) fn settle_last_turn(&mut self, now: Nanos) {
        if mem::take(&mut self.is_goodbye) {
            self.queue.clear(&Progress::Withdrawn);
        }
        self.settle_reply(now);
    }

    /// Whether a client that has closed was waiting for a reply. Many protocols end with a goodbye
    /// that gets none, but then the close follows at once. A log gets none either, but it goes on.
    pub(super) fn was_waiting(&self, now: Nanos) -> bool {
        !self.may_be_one_way()
            && now - self.last_request.ended >= QUIET
            && self.last_request.ended - self.turn_began < QUIET
    }

    /// Whether the bytes have proved to be in a protocol that is parsed, or in TLS.
    pub fn knows_protocol(&self) -> bool {
        let is_sure =
            |parser: &Parser| self.queue.is_confirmed || matches!(parser, Parser::Http(_));
        self.parser.as_ref().is_some_and(is_sure) || self.tls.is_some() || self.is_unpairable
    }

    pub(super) fn turn_to_http2(&mut self, fate: &Progress) {
        self.queue.clear(fate);
        (self.is_http2, self.is_unpairable) = (true, true);
    }

    fn opening_of(&self, bytes: &[u8]) -> Opening {
        // A MySQL server speaks first.
        match asides::mysql(bytes).filter(|_| self.origin != Origin::Opened) {
            Some(Aside::Of(len)) => return Opening::Aside(len),
            Some(Aside::TooShort) => return Opening::TooShort,
            None => {}
        }
        // Other protocols have commands such as `get` and `AUTH` too.
        let is_not_redis = self.has_refuted_redis || self.origin == Origin::Greeted;
        match recognise(bytes) {
            Opening::Request(Protocol::Redis) if is_not_redis && !bytes.starts_with(b"*") => {
                Opening::Request(Protocol::Unknown)
            }
            opening => opening,
        }
    }

    fn begin_in(&mut self, protocol: Protocol, start: Input<'_>) {
        self.parser = Parser::new(protocol);
        if self.parser.is_none() {
            return self.begin_by_turns();
        }
        self.queue.is_provisional = !self.queue.awaited.is_empty();
        self.queue.is_confirmed = false;
        (self.are_requests_unframed, self.are_replies_unframed) = (false, false);
        (self.is_turn_spoilt, self.has_skipped_turn) = (false, false);
        self.parse_requests(start);
    }

    /// Begins the request of the client's current turn, unless it has begun.
    fn begin_by_turns(&mut self) {
        if self.is_turn_spoilt {
            self.has_skipped_turn = true;
        } else if self.queue.awaited.is_empty() {
            self.queue.begin(Protocol::Unknown);
            self.turn_began = self.queue.now.ended;
        }
    }

    /// The client's current turn has proved not to be a request.
    fn withdraw_turn(&mut self) {
        self.queue.clear(&Progress::Withdrawn);
        self.has_skipped_turn = false;
    }

    fn continue_clients_turn(&mut self) {
        self.last_request = self.queue.now;
        self.is_goodbye = false;
        if mem::take(&mut self.is_servers_turn) {
            self.is_turn_spoilt = self.last_reply.is_some_and(|reply| self.crosses(reply));
            if self.is_turn_spoilt {
                self.queue.clear(&Progress::Unpaired);
            }
            self.end_turn();
            self.opening.clear();
        }
    }

    fn continue_servers_turn(&mut self) {
        if self.crosses(self.last_request) {
            return self.lose_track();
        }
        if mem::take(&mut self.has_skipped_turn) {
            self.queue.count_unpaired();
        } else if self.origin == Origin::Opened
            && self.last_reply.is_none()
            && self.queue.awaited.is_empty()
        {
            self.origin = Origin::Greeted;
        }
        (self.is_servers_turn, self.last_reply) = (true, Some(self.queue.now));
        self.queue.reply_so_far();
    }

    /// Whether the current write overlaps another thread's syscall, so that the order in which they
    /// were reported may not be the order of their bytes.
    fn crosses(&self, other: IoCall) -> bool {
        let now = self.queue.now;
        now.tid != other.tid && now.began < other.ended && now.is_write
    }

    fn is_tls(&mut self, input: &Input<'_>) -> bool {
        // The header of a MySQL command of 789 or 791 bytes looks like that of a record.
        if self.tls.is_none()
            && tls::is_established(input.bytes)
            && mysql::likeness(input.bytes) != Likeness::Yes
        {
            self.tls = Some(Box::new(Tls::joined()));
        }
        self.tls.is_some()
    }

    fn take_records(&mut self, side: Side, mut input: Input<'_>) {
        // A syscall can hold many records, and one step is enough for them all.
        let mut last = None;
        while let Some(tls) = self.tls.as_mut().filter(|_| !input.is_empty()) {
            let content = tls.read(side, &mut input);
            if tls.is_http2() {
                return self.give_up(&Progress::Withdrawn);
            }
            self.shortfalls.unpairable += u64::from(mem::take(&mut tls.has_missed));
            match (side, content) {
                (_, Content::Overhead) => {}
                _ if last.replace(content) == Some(content) => {}
                (Side::Client, _) => self.take_clients_record(content),
                (Side::Server, _) => self.take_servers_record(content),
            }
        }
    }

    fn take_clients_record(&mut self, content: Content) {
        let is_alert = content == Content::MaybeAlert;
        if is_alert && !self.is_goodbye {
            self.settle_reply(self.queue.now.ended);
        }
        let is_waiting = self.queue.awaited.front().is_some_and(|it| !it.has_reply);
        if is_alert && (is_waiting || self.is_turn_spoilt && !self.is_servers_turn) {
            return;
        }
        self.doubtful_reply = None;
        self.continue_clients_turn();
        self.begin_by_turns();
        self.is_goodbye = is_alert;
    }

    fn take_servers_record(&mut self, content: Content) {
        let is_awaited = self.queue.awaited.front().is_some_and(|it| !it.has_reply);
        match (content, self.doubtful_reply) {
            (Content::SecondTicket, Some(Content::MaybeTicket)) => {
                self.retract_reply();
                if let Some(tls) = &mut self.tls {
                    tls.skip_ticket();
                }
            }
            // An alert can come minutes after the reply, and must not lengthen it.
            (Content::MaybeAlert, Some(Content::MaybeTicket)) => {}
            (Content::MaybeAlert, None) if !is_awaited => {}
            (_, earlier) => {
                let is_doubtful = is_awaited || earlier == Some(content);
                let is_data = matches!(content, Content::Data | Content::SecondTicket);
                self.doubtful_reply = Some(content).filter(|_| is_doubtful && !is_data);
                self.continue_servers_turn();
            }
        }
    }

    /// The conversation is over at `now`. If the only reply to its last request may have been sent
    /// by TLS itself, this decides what becomes of the request.
    fn settle_reply(&mut self, now: Nanos) {
        let silence = now - self.last_reply.unwrap_or_default().ended;
        let expects_ticket = self.tls.as_ref().is_some_and(|it| it.expects_ticket());
        match self.doubtful_reply.take() {
            Some(Content::MaybeAlert) => self.retract_reply(),
            Some(Content::MaybeTicket) if expects_ticket && silence > PROMPT_CLOSE => {
                self.queue.clear(&Progress::Unpaired);
            }
            _ => {}
        }
    }

    fn retract_reply(&mut self) {
        if let Some(oldest) = self.queue.awaited.front_mut() {
            oldest.has_reply = false;
        }
        (self.is_servers_turn, self.doubtful_reply) = (false, None);
    }
}
