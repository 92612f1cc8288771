//! HotSpot's variable-length integers (UNSIGNED5), which encode its line tables and inlining
//! scopes.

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

    /// Reads an unsigned number. Each byte is worth 64 times the one before, and a byte of 192 or
    /// more means that another follows.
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

    /// Reads a signed delta, whose sign is in the lowest bit. Add it with wrapping.
    pub fn difference(&mut self) -> Option<u32> {
        let number = self.number()?;
        Some((number >> 1) ^ (number & 1).wrapping_neg())
    }
}
