//! Decodes a code object's line table, in the formats of CPython 3.9, 3.10, and 3.11 onwards.

/// The line of `instruction`, which is an index in 3.10 and a byte offset in other versions. It is
/// negative if the frame has not started running.
pub fn line_at(minor: u16, table: &[u8], first_line: i32, instruction: i32) -> Option<u32> {
    let first = i64::from(first_line);
    let line = match (minor, i64::from(instruction)) {
        (_, ..0) => Some(first),
        (9, offset) => Some(by_starts(table, first, offset)),
        (10, index) => by_ranges(table, first, 2 * index),
        (_, offset) => by_locations(table, first, offset),
    };
    line?.try_into().ok().filter(|line| *line != 0)
}

/// Decodes 3.9's `co_lnotab`: pairs of a byte delta and a line delta, one for the start of each
/// line.
fn by_starts(table: &[u8], mut line: i64, mut offset: i64) -> i64 {
    for &[bytes, lines] in table.as_chunks().0 {
        offset -= i64::from(bytes);
        if offset < 0 {
            break;
        }
        line += i64::from(lines.cast_signed());
    }
    line
}

/// Decodes 3.10's `co_linetable`: pairs of a range's length and its line delta. -128 means no line.
fn by_ranges(table: &[u8], mut line: i64, mut offset: i64) -> Option<i64> {
    for &[bytes, lines] in table.as_chunks().0 {
        let step = Some(lines.cast_signed()).filter(|step| *step != i8::MIN);
        line += i64::from(step.unwrap_or(0));
        offset -= i64::from(bytes);
        if offset < 0 {
            return step.map(|_| line);
        }
    }
    None
}

/// Decodes the location table of 3.11 onwards. Only an entry's first byte has its top bit set. That
/// byte holds the entry's form, and how many instructions it covers.
fn by_locations(table: &[u8], mut line: i64, mut offset: i64) -> Option<i64> {
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line += match form {
            11 | 12 => i64::from(form - 10),
            13 | 14 => signed_number(&entry[1..]),
            _ => 0,
        };
        offset -= 2 * (i64::from(entry[0] & 7) + 1);
        if offset < 0 {
            return (form != 15).then_some(line);
        }
    }
    None
}

/// Decodes a signed varint: six bits per byte, low bits first, with the sign in the lowest bit.
fn signed_number(bytes: &[u8]) -> i64 {
    let len = bytes
        .iter()
        .take(5)
        .take_while(|byte| *byte & 0x40 != 0)
        .count()
        + 1;
    let number = bytes
        .iter()
        .take(len)
        .rfold(0, |number, byte| number << 6 | i64::from(byte & 0x3f));
    if number & 1 == 0 {
        number >> 1
    } else {
        -(number >> 1)
    }
}
