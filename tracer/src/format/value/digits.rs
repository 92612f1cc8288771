//! Appends integers.

pub const HEX: &[u8; 16] = b"0123456789abcdef";

#[inline]
pub fn decimal(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// In hex, with no prefix, padded with zeros to `width` digits.
#[inline]
pub fn bare_hex(out: &mut Vec<u8>, value: u64, width: u32) {
    let digits = (16 - value.leading_zeros() / 4).max(width).min(16);
    out.extend(
        (0..digits)
            .rev()
            .map(|digit| HEX[(value >> (4 * digit)) as usize & 15]),
    );
}

/// In hex, always with `0x`.
#[inline]
pub fn address(out: &mut Vec<u8>, value: u64) {
    out.extend_from_slice(b"0x");
    bare_hex(out, value, 1);
}

/// As C's `%#x`, which gives zero no prefix.
#[inline]
pub fn hex(out: &mut Vec<u8>, value: u64) {
    if value == 0 {
        out.push(b'0')
    } else {
        address(out, value)
    }
}

/// As C's `%#03o`.
pub fn octal(out: &mut Vec<u8>, value: u64) {
    let digits = (64 - value.leading_zeros()).div_ceil(3).max(2);
    out.push(b'0');
    out.extend(
        (0..digits)
            .rev()
            .map(|digit| b'0' + (value >> (3 * digit)) as u8 % 8),
    );
}

/// In decimal, padded with zeros to `width` digits.
pub fn padded(out: &mut Vec<u8>, value: u64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}

/// In decimal, padded with spaces to `width` characters.
pub fn right_aligned(out: &mut Vec<u8>, value: i64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b' ');
    out.extend_from_slice(digits);
}
