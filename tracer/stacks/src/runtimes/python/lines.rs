//! A code object's table of lines, in the three forms that CPython has had.

/// `instruction` is as the frame has it. It is negative before the first.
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

/// Pairs of steps, in bytes and in lines, to each place where a line starts.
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

/// Pairs of a range's length and the step to its line. The lowest step means that it has none.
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

/// Entries whose first byte alone has its top bit set. That byte holds the entry's form, and how
/// many instructions it covers.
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

/// Six bits to a byte, the low ones first, with the sign in the lowest.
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
