//! Appends integers to a buffer as text.

pub(crate) const HEX: &[u8; 16] = b"0123456789abcdef";

#[inline]
pub fn decimal(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Appends `value` in hex with no prefix, padded with zeros to `width` digits.
#[inline]
pub fn bare_hex(out: &mut Vec<u8>, value: u64, width: u32) {
    let digits = (16 - value.leading_zeros() / 4).max(width).min(16);
    let (end, value) = (
        out.len() + digits as usize,
        value.unbounded_shl(64 - 4 * digits),
    );
    // Copy all 16 digits and then truncate: a fixed-length copy needs no call to memcpy.
    out.extend_from_slice(
        [
            eight_digits((value >> 32) as u32),
            eight_digits(value as u32),
        ]
        .as_flattened(),
    );
    out.truncate(end);
}

/// Converts `value` to eight hex digits in parallel, one in each byte of a `u64`.
#[inline]
fn eight_digits(value: u32) -> [u8; 8] {
    const EACH: u64 = u64::from_ne_bytes([1; 8]);
    let mut spread = u64::from(value);
    spread = (spread | spread << 16) & 0x0000_ffff_0000_ffff;
    spread = (spread | spread << 8) & 0x00ff_00ff_00ff_00ff;
    spread = (spread | spread << 4) & (0xf * EACH);
    let letters = (spread + 6 * EACH) >> 4 & EACH;
    (spread + u64::from(b'0') * EACH + letters * u64::from(b'a' - b'9' - 1)).to_be_bytes()
}

/// Appends `value` in hex, always with `0x`.
#[inline]
pub fn address(out: &mut Vec<u8>, value: u64) {
    out.extend_from_slice(b"0x");
    bare_hex(out, value, 1);
}

/// Appends `value` like C's `%#x`, which prints zero without a prefix.
#[inline]
pub fn hex(out: &mut Vec<u8>, value: u64) {
    if value == 0 {
        out.push(b'0')
    } else {
        address(out, value)
    }
}

/// Appends `value` like C's `%#03o`.
pub fn octal(out: &mut Vec<u8>, value: u64) {
    let digits = (64 - value.leading_zeros()).div_ceil(3).max(2);
    out.push(b'0');
    out.extend(
        (0..digits)
            .rev()
            .map(|digit| b'0' + (value >> (3 * digit)) as u8 % 8),
    );
}

/// Appends `value` in decimal, padded with zeros to `width` digits.
pub fn padded(out: &mut Vec<u8>, value: u64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}

/// Appends `value` in decimal, padded with spaces to `width` characters.
pub fn right_aligned(out: &mut Vec<u8>, value: i64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b' ');
    out.extend_from_slice(digits);
}

#[cfg(test)]
mod tests {
    #[test]
    fn hex_is_as_the_standard_library_writes_it() {
        for value in (0..64)
            .flat_map(|shift| [0, 0x9a, 0x0123_4567_89ab_cdef, u64::MAX].map(|it| it >> shift))
        {
            for width in [1, 5, 16] {
                let mut out = Vec::new();
                super::bare_hex(&mut out, value, width);
                assert_eq!(out, format!("{value:00$x}", width as usize).as_bytes());
            }
        }
    }
}
