//! Redis: RESP2, RESP3 and inline commands. Only a command's first word is used as its name, and
//! only if it is a known command or the server executes it.

use super::{
    asides::MemcachedUpdate,
    input::{Input, Likeness, Unframed, decimal},
    queue::{Awaited, Expectation, Queue, Sequel},
    redis_commands, route,
};
use rtrace_model::{Protocol, RequestName};

const LONGEST_WORD: usize = 32;
/// Any line of text looks like an inline command, so only these commands identify the protocol.
const COMMON: &str = "AUTH BLPOP BRPOP CLIENT DEL ECHO EVAL EVALSHA EXISTS EXPIRE GET HGET HGETALL HSET INCR INFO LPOP LPUSH LRANGE \
    MGET MSET MULTI PING PUBLISH RPOP RPUSH SADD SET SETEX ZADD";

#[derive(Default)]
pub struct Redis {
    pub requests: CommandReader,
    pub replies: ReplyReader,
}

#[derive(Default)]
pub struct CommandReader {
    line: Vec<u8>,
    is_begun: bool,
    /// How many words of the command are still to come, including the current one.
    words_left: u64,
    words_read: u64,
    /// The bytes left of the current word, including its line ending.
    bytes_left: u64,
    is_word_cut: bool,
    is_client_command: bool,
}

#[derive(Default)]
pub struct ReplyReader {
    line: Vec<u8>,
    /// How many values of the reply are still to come at any depth, including the current one.
    values_left: u64,
    bytes_left: u64,
    is_push: bool,
}

pub fn is_common(command: &[u8]) -> bool {
    COMMON
        .split(' ')
        .any(|name| name.as_bytes().eq_ignore_ascii_case(command))
}

pub fn likeness(bytes: &[u8]) -> Likeness {
    if let [b'*', rest @ ..] = bytes {
        return match rest.iter().take_while(|it| it.is_ascii_digit()).count() {
            0 if rest.is_empty() => Likeness::TooShort,
            digits @ 1..=7 => Likeness::of_prefix(&rest[digits..], b"\r\n$"),
            _ => Likeness::No,
        };
    }
    let len = bytes
        .iter()
        .take_while(|it| it.is_ascii_alphabetic())
        .count();
    match bytes.get(len) {
        None if len <= 7 => Likeness::TooShort,
        Some(b' ' | b'\r' | b'\n') if is_common(&bytes[..len]) => {
            match MemcachedUpdate::parse(bytes) {
                Some(_) => Likeness::No,
                None => Likeness::Yes,
            }
        }
        _ => Likeness::No,
    }
}

impl CommandReader {
    pub fn read(&mut self, input: &mut Input<'_>, queue: &mut Queue) -> Result<(), Unframed> {
        if self.bytes_left != 0 {
            self.word(input, queue);
            return Ok(());
        }
        if !self.is_begun {
            if let [b'\r' | b'\n' | b' ', ..] = input.bytes {
                input.take(1);
                return Ok(());
            }
            queue.begin(Protocol::Redis);
            if !input.bytes.starts_with(b"*") {
                queue.doubt_protocol_of_newest();
            }
            (self.is_begun, self.words_read) = (true, 0);
        }
        if !input.line(&mut self.line)? {
            return Ok(());
        }
        let line = std::mem::take(&mut self.line);
        let count = |digits| decimal(digits).ok_or(Unframed::Malformed);
        match (&line[..], self.words_left) {
            ([b'*', digits @ ..], 0) => match count(digits)? {
                // An empty array gets no reply.
                0 => return Err(Unframed::Malformed),
                words => self.words_left = words,
            },
            (_, 0) => {
                for word in line.split(|byte| *byte == b' ').take(2) {
                    self.interpret(word, queue);
                }
                self.is_begun = false;
            }
            ([b'$', digits @ ..], _) => self.bytes_left = count(digits)?.saturating_add(2),
            _ => return Err(Unframed::Malformed),
        }
        self.line = line;
        self.line.clear();
        Ok(())
    }

    fn word(&mut self, input: &mut Input<'_>, queue: &mut Queue) {
        let wanted = self.bytes_left.saturating_sub(2);
        if self.words_read < 2 && !self.is_word_cut {
            let room = (LONGEST_WORD - self.line.len()) as u64;
            let seen = &input.bytes[..input.bytes.len().min(wanted.min(room) as usize)];
            self.line.extend_from_slice(seen);
            self.is_word_cut = wanted > room || (seen.len() as u64) < wanted && input.missing != 0;
        }
        if input.skip(&mut self.bytes_left) {
            let mut word = std::mem::take(&mut self.line);
            if std::mem::take(&mut self.is_word_cut) {
                word.clear();
            }
            self.interpret(&word, queue);
            word.clear();
            self.line = word;
            self.words_left -= 1;
            self.is_begun = self.words_left != 0;
        }
    }

    fn interpret(&mut self, word: &[u8], queue: &mut Queue) {
        self.words_read += 1;
        if self.words_read == 2 && self.is_client_command && word.eq_ignore_ascii_case(b"REPLY") {
            queue.sequel = Some(Sequel::Unpairable);
        }
        if self.words_read != 1 {
            return;
        }
        let command = word.to_ascii_uppercase();
        self.is_client_command = command == b"CLIENT";
        if command.ends_with(b"SUBSCRIBE") || command == b"MONITOR" {
            queue.expect(Expectation::Stream);
        } else if command == b"EXEC" {
            queue.expect(Expectation::Transaction);
        } else if matches!(&command[..], b"SYNC" | b"PSYNC" | b"REPLCONF") {
            queue.sequel = Some(Sequel::Unpairable);
        }
        let is_of_name = |byte: &u8| byte.is_ascii_uppercase() || b"._-".contains(byte);
        if !(1..=LONGEST_WORD).contains(&command.len()) || !command.iter().all(is_of_name) {
            return;
        }
        let is_inline = self.words_left == 0;
        if redis_commands::is_known(&command) {
            queue.name_newest(Some(RequestName::new(command, false)));
        } else if !is_inline && !route::is_id(word) {
            queue.name_newest_if_it_succeeds(RequestName::new(command, false));
        }
    }
}

impl ReplyReader {
    pub fn read(&mut self, input: &mut Input<'_>, queue: &mut Queue) -> Result<(), Unframed> {
        if self.bytes_left != 0 {
            if input.skip(&mut self.bytes_left) {
                self.end_value(queue);
            }
            return Ok(());
        }
        let first = self.line.first().or(input.bytes.first());
        if first.is_some_and(|kind| !b"+-:_,#($=!*~>%|".contains(kind)) {
            return Err(Unframed::Malformed);
        }
        let is_whole = input.line(&mut self.line);
        let Some((&kind, rest)) = self.line.split_first().filter(|_| is_whole != Ok(false)) else {
            return is_whole.map(drop);
        };
        let is_outermost = self.values_left == 0;
        if is_outermost {
            (self.values_left, self.is_push) = (1, kind == b'>');
        }
        // A transaction fails with the first of its commands that fails.
        let is_unfailed_transaction =
            |it: &Awaited| it.expects == Expectation::Transaction && it.label.error.is_none();
        if matches!(kind, b'-' | b'!')
            && !self.is_push
            && (is_outermost || queue.awaited.front().is_some_and(is_unfailed_transaction))
        {
            // A script can begin its error with anything, even one of its arguments, which may be
            // secret.
            let is_code = |word: &&[u8]| kind == b'-' && word.iter().all(u8::is_ascii_uppercase);
            let first = rest.split(|it| *it == b' ').next();
            queue.fail(first.filter(is_code).unwrap_or_default());
        }
        is_whole?;
        let count = || decimal(rest).ok_or(Unframed::Malformed);
        let members = match kind {
            b'$' | b'*' if rest == b"-1" => 0,
            b'$' | b'=' | b'!' => {
                self.bytes_left = count()?.saturating_add(2);
                self.line.clear();
                return Ok(());
            }
            b'*' | b'~' | b'>' => count()?,
            b'%' => count()?.saturating_mul(2),
            // Attributes come before the value that they describe.
            b'|' => count()?.saturating_mul(2).saturating_add(1),
            _ => 0,
        };
        self.line.clear();
        self.values_left = self.values_left.saturating_add(members);
        self.end_value(queue);
        Ok(())
    }

    fn end_value(&mut self, queue: &mut Queue) {
        self.values_left -= 1;
        if self.values_left != 0 {
            return;
        }
        let oldest = queue.awaited.front();
        if oldest.is_some_and(|it| it.expects == Expectation::Stream && it.label.error.is_none()) {
            queue.sequel = Some(Sequel::Unpairable);
        } else if self.is_push {
            return;
        }
        queue.answer();
    }
}
