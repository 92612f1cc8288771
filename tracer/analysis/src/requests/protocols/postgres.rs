//! PostgreSQL's protocol, version 3. A request is a simple query, or the messages up to an Execute.
//! Logging in does not count as a request.

use std::mem;

use rustc_hash::FxHashMap;

use super::{
    input::{Input, Likeness, Unframed},
    queue::{Expectation, Queue, Sequel},
    sql,
    sql_tokens::Dialect,
};
use rtrace_model::{Protocol, RequestName};

/// How many bytes at the start of a message are parsed.
const KEPT: usize = 2048;
const MOST_STATEMENTS: usize = 1024;
const LONGEST_IDENTIFIER: usize = 64;
const LONGEST_MESSAGE: u32 = 1 << 30;
/// The first two bytes of a startup message's code: `VERSION_3` for a login, and `SPECIAL` for a
/// request to encrypt or to cancel. `CANCEL` is the last byte of the code that cancels.
const VERSION_3: [u8; 2] = [0, 3];
const SPECIAL: [u8; 2] = [0x04, 0xd2];
const CANCEL: u8 = 0x2e;
/// The SQLSTATEs of a syntax error, of an unknown column or table, and of a statement that the
/// server did not parse because its transaction had failed.
const REJECTED: [&[u8]; 4] = [b"42601", b"42703", b"42P01", b"25P02"];

const READY: Expectation = Expectation::Message(b"Z");
/// CommandComplete, EmptyQueryResponse or PortalSuspended.
const EXECUTED: Expectation = Expectation::Message(b"CIs");
/// The reply is the single byte that says whether the connection will be encrypted.
const ENCRYPTION: Expectation = Expectation::Message(b"");

#[derive(Default)]
pub struct Postgres {
    requests: MessageReader,
    pub replies: MessageReader,
    /// The type of the latest message, while further messages may join its request.
    unfinished: Option<u8>,
    /// The unfinished request has a Parse and no Bind.
    only_prepares: bool,
    /// After an error, the server skips all messages up to the next Sync.
    is_skipping: bool,
    is_in_simple_query: bool,
    statements: FxHashMap<Vec<u8>, RequestName>,
    portals: FxHashMap<Vec<u8>, RequestName>,
}

#[derive(Default)]
pub struct MessageReader {
    header: Vec<u8>,
    body: Vec<u8>,
    /// The bytes left of the message. `None` until its header is complete.
    left: Option<u64>,
    is_cut: bool,
}

pub fn likeness(bytes: &[u8]) -> Likeness {
    match *bytes {
        [0, 0, _, _, high, low, _, _, ..] if [high, low] == SPECIAL => Likeness::Yes,
        // Kafka's request for metadata begins in the same way, but no setting's name follows.
        [0, 0, _, _, high, low, 0, _, ref rest @ ..] if [high, low] == VERSION_3 => {
            match rest.first() {
                None => Likeness::TooShort,
                Some(b'_' | b'a'..=b'z' | b'A'..=b'Z') => Likeness::Yes,
                Some(_) => Likeness::No,
            }
        }
        [0] | [0, 0, ..] if bytes.len() < 8 => Likeness::TooShort,
        [b'Q' | b'P' | b'B'] | [b'Q' | b'P' | b'B', 0, ..] if bytes.len() < 6 => Likeness::TooShort,
        [
            kind @ (b'Q' | b'P' | b'B'),
            0,
            high,
            middle,
            low,
            ref body @ ..,
        ] => {
            let len = u32::from_be_bytes([0, high, middle, low]).saturating_sub(4) as usize;
            let is_text = |it: &u8| *it >= b' ' || it.is_ascii_whitespace();
            let text = body.iter().take_while(|it| is_text(it)).count();
            let is_plausible = match (kind, body.get(text)) {
                (_, None) => text < len,
                (b'Q', Some(0)) => text + 1 == len,
                (_, Some(0)) => text < len && body.get(len).is_none_or(|it| b"BDEHPS".contains(it)),
                _ => false,
            };
            if is_plausible {
                Likeness::Yes
            } else {
                Likeness::No
            }
        }
        _ => Likeness::No,
    }
}

impl MessageReader {
    fn kind(&self, input: &Input<'_>) -> Option<u8> {
        self.header.first().or(input.bytes.first()).copied()
    }

    /// Returns whether the message is complete. Its first `kept` bytes are then in `body`.
    fn read(&mut self, input: &mut Input<'_>, kept: usize) -> Result<bool, Unframed> {
        if self.left.is_none() {
            // A connection's first message has no type, and its length begins with a zero.
            let at = usize::from(self.kind(input) != Some(0));
            if !input.fill(&mut self.header, at + 4)? {
                return Ok(false);
            }
            let len = self.header.last_chunk().map(|it| u32::from_be_bytes(*it));
            let len = len.filter(|len| (4..=LONGEST_MESSAGE).contains(len));
            self.left = Some(u64::from(len.ok_or(Unframed::Malformed)?) - 4);
            self.body.clear();
            self.is_cut = false;
        }
        let left = self.left.get_or_insert_default();
        if !self.is_cut {
            let wanted = (*left as usize).min(kept.saturating_sub(self.body.len()));
            let seen = &input.bytes[..wanted.min(input.bytes.len())];
            self.body.extend_from_slice(seen);
            self.is_cut = seen.len() < wanted && input.missing != 0;
        }
        let is_whole = input.skip(left);
        if is_whole {
            self.left = None;
            self.header.clear();
        }
        Ok(is_whole)
    }
}

/// Splits off the NUL-terminated string at the start of `bytes`. `None` if the NUL is missing.
fn string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = memchr::memchr(0, bytes)?;
    Some((&bytes[..end], &bytes[end + 1..]))
}

fn statement(bytes: &[u8]) -> RequestName {
    string(bytes).map_or_else(
        || sql::name(Dialect::Postgres, bytes, true),
        |(text, _)| sql::name(Dialect::Postgres, text, false),
    )
}

fn prefixed(prefix: &str, text: &[u8], is_cut: bool) -> RequestName {
    RequestName::new([prefix.as_bytes(), text].concat(), is_cut)
}

fn remember(names: &mut FxHashMap<Vec<u8>, RequestName>, key: &[u8], name: Option<RequestName>) {
    if names.len() == MOST_STATEMENTS {
        names.clear();
    }
    match name.filter(|_| key.len() <= LONGEST_IDENTIFIER) {
        Some(name) => names.insert(key.to_vec(), name),
        None => names.remove(key),
    };
}

impl Postgres {
    /// Roughly how many bytes the parser holds on the heap.
    pub fn weight(&self) -> usize {
        let names = self.statements.len() + self.portals.len();
        2 * KEPT + names * (RequestName::LONGEST + 2 * LONGEST_IDENTIFIER)
    }

    /// Forgets the state that may be stale after some of the client's messages were missed.
    pub fn lose_requests(&mut self, queue: &mut Queue) {
        self.requests = MessageReader::default();
        self.statements.remove(&b""[..]);
        self.portals.clear();
        if self.unfinished.take().is_some() {
            queue.expect(READY);
        }
    }

    pub fn request(&mut self, input: &mut Input<'_>, queue: &mut Queue) -> Result<(), Unframed> {
        let kind = self.requests.kind(input).ok_or(Unframed::Unseen)?;
        if self.requests.header.is_empty() {
            self.begin(kind, queue)?;
        }
        // Passwords and the rows of a COPY are not even kept.
        let kept = match kind {
            0 => 4,
            b'Q' | b'P' | b'B' | b'E' => KEPT,
            _ => 0,
        };
        if self.requests.read(input, kept)? {
            let body = mem::take(&mut self.requests.body);
            self.interpret(kind, &body, queue);
            self.requests.body = body;
        }
        Ok(())
    }

    fn begin(&mut self, kind: u8, queue: &mut Queue) -> Result<(), Unframed> {
        let begins = match kind {
            b'Q' | b'F' => true,
            // A Close is part of the unfinished request, if there is one.
            b'C' => self.unfinished.is_none(),
            b'P' | b'B' | b'D' | b'E' => matches!(self.unfinished, None | Some(b'E')),
            0 | b'S' | b'H' | b'X' | b'p' | b'd' | b'c' | b'f' => false,
            _ => return Err(Unframed::Malformed),
        };
        if begins || matches!(kind, b'P' | b'B' | b'D' | b'E') && queue.awaited.is_empty() {
            queue.begin(Protocol::Postgres);
            (self.unfinished, self.only_prepares) = (Some(kind), false);
            self.is_in_simple_query = kind == b'Q';
            let name = match kind {
                b'C' => "CLOSE",
                b'D' => "DESCRIBE",
                b'F' => "FUNCTION CALL",
                _ => return Ok(()),
            };
            queue.name_newest(Some(prefixed(name, b"", false)));
        }
        Ok(())
    }

    fn interpret(&mut self, kind: u8, body: &[u8], queue: &mut Queue) {
        match kind {
            0 => match *body {
                [_, _, _, CANCEL] if body.starts_with(&SPECIAL) => {
                    queue.begin_hidden(Expectation::Usual);
                }
                _ if body.starts_with(&SPECIAL) => queue.begin_hidden(ENCRYPTION),
                _ => queue.begin_hidden(READY),
            },
            b'Q' | b'F' => {
                if kind == b'Q' {
                    queue.name_newest(Some(statement(body)));
                }
                queue.expect(READY);
                self.unfinished = None;
            }
            b'P' => {
                let parsed = string(body).map(|(key, text)| (key, statement(text)));
                let (key, name) = parsed.unzip();
                remember(&mut self.statements, key.unwrap_or_default(), name.clone());
                queue.name_newest(name);
                (self.unfinished, self.only_prepares) = (Some(kind), true);
            }
            b'B' => {
                let (portal, rest) = string(body).unwrap_or_default();
                let name = string(rest).and_then(|(key, _)| {
                    let known = self.statements.get(key).cloned();
                    known.or_else(|| (!key.is_empty()).then(|| prefixed("EXECUTE ", key, false)))
                });
                remember(&mut self.portals, portal, name.clone());
                queue.name_newest(name);
                (self.unfinished, self.only_prepares) = (Some(kind), false);
            }
            b'E' => {
                if let Some((portal, _)) = string(body) {
                    queue.name_newest(self.portals.get(portal).cloned());
                }
                queue.expect(EXECUTED);
                (self.unfinished, self.only_prepares) = (Some(kind), false);
            }
            b'D' => self.unfinished = Some(kind),
            b'S' | b'H' => self.flush(kind == b'S', queue),
            _ => {}
        }
    }

    /// Handles a Sync or a Flush, after which the client waits for a reply.
    fn flush(&mut self, is_sync: bool, queue: &mut Queue) {
        let last = self.unfinished.take().filter(|_| !queue.awaited.is_empty());
        if mem::take(&mut self.only_prepares)
            && let Some(name) = queue
                .awaited
                .back_mut()
                .and_then(|it| it.label.name.as_mut())
        {
            *name = prefixed("PREPARE ", &name.text, name.is_cut);
        }
        match (last, is_sync) {
            (None, true) => queue.begin_hidden(READY),
            (Some(_), true) => queue.expect(READY),
            (Some(b'P'), false) => queue.expect(Expectation::Message(b"1")),
            (Some(b'B'), false) => queue.expect(Expectation::Message(b"2")),
            (Some(b'C'), false) => queue.expect(Expectation::Message(b"3")),
            (Some(b'D'), false) => queue.expect(Expectation::Message(b"Tn")),
            (_, false) => self.unfinished = last,
        }
    }

    pub fn reply(&mut self, input: &mut Input<'_>, queue: &mut Queue) -> Result<(), Unframed> {
        let kind = self.replies.kind(input).ok_or(Unframed::Unseen)?;
        if queue.expected() == Some(ENCRYPTION) {
            input.take(1);
            queue.sequel = (kind != b'N').then_some(Sequel::Turns);
            queue.answer();
            return Ok(());
        } else if !b"123ACDEGHIKNRSTVWZcdnstv".contains(&kind) {
            return Err(Unframed::Malformed);
        }
        if !self
            .replies
            .read(input, if kind == b'E' { 64 } else { 0 })?
        {
            return Ok(());
        }
        match (kind, queue.expected()) {
            (b'Z', _) => {
                let is_skipping = mem::take(&mut self.is_skipping);
                while let Some(expected) = queue.expected() {
                    if is_skipping {
                        queue.fail(b"SKIPPED");
                    } else if expected != READY {
                        return Err(Unframed::Malformed);
                    }
                    queue.answer();
                    if expected == READY {
                        return Ok(());
                    }
                }
                queue.note_surplus();
            }
            (b'E', Some(expected)) => {
                let mut fields = self.replies.body.split(|byte| *byte == 0);
                let code = fields.find_map(|field| field.strip_prefix(b"C"));
                queue.fail(code.filter(|code| code.len() == 5).unwrap_or_default());
                if code.is_some_and(|code| REJECTED.contains(&code))
                    && let Some(name) = queue
                        .awaited
                        .front_mut()
                        .and_then(|it| it.label.name.as_mut())
                {
                    *name = sql::name_of_rejected(Dialect::Postgres, name);
                }
                if expected != READY {
                    self.is_skipping = true;
                    queue.answer();
                }
            }
            // The server ignores a Sync during a COPY, so the client sends another.
            (b'G', Some(READY)) if !self.is_in_simple_query && queue.awaited.len() == 1 => {
                queue.expect(EXECUTED);
                self.unfinished = Some(b'E');
            }
            (b'W', _) => {
                queue.sequel = Some(Sequel::Unpairable);
                queue.answer();
            }
            (_, Some(Expectation::Message(kinds))) if kinds.contains(&kind) => queue.answer(),
            _ => {}
        }
        Ok(())
    }
}
