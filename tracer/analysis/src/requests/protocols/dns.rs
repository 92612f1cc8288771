//! DNS messages in datagrams. Only what pairs a reply with its query is read, and no name is kept.

use std::hash::Hasher;

use rustc_hash::FxHasher;

pub const HEADER: usize = 12;
/// A header, the longest name, and a question's type and class.
pub const PARSED: usize = HEADER + 255 + 4;
const LONGEST_LABEL: u8 = 63;
/// The names of the response codes from 1 on.
const ERRORS: [&str; 5] = ["FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED"];

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Message {
    id: u16,
    /// A hash of the question. A reply that refuses its query may leave the question out.
    question: Option<u64>,
    pub is_reply: bool,
    code: u8,
}

impl Message {
    /// Returns `None` unless the bytes are an ordinary query or a reply to one. The test is strict
    /// enough for datagrams on any port. `is_cut` means that the datagram had further bytes.
    pub fn parse(bytes: &[u8], is_cut: bool) -> Option<Self> {
        const REPLY: u16 = 0x8000;
        const OPCODE: u16 = 0x7800;
        let (header, rest) = bytes.split_first_chunk::<HEADER>()?;
        let [id, flags, questions, answers, authorities, extras] =
            std::array::from_fn(|at| u16::from_be_bytes([header[2 * at], header[2 * at + 1]]));
        let (is_reply, code) = (flags & REPLY != 0, (flags & 0xf) as u8);
        let question = match (is_reply, questions, answers, authorities, extras) {
            _ if flags & OPCODE != 0 => return None,
            (false, 1, 0, 0, ..=2) | (true, 1, ..) => Some(question(rest, is_cut)?),
            (true, 0, 0, 0, ..=1) if code != 0 => None,
            _ => return None,
        };
        Some(Self {
            id,
            question,
            is_reply,
            code,
        })
    }

    /// Whether the two messages belong to the same query.
    pub fn matches(&self, other: &Self) -> bool {
        let questions = self.question.zip(other.question);
        self.id == other.id && questions.is_none_or(|(one, other)| one == other)
    }

    /// The error that a reply reports, if any.
    pub fn error(&self) -> Option<&'static str> {
        let index = usize::from(self.code.checked_sub(1)?);
        Some(ERRORS.get(index).unwrap_or(&"ERR"))
    }
}

/// A hash of the question at the start of `bytes`, or of as much of it as was captured.
fn question(bytes: &[u8], is_cut: bool) -> Option<u64> {
    let mut end = 0;
    while let Some(len @ 1..=LONGEST_LABEL) = bytes.get(end) {
        end += 1 + usize::from(*len);
    }
    let question = match bytes.get(end..).unwrap_or_default() {
        // The classes are the Internet, Chaos and "any".
        [0, _, _, 0, 1 | 3 | 255, ..] => &bytes[..end + 5],
        rest @ ([] | [0, ..]) if is_cut && rest.len() < 5 => bytes,
        _ => return None,
    };
    let mut hasher = FxHasher::default();
    for byte in question {
        hasher.write_u8(byte.to_ascii_lowercase());
    }
    Some(hasher.finish())
}
