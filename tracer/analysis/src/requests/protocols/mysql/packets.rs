//! Splits one direction of a MySQL connection into packets.

use std::mem;

use crate::requests::protocols::input::{Input, Unframed};

/// A packet's header is its length in three bytes, and a sequence number.
pub const HEADER: usize = 4;
/// A packet of this length is continued in the next.
pub const LONGEST: usize = 0xff_ffff;

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub len: usize,
    /// Is 0 in a command's first packet, and counts on through the reply. It wraps round.
    pub sequence: u8,
    /// The packet holds more of the previous packet's payload.
    pub is_continuation: bool,
}

#[derive(Default)]
pub struct PacketReader {
    header_bytes: Vec<u8>,
    /// The packet that is being read, once its header is complete.
    current: Option<Header>,
    /// The bytes left of the current packet.
    left: u64,
    was_longest: bool,
    /// The start of the current packet's payload.
    pub payload: Vec<u8>,
}

pub fn length([low, middle, high]: [u8; 3]) -> usize {
    u32::from_le_bytes([low, middle, high, 0]) as usize
}

impl PacketReader {
    /// The current packet's header, if that is complete.
    pub fn header(&mut self, input: &mut Input<'_>) -> Result<Option<Header>, Unframed> {
        if self.current.is_none()
            && input.fill(&mut self.header_bytes, HEADER)?
            && let [low, middle, high, sequence] = self.header_bytes[..]
        {
            let len = length([low, middle, high]);
            self.current = Some(Header {
                len,
                sequence,
                is_continuation: mem::replace(&mut self.was_longest, len == LONGEST),
            });
            self.left = len as u64;
            self.header_bytes.clear();
            self.payload.clear();
        }
        Ok(self.current)
    }

    /// Reads until `payload` has `most` bytes or the whole packet. Returns whether it has, and an
    /// error if the bytes that it lacks were not captured.
    pub fn keep(&mut self, input: &mut Input<'_>, most: usize) -> Result<bool, Unframed> {
        let before = self.payload.len();
        let wanted = most.min(before + self.left as usize);
        let is_kept = input.fill(&mut self.payload, wanted);
        self.left -= (self.payload.len() - before) as u64;
        is_kept
    }

    /// Skips the rest of the packet. Returns whether it has ended.
    pub fn finish(&mut self, input: &mut Input<'_>) -> bool {
        let has_ended = input.skip(&mut self.left);
        self.current.take_if(|_| has_ended);
        has_ended
    }
}

/// Splits off an integer in the protocol's encoding of one, three, four or nine bytes.
pub fn integer(bytes: &mut &[u8]) -> Option<u64> {
    let len = match *bytes.split_off_first()? {
        small @ ..=250 => return Some(small.into()),
        0xfc => 2,
        0xfd => 3,
        0xfe => 8,
        _ => return None,
    };
    let digits = bytes.split_off(..len)?.iter().rev();
    Some(digits.fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

/// Skips a string that begins with its length.
pub fn skip_string(bytes: &mut &[u8]) -> Option<()> {
    let len = usize::try_from(integer(bytes)?).ok()?;
    bytes.split_off(..len).map(drop)
}

pub fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}
