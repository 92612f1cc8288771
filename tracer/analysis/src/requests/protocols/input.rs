//! The bytes of a stream as a trace has them: split at any point, and with gaps that were not
//! captured.

/// One buffer of a syscall.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub bytes: &'a [u8],
    /// How many further bytes were transferred but not captured.
    pub missing: u64,
}

/// Why a parser no longer knows where messages begin.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Unframed {
    /// The bytes that mark the boundary were not captured.
    Unseen,
    Malformed,
}

/// Whether some bytes are the start of a request.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Likeness {
    No,
    TooShort,
    Yes,
}

/// The most bytes that are kept of one line.
const LINE: usize = 64;

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.missing == 0
    }

    /// Consumes up to `most` of the captured bytes.
    pub fn take(&mut self, most: usize) -> &'a [u8] {
        let (taken, rest) = self.bytes.split_at(most.min(self.bytes.len()));
        self.bytes = rest;
        taken
    }

    /// Skips up to `left` bytes, captured or not, and subtracts them. Returns whether none are
    /// left.
    pub fn skip(&mut self, left: &mut u64) -> bool {
        *left -= self
            .take(usize::try_from(*left).unwrap_or(usize::MAX))
            .len() as u64;
        let unseen = self.missing.min(*left);
        self.missing -= unseen;
        *left -= unseen;
        *left == 0
    }

    /// Appends to `line`, without the line ending. Returns whether the line is complete.
    pub fn line(&mut self, line: &mut Vec<u8>) -> Result<bool, Unframed> {
        let end = memchr::memchr(b'\n', self.bytes);
        let text = self.take(end.unwrap_or(usize::MAX));
        line.extend(text.iter().take(LINE.saturating_sub(line.len())));
        if end.is_some() {
            self.take(1);
            line.pop_if(|last| *last == b'\r');
        }
        self.unless_hole(end.is_some())
    }

    /// Appends to `buffer`, up to a length of `len`. Returns whether it has reached that length.
    pub fn fill(&mut self, buffer: &mut Vec<u8>, len: usize) -> Result<bool, Unframed> {
        buffer.extend_from_slice(self.take(len.saturating_sub(buffer.len())));
        self.unless_hole(buffer.len() >= len)
    }

    fn unless_hole(&self, is_whole: bool) -> Result<bool, Unframed> {
        match is_whole || self.missing == 0 {
            true => Ok(is_whole),
            false => Err(Unframed::Unseen),
        }
    }
}

impl Likeness {
    pub fn of_prefix(bytes: &[u8], prefix: &[u8]) -> Self {
        if bytes.starts_with(prefix) {
            Self::Yes
        } else if prefix.starts_with(bytes) {
            Self::TooShort
        } else {
            Self::No
        }
    }
}

pub fn decimal(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}
