//! The requests of one connection that await their replies, which come in the same order.

use std::collections::VecDeque;

use super::dns;
use rtrace_model::{Nanos, Protocol, RequestEnding, RequestLabel, RequestName, Tid};

/// The time and the thread of a syscall that moved bytes on a connection.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct IoCall {
    pub began: Nanos,
    pub ended: Nanos,
    pub tid: Tid,
    /// A write's bytes may have left as soon as it began. A read's had arrived by the time it
    /// ended.
    pub is_write: bool,
}

/// A change to a connection's requests. Every variant but `Began` is about the oldest request.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Progress {
    Began,
    /// This syscall moved part of the reply, which may prove to be the last part.
    Replied(IoCall),
    /// The request is over. If no syscall is given, it ended at its last `Replied`.
    Ended(RequestLabel, RequestEnding, Option<IoCall>),
    /// The request's reply cannot be told apart from other replies.
    Unpaired,
    /// What seemed to be a request was not one.
    Withdrawn,
}

/// How the reply to a request ends.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Expectation {
    #[default]
    Usual,
    /// The reply to HTTP's `HEAD` has no body.
    NoBody,
    /// After a successful reply to HTTP's `CONNECT`, the connection is a tunnel.
    Tunnel,
    /// After the reply, the server sends without being asked, as in a subscription.
    Stream,
    /// The reply to Redis's `EXEC` lists the replies of a transaction's commands.
    Transaction,
    /// The reply ends with the first PostgreSQL message of one of these types.
    Message(&'static [u8]),
    Mysql(MysqlReply),
    /// The reply is the DNS message that matches this query.
    Dns(dns::Message),
}

/// The form of the reply to a MySQL command, unless that is an error.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum MysqlReply {
    /// Any number of challenges, and then an OK packet.
    Login,
    OnePacket,
    /// One or more results, each of which is an OK packet or a table.
    Results,
    /// As `Results`, but the server may hold back a table's rows until they are fetched.
    Cursor,
    /// Rows without their columns' definitions.
    Rows,
    /// A prepared statement's id and definitions.
    Prepared,
}

/// What a connection carries after it has left its first protocol.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Sequel {
    Turns,
    Http2,
    Unpairable,
}

#[derive(Default)]
pub struct Awaited {
    pub label: RequestLabel,
    pub expects: Expectation,
    /// The message gets a reply but is not shown as a request, like a login.
    is_hidden: bool,
    pub has_reply: bool,
    /// The syscall that ended the reply, if an older request was still outstanding then.
    answered: Option<IoCall>,
    /// The name is dropped unless the server answers without an error.
    is_name_in_doubt: bool,
    /// The protocol is dropped unless some reply proves to be in it.
    is_protocol_in_doubt: bool,
}

#[derive(Default)]
pub struct Queue {
    pub awaited: VecDeque<Awaited>,
    pub progress: Vec<Progress>,
    pub now: IoCall,
    pub sequel: Option<Sequel>,
    /// The only outstanding request began before its protocol was known.
    pub is_provisional: bool,
    /// At least one reply was valid in the protocol.
    pub is_confirmed: bool,
    /// A reply came while no request was outstanding.
    pub has_surplus: bool,
    /// The next reply may belong to a request that was not seen. A second reply would show that, so
    /// the request is held until the client sends another.
    pub is_on_probation: bool,
    /// The request on probation, once it has a reply.
    held: Option<RequestLabel>,
}

impl Queue {
    pub fn begin(&mut self, protocol: Protocol) {
        self.pass_probation();
        if !std::mem::take(&mut self.is_provisional) {
            self.awaited.push_back(Awaited::default());
            self.progress.push(Progress::Began);
        }
        if let Some(newest) = self.awaited.back_mut() {
            newest.label.protocol = protocol;
        }
    }

    /// Withdraws the request that began before its protocol was known, if there is one.
    pub fn withdraw_provisional(&mut self) {
        if std::mem::take(&mut self.is_provisional) {
            self.remove(|_| Progress::Withdrawn);
        }
    }

    pub fn begin_hidden(&mut self, expects: Expectation) {
        self.withdraw_provisional();
        self.awaited.push_back(Awaited {
            expects,
            is_hidden: true,
            ..Awaited::default()
        });
    }

    /// Counts a request that was not followed. No request may be outstanding.
    pub fn count_unpaired(&mut self) {
        self.progress.extend([Progress::Began, Progress::Unpaired]);
    }

    pub fn count_shown(&self) -> usize {
        self.awaited.iter().filter(|it| !it.is_hidden).count()
    }

    /// Ends the request on probation, if it has had its reply.
    pub fn pass_probation(&mut self) {
        if let Some(label) = self.held.take() {
            let ended = Progress::Ended(label, RequestEnding::Answered, None);
            self.progress.push(ended);
        }
    }

    pub fn fail_probation(&mut self) {
        self.is_on_probation = false;
        if self.held.take().is_some() {
            self.progress.push(Progress::Unpaired);
        }
    }

    /// Notes a reply that came while no request was outstanding.
    pub fn note_surplus(&mut self) {
        self.has_surplus = true;
        self.fail_probation();
    }

    pub fn doubt_protocol_of_newest(&mut self) {
        if let Some(newest) = self.awaited.back_mut() {
            newest.is_protocol_in_doubt = true;
        }
    }

    pub fn name_newest(&mut self, name: Option<RequestName>) {
        if let Some(newest) = self.awaited.back_mut() {
            newest.label.name = name;
        }
    }

    /// Sets a name that may be the program's data, and is safe only if the server accepts it as a
    /// command.
    pub fn name_newest_if_it_succeeds(&mut self, name: RequestName) {
        if let Some(newest) = self.awaited.back_mut() {
            (newest.label.name, newest.is_name_in_doubt) = (Some(name), true);
        }
    }

    pub fn expect(&mut self, expects: Expectation) {
        if let Some(newest) = self.awaited.back_mut() {
            newest.expects = expects;
        }
    }

    pub fn expected(&self) -> Option<Expectation> {
        self.awaited.front().map(|oldest| oldest.expects)
    }

    /// Marks the oldest request as failed. `code` is kept only if it is a short word in capitals
    /// and digits, so that it cannot quote the request.
    pub fn fail(&mut self, code: &[u8]) {
        let is_plain = |byte: &u8| byte.is_ascii_uppercase() || byte.is_ascii_digit();
        let is_code = (1..=16).contains(&code.len()) && code.iter().all(is_plain);
        let code = str::from_utf8(code).ok().filter(|_| is_code);
        if let Some(oldest) = self.awaited.front_mut() {
            oldest.label.error = Some(code.unwrap_or("ERR").into());
        }
    }

    pub fn reply_so_far(&mut self) {
        if let Some(oldest) = self.awaited.front_mut() {
            oldest.has_reply = true;
            if !oldest.is_hidden {
                self.progress.push(Progress::Replied(self.now));
            }
        }
    }

    pub fn answer(&mut self) {
        self.is_confirmed = true;
        let Some(oldest) = self.awaited.front_mut() else {
            return self.note_surplus();
        };
        oldest.is_name_in_doubt &= oldest.label.error.is_some();
        let Some(label) = self.take_oldest() else {
            return;
        };
        if std::mem::take(&mut self.is_on_probation) {
            self.held = Some(label);
            self.progress.push(Progress::Replied(self.now));
        } else {
            let ended = Progress::Ended(label, RequestEnding::Answered, Some(self.now));
            self.progress.push(ended);
        }
    }

    /// Answers the request that `is_its_own` picks. It is reported once all older ones have ended.
    pub fn answer_out_of_order(
        &mut self,
        is_its_own: impl Fn(Expectation) -> bool,
        error: Option<&str>,
    ) {
        let mut unanswered = self.awaited.iter_mut().filter(|it| it.answered.is_none());
        let Some(own) = unanswered.find(|it| is_its_own(it.expects)) else {
            return self.note_surplus();
        };
        (own.answered, own.label.error) = (Some(self.now), error.map(Into::into));
        self.is_confirmed = true;
        while self.awaited.front().is_some_and(|it| it.answered.is_some()) {
            self.remove(|_| Progress::Unpaired);
        }
    }

    /// Removes the oldest request, and reports its `fate` unless it is hidden or has been answered.
    pub fn remove(&mut self, fate: impl FnOnce(RequestLabel) -> Progress) {
        let answered = self.awaited.front().and_then(|it| it.answered);
        if let Some(label) = self.take_oldest() {
            self.is_on_probation = false;
            self.progress.push(match answered {
                Some(_) => Progress::Ended(label, RequestEnding::Answered, answered),
                None => fate(label),
            });
        }
    }

    /// Removes the oldest request. Returns what may be shown of it, unless it is hidden.
    fn take_oldest(&mut self) -> Option<RequestLabel> {
        self.is_provisional = false;
        let mut oldest = self.awaited.pop_front().filter(|it| !it.is_hidden)?;
        if oldest.is_protocol_in_doubt && !self.is_confirmed {
            return Some(RequestLabel::default());
        }
        oldest.label.name.take_if(|_| oldest.is_name_in_doubt);
        Some(oldest.label)
    }

    pub fn clear(&mut self, fate: &Progress) {
        while !self.awaited.is_empty() {
            self.remove(|_| fate.clone());
        }
    }
}
