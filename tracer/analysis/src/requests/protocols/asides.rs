//! Messages from a client that get no reply. Taken for the start of a request, such a message would
//! hide the protocol of the real request, or add the idle time before that to its latency.

use super::input::{Likeness, decimal};

const PROXY_2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const LONGEST_PROXY_1: usize = 107;
/// A key has up to 250 bytes.
const LONGEST_MEMCACHED_LINE: usize = 400;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Aside {
    TooShort,
    /// The message has this many bytes, which may be more than were given.
    Of(u64),
}

/// The header in which a load balancer names the real client, in version 1 or 2 of the PROXY
/// protocol.
pub fn proxy_header(bytes: &[u8]) -> Option<Aside> {
    match (Likeness::of_prefix(bytes, PROXY_2), bytes.get(14..16)) {
        (Likeness::No, _) => {}
        (_, Some(&[high, low])) => {
            return Some(Aside::Of(16 + u64::from(u16::from_be_bytes([high, low]))));
        }
        _ => return Some(Aside::TooShort),
    }
    let starts = [&b"PROXY TCP4 "[..], b"PROXY TCP6 ", b"PROXY UNKNOWN"];
    if starts.map(|it| Likeness::of_prefix(bytes, it)) == [Likeness::No; 3] {
        return None;
    }
    match line(bytes, LONGEST_PROXY_1) {
        Some(line) => Some(Aside::Of(line.len() as u64)),
        None => (bytes.len() < LONGEST_PROXY_1).then_some(Aside::TooShort),
    }
}

/// MySQL's command that closes a prepared statement, also on a compressed connection, or its packet
/// that announces TLS.
pub fn mysql(bytes: &[u8]) -> Option<Aside> {
    const CLOSE_STATEMENT: u8 = 0x19;
    const USES_TLS: u8 = 0x08;
    match *bytes {
        [5, 0, 0, 0, CLOSE_STATEMENT, ..] => Some(Aside::Of(4 + 5)),
        [9, 0, 0, 0, 0, 0, 0, 5, 0, 0, 0, CLOSE_STATEMENT, ..] => Some(Aside::Of(7 + 4 + 5)),
        [32, 0, 0, 1, _, flags, ..] if flags & USES_TLS != 0 => Some(Aside::Of(4 + 32)),
        // The server reads a packet's header first.
        [5, 0, 0, 0] | [9, 0, 0, 0, 0, 0, 0] | [32, 0, 0, 1] => Some(Aside::TooShort),
        _ => None,
    }
}

/// A command of memcached's text protocol that changes a key.
pub struct MemcachedUpdate {
    /// Includes the value that follows the command's line.
    pub len: u64,
    pub wants_reply: bool,
}

impl MemcachedUpdate {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let verb = bytes.split(|byte| *byte == b' ').next()?;
        let (numbers, has_value) = match verb {
            b"set" | b"add" | b"replace" | b"append" | b"prepend" => (3, true),
            b"cas" => (4, true),
            b"incr" | b"decr" | b"touch" => (1, false),
            b"delete" => (0, false),
            _ => return None,
        };
        let line = line(bytes, LONGEST_MEMCACHED_LINE)?;
        let mut words = line.trim_ascii_end().split(|byte| *byte == b' ').skip(2);
        let mut value_len = 0;
        for index in 0..numbers {
            let word = words.next()?;
            // A time to live may be negative.
            let number = decimal(word.strip_prefix(b"-").unwrap_or(word))?;
            if has_value && index == 2 {
                value_len = number.saturating_add(2);
            }
        }
        let wants_reply = match (words.next(), words.next()) {
            (None, _) => true,
            (Some(b"noreply"), None) => false,
            _ => return None,
        };
        Some(Self {
            len: value_len.saturating_add(line.len() as u64),
            wants_reply,
        })
    }
}

/// The first line with its ending, if that comes within `longest` bytes.
fn line(bytes: &[u8], longest: usize) -> Option<&[u8]> {
    let end = memchr::memchr(b'\n', &bytes[..bytes.len().min(longest)])?;
    Some(&bytes[..=end])
}
