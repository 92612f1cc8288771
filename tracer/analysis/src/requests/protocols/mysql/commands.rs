//! The commands of a MySQL client: how to recognise one, and what kind of reply each gets.

use super::packets::{self, HEADER, integer, skip_string};
use crate::requests::protocols::{input::Likeness, queue::MysqlReply};

pub const QUIT: u8 = 0x01;
pub const INIT_DB: u8 = 0x02;
pub const QUERY: u8 = 0x03;
pub const PING: u8 = 0x0e;
pub const CHANGE_USER: u8 = 0x11;
pub const PREPARE: u8 = 0x16;
pub const EXECUTE: u8 = 0x17;
pub const SEND_LONG_DATA: u8 = 0x18;
pub const CLOSE: u8 = 0x19;
pub const RESET: u8 = 0x1a;
pub const SET_OPTION: u8 = 0x1b;
pub const FETCH: u8 = 0x1c;
pub const RESET_CONNECTION: u8 = 0x1f;
/// MariaDB's command that executes a statement for many rows of values.
pub const BULK_EXECUTE: u8 = 0xfa;

/// A login begins with this many bytes of settings, which the user's name follows.
const LOGIN_SETTINGS: usize = 32;
/// How many bytes of a statement must look like text.
const TEXT_SAMPLE: usize = 16;

pub enum Command {
    /// A request, with the name that it has unless a statement gives it a better one.
    Request(MysqlReply, &'static str),
    Login,
    Unanswered,
    /// The server goes on sending without being asked, as in replication.
    Stream,
}

impl Command {
    pub fn of(code: u8) -> Option<Self> {
        use MysqlReply::{OnePacket, Prepared, Results, Rows};
        let (reply, name) = match code {
            QUIT | SEND_LONG_DATA | CLOSE => return Some(Self::Unanswered),
            CHANGE_USER => return Some(Self::Login),
            0x12 | 0x1e | 0x20 | 0x21 => return Some(Self::Stream),
            QUERY => (Results, ""),
            PREPARE => (Prepared, "PREPARE"),
            EXECUTE | BULK_EXECUTE => (Results, "EXECUTE"),
            FETCH => (Rows, "FETCH"),
            RESET => (OnePacket, "RESET STATEMENT"),
            RESET_CONNECTION => (OnePacket, "RESET CONNECTION"),
            INIT_DB => (OnePacket, "USE"),
            PING => (OnePacket, "PING"),
            SET_OPTION => (OnePacket, "SET OPTION"),
            0x04 => (Rows, "FIELD LIST"),
            0x07 => (OnePacket, "REFRESH"),
            0x08 => (OnePacket, "SHUTDOWN"),
            0x09 => (OnePacket, "STATISTICS"),
            0x0a => (Results, "PROCESS INFO"),
            0x0c => (OnePacket, "KILL"),
            0x0d => (OnePacket, "DEBUG"),
            0x15 => (OnePacket, "REGISTER REPLICA"),
            _ => return None,
        };
        Some(Self::Request(reply, name))
    }
}

/// Whether the text is the name of a command, and so has nothing of a statement in it.
pub fn is_name(text: &[u8]) -> bool {
    let mut commands = (0..=u8::MAX).filter_map(Command::of);
    commands.any(|it| matches!(it, Command::Request(_, name) if name.as_bytes() == text))
}

/// Whether the bytes begin a login or one of the usual commands.
pub fn likeness(bytes: &[u8]) -> Likeness {
    let Some((&[low, middle, high, sequence], rest)) = bytes.split_first_chunk() else {
        return Likeness::TooShort;
    };
    let len = packets::length([low, middle, high]);
    let (payload, next) = rest.split_at(len.min(rest.len()));
    match sequence {
        // Only another command can follow a command.
        0 if next.get(HEADER - 1).is_none_or(|it| *it == 0) => command_likeness(payload, len),
        // If the client has asked for TLS, its login is the connection's third packet.
        1 | 2 if len > LOGIN_SETTINGS && high == 0 => login_likeness(payload),
        _ => Likeness::No,
    }
}

/// Whether the bytes are a command's header and no more. A server reads that before the rest.
pub fn is_lone_header(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, 0]) && bytes != [0; HEADER]
}

/// A looser test than [`likeness`], for a connection that is known to be MySQL's.
pub fn may_be_command(bytes: &[u8]) -> bool {
    is_lone_header(bytes)
        || matches!(*bytes, [_, _, _, 0, code, ..] if Command::of(code).is_some())
            && bytes[..3] != [0; 3]
}

fn login_likeness(payload: &[u8]) -> Likeness {
    const PROTOCOL_41: u8 = 0x02;
    // MariaDB uses the last four bytes of the settings, which are otherwise padding too.
    match payload.get(9..LOGIN_SETTINGS - 4) {
        None => Likeness::TooShort,
        Some(padding) if payload[1] & PROTOCOL_41 != 0 && padding.iter().all(|it| *it == 0) => {
            Likeness::Yes
        }
        Some(_) => Likeness::No,
    }
}

/// `payload` is the start of a packet of `len` bytes.
fn command_likeness(payload: &[u8], len: usize) -> Likeness {
    let is_partial = payload.len() < len;
    let is_text = |text: &[u8]| {
        let mut sample = text.iter().take(TEXT_SAMPLE);
        matches!(text, [0..0x80, 0..0x80, ..])
            && sample.all(|it| *it >= b' ' || it.is_ascii_whitespace())
    };
    let is_command = match *payload {
        []
        | [
            QUERY | PREPARE | INIT_DB | EXECUTE | BULK_EXECUTE | SET_OPTION,
            ..,
        ] if is_partial && payload.len() < TEXT_SAMPLE => {
            return Likeness::TooShort;
        }
        [QUERY, ref rest @ ..] => statement_of_query(rest).is_some_and(is_text),
        [PREPARE | INIT_DB, ref text @ ..] => is_text(text),
        // After the statement's id come flags, and a count of iterations that is always 1.
        [EXECUTE, _, _, _, _, 0..0x10, 1, 0, 0, 0, ..] => true,
        [BULK_EXECUTE, _, _, _, _, 0 | 0x40 | 0x80 | 0xc0, 0, ..] => true,
        [SET_OPTION, 0 | 1, 0] => len == 3,
        [QUIT | PING | RESET_CONNECTION] => len == 1,
        [CLOSE | RESET, ..] => len == 5,
        [FETCH, ..] => len == 9,
        _ => false,
    };
    match is_command {
        true => Likeness::Yes,
        false => Likeness::No,
    }
}

/// The statement in the bytes that follow [`QUERY`]. Since MySQL 8.0.23, attributes may come first.
/// The login says whether they do, but so does the second byte, which is 1 only then.
pub fn statement_of_query(mut bytes: &[u8]) -> Option<&[u8]> {
    match *bytes {
        [0, 1, ref text @ ..] => return Some(text),
        [1..=250, 1, ..] | [0xfc, ..] => {}
        _ => return Some(bytes),
    }
    let count = usize::try_from(integer(&mut bytes)?).ok()?;
    bytes.split_off_first().filter(|sets| **sets == 1)?;
    let nulls = bytes.split_off(..count.div_ceil(8))?;
    bytes
        .split_off_first()
        .filter(|has_types| **has_types == 1)?;
    let mut kinds = Vec::new();
    for index in 0..count {
        let kind = bytes.split_off(..2)?[0];
        skip_string(&mut bytes)?;
        kinds.extend((nulls[index / 8] >> (index % 8) & 1 == 0).then_some(kind));
    }
    for kind in kinds {
        skip_value(kind, &mut bytes)?;
    }
    Some(bytes)
}

/// Skips a value in the binary format. `kind` is its column type.
fn skip_value(kind: u8, bytes: &mut &[u8]) -> Option<()> {
    let len = match kind {
        6 => 0,
        1 => 1,
        2 | 13 => 2,
        3 | 4 | 9 => 4,
        5 | 8 => 8,
        // Decimals, times, strings and blobs begin with their lengths.
        0 | 7 | 10..=12 | 15 | 16 | 245.. => return skip_string(bytes),
        _ => return None,
    };
    bytes.split_off(..len).map(drop)
}
