//! The requests of one connection that await their replies, which come in the same order.

use std::collections::VecDeque;

use rtrace_model::{Nanos, Protocol, RequestEnding, RequestLabel, RequestName, Tid};

/// A call that moved bytes.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct IoCall {
    pub began: Nanos,
    pub ended: Nanos,
    pub tid: Tid,
    /// Its bytes may have gone as it began. Those of a read had come when it ended.
    pub is_write: bool,
}

/// What a call did to the requests of its connection. All but `Began` are about the oldest.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Progress {
    Began,
    /// Its reply got this far, which may prove to be the end.
    Replied(IoCall),
    /// With no moment, it ended at its last `Replied`.
    Ended(RequestLabel, RequestEnding, Option<IoCall>),
    /// Its reply cannot be told from others.
    Unpaired,
    /// It was no request after all.
    Withdrawn,
}

/// How the reply to a request ends.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Expectation {
    #[default]
    Usual,
    /// HTTP's `HEAD`.
    NoBody,
    /// HTTP's `CONNECT`.
    Tunnel,
    /// After it, the server sends when it likes.
    Stream,
    /// With the first PostgreSQL message of one of these types.
    Message(&'static [u8]),
}

/// What a connection carries after its protocol has ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Sequel {
    Turns,
    Unpairable,
}

#[derive(Default)]
pub struct Awaited {
    pub label: RequestLabel,
    pub expects: Expectation,
    /// It has a reply, but nobody would call it a request.
    is_hidden: bool,
    pub has_reply: bool,
    /// Its name is dropped unless the server answers it without an error.
    is_name_in_doubt: bool,
}

#[derive(Default)]
pub struct Queue {
    pub awaited: VecDeque<Awaited>,
    pub progress: Vec<Progress>,
    pub now: IoCall,
    pub sequel: Option<Sequel>,
    /// The only request was begun before its protocol was known.
    pub is_provisional: bool,
    /// Some reply has made sense in the protocol.
    pub is_confirmed: bool,
    /// A reply has come that nothing awaited.
    pub has_surplus: bool,
}

impl Queue {
    pub fn begin(&mut self, protocol: Protocol) {
        if !std::mem::take(&mut self.is_provisional) {
            self.awaited.push_back(Awaited::default());
            self.progress.push(Progress::Began);
        }
        if let Some(newest) = self.awaited.back_mut() {
            newest.label.protocol = protocol;
        }
    }

    pub fn begin_hidden(&mut self, expects: Expectation) {
        if std::mem::take(&mut self.is_provisional) {
            self.remove(|_| Progress::Withdrawn);
        }
        self.awaited.push_back(Awaited {
            expects,
            is_hidden: true,
            ..Awaited::default()
        });
    }

    pub fn name_newest(&mut self, name: Option<RequestName>) {
        if let Some(newest) = self.awaited.back_mut() {
            newest.label.name = name;
        }
    }

    /// For a name that is the program's data unless the server knows it as a command.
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

    /// Keeps `code` if it is a short word in capitals, and so quotes nothing of the request.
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
        self.has_surplus |= self.awaited.is_empty();
        if let Some(oldest) = self.awaited.front_mut() {
            oldest.is_name_in_doubt &= oldest.label.error.is_some();
        }
        let now = self.now;
        self.remove(|label| Progress::Ended(label, RequestEnding::Answered, Some(now)));
    }

    /// Takes out the oldest.
    pub fn remove(&mut self, fate: impl FnOnce(RequestLabel) -> Progress) {
        self.is_provisional = false;
        if let Some(mut oldest) = self.awaited.pop_front().filter(|it| !it.is_hidden) {
            oldest.label.name.take_if(|_| oldest.is_name_in_doubt);
            self.progress.push(fate(oldest.label));
        }
    }

    pub fn clear(&mut self, fate: &Progress) {
        while !self.awaited.is_empty() {
            self.remove(|_| fate.clone());
        }
    }
}
