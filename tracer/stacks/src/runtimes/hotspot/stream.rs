//! HotSpot's compressed numbers, in which it keeps line numbers and inlined calls.

/// A number takes this many bytes at most.
pub const LONGEST_NUMBER: usize = 5;

pub struct CompressedStream<'a> {
    pub bytes: &'a [u8],
    pub excludes_zero: bool,
}

impl CompressedStream<'_> {
    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    /// Each byte is worth 64 times the one before. One of the highest 64 values says that more follow.
    pub fn number(&mut self) -> Option<u32> {
        let mut sum = 0_u32;
        for place in 0..LONGEST_NUMBER {
            let byte = self.byte()?;
            let digit = byte.checked_sub(self.excludes_zero.into())?;
            sum = sum.wrapping_add(u32::from(digit) << (6 * place));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    /// To be added with wrapping. The lowest bit is the sign.
    pub fn difference(&mut self) -> Option<u32> {
        let number = self.number()?;
        Some((number >> 1) ^ (number & 1).wrapping_neg())
    }
}
