//! Tells the TLS records that carry the program's data from those that TLS itself sends.
//!
//! Up to TLS 1.2, a record's header gives its type. TLS 1.3 marks everything that it encrypts as
//! data, so there only a record's length and its place in the conversation show what it is.

use std::{mem, ops::RangeInclusive};

use super::{
    input::{Input, Likeness},
    tls_hello::Hello,
};

const HEADER: usize = 5;
const HANDSHAKE: u8 = 22;
const DATA: u8 = 23;
/// How much longer TLS 1.3 makes what it encrypts, without padding.
const SEAL: u16 = 17;
/// Java pads every record of TLS 1.3 with this many bytes. Other libraries pad none by default.
const JAVA_PADDING: u16 = 16;
const ALERT: u16 = 2;
const TICKET: RangeInclusive<u16> = 48..=8192;
/// A client ends the handshake with up to three messages: a certificate, a proof and "Finished".
const MOST_CLOSING_RECORDS: u32 = 3;
/// HTTP/2 gives itself away within this many of the client's records.
const HTTP2_OPENING: u32 = 8;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Side {
    Client,
    Server,
}

/// What some bytes of a record are.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Content {
    /// Bytes that TLS itself sends, such as the handshake.
    #[default]
    Overhead,
    Data,
    /// Either a few bytes of data, or the alert that announces a close.
    MaybeAlert,
    /// Either the server's first data, or a session ticket.
    MaybeTicket,
    /// A record as long as the server's first. If the client has sent nothing between
    /// them, both are session tickets.
    SecondTicket,
}

#[derive(Default)]
pub struct Tls {
    /// Indexed by [`Side`].
    readers: [RecordReader; 2],
    hellos: [Option<Hello>; 2],
    is_handshake_over: bool,
    /// The version is known to be below 1.3.
    shows_types: bool,
    /// The client's overhead for each record, once its "Finished" has shown it.
    seal: Option<u16>,
    has_ticket: bool,
    login: Option<PostgresLogin>,
    /// Set once it is known whether the connection carries HTTP/2.
    is_http2: Option<bool>,
    /// A request may have been taken for a part of the handshake. The caller resets this.
    pub has_missed: bool,
}

/// Logging in to PostgreSQL is not a request, inside TLS or outside.
#[derive(Default)]
struct PostgresLogin {
    turns: u8,
    /// The bytes that the server has sent since the client last did.
    reply_len: u32,
}

impl PostgresLogin {
    /// Counts a record. Returns whether the login is over with it.
    fn ends_with(&mut self, side: Side, len: u16) -> bool {
        /// SCRAM takes the most turns.
        const MOST_TURNS: u8 = 3;
        /// A request for a password is shorter. The last reply lists settings, and is longer.
        const LONGEST_CHALLENGE: u32 = 180;
        if side == Side::Client {
            self.turns = self.turns.saturating_add(1);
            self.reply_len = 0;
            return false;
        }
        self.reply_len += u32::from(len);
        self.turns >= MOST_TURNS || self.reply_len > LONGEST_CHALLENGE
    }
}

#[derive(Default)]
struct RecordReader {
    header: Vec<u8>,
    /// The bytes left of the record's body.
    left: u64,
    content: Content,
    /// The body so far, if the record is a hello.
    hello: Option<Vec<u8>>,
    /// How many records were marked as data: during the handshake, or since it ended.
    count: u32,
    /// The length of the latest of them.
    last_len: u16,
}

/// Whether the bytes begin a client's hello.
pub fn likeness(bytes: &[u8]) -> Likeness {
    match *bytes {
        [HANDSHAKE, 3, 0..=3, 0..=0x40, _, 1, ..] => Likeness::Yes,
        [HANDSHAKE] | [HANDSHAKE, 3, ..] if bytes.len() <= HEADER => Likeness::TooShort,
        _ => Likeness::No,
    }
}

/// Whether the bytes begin an alert or a record of data, which come after the handshake.
pub fn is_established(bytes: &[u8]) -> bool {
    matches!(record(bytes), Some((21 | DATA, _)))
}

/// The type and the length of the record that the bytes begin.
fn record(bytes: &[u8]) -> Option<(u8, u16)> {
    match *bytes {
        [kind @ 20..=DATA, 3, 0..=3, high @ 0..=0x48, low, ..] => {
            Some((kind, u16::from_be_bytes([high, low])))
        }
        _ => None,
    }
}

impl Tls {
    pub fn new(is_postgres: bool) -> Self {
        Self {
            login: is_postgres.then(PostgresLogin::default),
            ..Self::default()
        }
    }

    /// For a connection whose handshake was not seen.
    pub fn joined() -> Self {
        Self {
            is_handshake_over: true,
            has_ticket: true,
            ..Self::default()
        }
    }

    pub fn is_http2(&self) -> bool {
        self.is_http2 == Some(true)
    }

    /// Whether the client has asked for session tickets. Only some servers send them unasked.
    pub fn expects_ticket(&self) -> bool {
        self.hello(Side::Client).takes_tickets
    }

    /// Makes the rest of the server's current record count as overhead.
    pub fn skip_ticket(&mut self) {
        self.readers[Side::Server as usize].content = Content::Overhead;
    }

    /// Roughly how many bytes this holds on the heap, if it is boxed.
    pub fn weight(&self) -> usize {
        let hellos = self.readers.iter().flat_map(|it| &it.hello);
        size_of::<Self>() + hellos.map(Vec::capacity).sum::<usize>()
    }

    /// Forgets where records begin, because some bytes may have been missed.
    pub fn lose_track(&mut self) {
        (self.readers, self.login) = Default::default();
        (self.is_handshake_over, self.has_ticket) = (true, true);
    }

    /// Consumes bytes of one record. `input` must not be empty.
    pub fn read(&mut self, side: Side, input: &mut Input<'_>) -> Content {
        let reader = &mut self.readers[side as usize];
        if reader.left == 0 {
            if input.fill(&mut reader.header, HEADER) == Ok(false) {
                return Content::Overhead;
            }
            let header = record(&reader.header);
            reader.header.clear();
            let Some((kind, len)) = header else {
                // A header was not captured. The next buffer may begin with one again.
                input.skip(&mut { u64::MAX });
                self.login.take_if(|_| self.is_handshake_over);
                return match self.is_handshake_over {
                    true => Content::Data,
                    false => Content::Overhead,
                };
            };
            let is_hello = !self.is_handshake_over && self.hellos[side as usize].is_none();
            reader.hello = (kind == HANDSHAKE && is_hello).then(Vec::new);
            reader.left = len.into();
            let mut content = self.classify(side, kind, len);
            if content != Content::Overhead && self.login.is_some() {
                self.login.take_if(|it| it.ends_with(side, len));
                (content, self.has_ticket) = (Content::Overhead, true);
            }
            self.readers[side as usize].content = content;
        }
        let reader = &mut self.readers[side as usize];
        let (content, captured) = (reader.content, input.bytes);
        let is_cut = (captured.len() as u64) < reader.left && input.missing != 0;
        let is_whole = input.skip(&mut reader.left);
        if let Some(hello) = &mut reader.hello {
            hello.extend_from_slice(&captured[..captured.len() - input.bytes.len()]);
        }
        if let Some(hello) = reader.hello.take_if(|_| is_whole || is_cut) {
            self.take_hello(side, Hello::parse(&hello));
        }
        content
    }

    fn take_hello(&mut self, side: Side, hello: Hello) {
        self.hellos[side as usize] = Some(hello);
        if side == Side::Client {
            self.has_missed |= hello.has_early_data;
            if !hello.has_http2 || !hello.has_other_protocol {
                self.is_http2 = Some(hello.has_http2);
            }
        } else if hello.cipher.is_some_and(|cipher| cipher >> 8 != 0x13) {
            (self.shows_types, self.is_handshake_over) = (true, true);
            self.is_http2 = Some(hello.has_http2);
        }
    }

    fn hello(&self, side: Side) -> Hello {
        self.hellos[side as usize].unwrap_or_default()
    }

    fn classify(&mut self, side: Side, kind: u8, len: u16) -> Content {
        if kind != DATA {
            // If the server's hello was not captured, the client's answer to it shows the version.
            let is_unclear =
                self.hellos[Side::Server as usize].is_some_and(|it| it.cipher.is_none());
            if (side, kind) == (Side::Client, HANDSHAKE) && is_unclear {
                (self.shows_types, self.is_handshake_over) = (true, true);
            }
            return Content::Overhead;
        } else if self.shows_types {
            return Content::Data;
        } else if !self.is_handshake_over && self.is_of_handshake(side, len) {
            return Content::Overhead;
        }
        let (count, last_len) = self.count(side, len);
        if side == Side::Client {
            return self.classify_clients(count, len);
        }
        match count {
            _ if [ALERT, ALERT + JAVA_PADDING].contains(&len.wrapping_sub(SEAL)) => {
                Content::MaybeAlert
            }
            _ if self.has_ticket || !TICKET.contains(&len) => Content::Data,
            1 => Content::MaybeTicket,
            // OpenSSL sends two tickets, which are equally long.
            2 if len == last_len => Content::SecondTicket,
            _ => Content::Data,
        }
    }

    /// Counts a record. Returns the new count, and the length of the record before.
    fn count(&mut self, side: Side, len: u16) -> (u32, u16) {
        let reader = &mut self.readers[side as usize];
        reader.count = reader.count.saturating_add(1);
        (reader.count, mem::replace(&mut reader.last_len, len))
    }

    fn classify_clients(&mut self, count: u32, len: u16) -> Content {
        const PREFACE: u16 = 24;
        /// The frame that acknowledges the server's settings has only a header.
        const EMPTY_FRAME: u16 = 9;
        let plain = len.wrapping_sub(self.seal.unwrap_or(SEAL));
        if self.is_http2.is_none()
            && self.hello(Side::Client).has_http2
            && matches!(
                (count, plain),
                (1, PREFACE) | (..=HTTP2_OPENING, EMPTY_FRAME)
            )
        {
            self.is_http2 = Some(true);
        }
        match plain {
            ALERT => Content::MaybeAlert,
            _ => Content::Data,
        }
    }

    /// Follows the encrypted part of a handshake of TLS 1.3, which ends with the client's
    /// "Finished". Returns whether a record belongs to it.
    fn is_of_handshake(&mut self, side: Side, len: u16) -> bool {
        let closing = self.readers[Side::Client as usize].count;
        let is_over = match side {
            _ if self.hello(Side::Client).has_early_data => false,
            Side::Client => closing == MOST_CLOSING_RECORDS,
            Side::Server => closing != 0,
        };
        if is_over {
            // "Finished" shared a record with other messages, and data may have followed it.
            self.has_missed |= closing > 1;
            self.end_handshake();
            return false;
        }
        let (count, last_len) = self.count(side, len);
        if side == Side::Client {
            self.seal = self.seal_of_finished(len);
            if self.seal.is_some() {
                self.end_handshake();
            }
        } else if count == 1 {
            self.is_http2 = self.is_http2.or(has_chosen_http2(len));
        } else {
            // Go sends its ticket straight after its own "Finished".
            self.has_ticket |= count > 2 && self.seal_of_finished(last_len) == Some(SEAL);
        }
        true
    }

    fn end_handshake(&mut self) {
        self.is_handshake_over = true;
        for reader in &mut self.readers {
            (reader.count, reader.last_len) = (0, 0);
        }
    }

    /// If a record of this length can be the message "Finished", how much of it is overhead.
    fn seal_of_finished(&self, len: u16) -> Option<u16> {
        const WITH_SHA384: u16 = 0x1302;
        // The message is a header of four bytes and a hash.
        let messages: &[u16] = match self.hello(Side::Server).cipher {
            Some(WITH_SHA384) => &[4 + 48],
            Some(_) => &[4 + 32],
            None => &[4 + 48, 4 + 32],
        };
        let mut seals = messages.iter().map(|it| len.wrapping_sub(*it));
        seals.find(|seal| [SEAL, SEAL + JAVA_PADDING].contains(seal))
    }
}

/// What the length of the server's first encrypted record says about its choice of protocol. Most
/// servers put only their extensions in that record: 6 bytes, then 4 if they accept the host's name,
/// then 7 and the name of the protocol if they choose one.
fn has_chosen_http2(len: u16) -> Option<bool> {
    match len.checked_sub(SEAL + 6)? {
        9 | 13 => Some(true),
        0 | 4 | 15 | 19 => Some(false),
        _ => None,
    }
}
