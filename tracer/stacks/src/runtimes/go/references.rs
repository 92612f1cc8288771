//! Finds the addresses of the variables and types that a function's machine code refers to, which
//! is how they are found in a stripped program.
//!
//! Instructions are not told apart from their operands, so a result may be false, and the caller
//! must check it.

use object::elf::{EM_AARCH64, EM_X86_64};

/// The addresses that `code`, which is linked at `start`, loads from or takes.
pub fn addresses_in(code: &[u8], start: u64, machine: u16) -> Vec<u64> {
    match machine {
        EM_X86_64 => in_x86(code, start),
        EM_AARCH64 => in_arm64(code, start),
        _ => Vec::new(),
    }
}

/// Looks for a 64-bit `mov` or `lea` whose source is relative to `rip`.
fn in_x86(code: &[u8], start: u64) -> Vec<u64> {
    let target = |(at, bytes): (usize, &[u8])| match *bytes {
        [0x48 | 0x4c, 0x8b | 0x8d, mode, a, b, c, d] if mode & 0xc7 == 5 => {
            let next = start.wrapping_add(at as u64 + 7);
            Some(next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
        }
        _ => None,
    };
    code.windows(7).enumerate().filter_map(target).collect()
}

/// Looks for an `adrp` followed by an `add`, `ldr` or `ldp` that uses its page.
fn in_arm64(code: &[u8], start: u64) -> Vec<u64> {
    let target = |(index, pair): (usize, &[[u8; 4]])| {
        let (first, second) = (u32::from_le_bytes(pair[0]), u32::from_le_bytes(pair[1]));
        if first & 0x9f00_0000 != 0x9000_0000 || first & 31 != second >> 5 & 31 {
            return None;
        }
        let pages = ((first >> 5 & 0x7_ffff) << 13 | (first >> 29 & 3) << 11).cast_signed() >> 11;
        let offset = match second >> 22 {
            0x244 => (second >> 10 & 0xfff).cast_signed(),
            0x3e5 => (second >> 10 & 0xfff).cast_signed() * 8,
            0x2a5 => ((second << 10).cast_signed() >> 25) * 8,
            _ => return None,
        };
        let page = start.wrapping_add(4 * index as u64) & !0xfff;
        Some(page.wrapping_add_signed((i64::from(pages) << 12) + i64::from(offset)))
    };
    let pairs = code.as_chunks().0.windows(2);
    pairs.enumerate().filter_map(target).collect()
}
