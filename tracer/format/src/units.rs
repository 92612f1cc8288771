//! Formats times and tasks for people to read.

use super::value::{digits, escape};
use rtrace_model::{Nanos, Task};

pub const SECOND: u64 = 1_000_000_000;

/// Appends a time in seconds with `decimals` places. Spaces pad the integer part to `width`.
#[inline]
pub fn seconds(out: &mut Vec<u8>, Nanos(nanos): Nanos, width: usize, decimals: u8) {
    let mut buffer = itoa::Buffer::new();
    let whole = buffer.format(nanos / SECOND);
    out.resize(out.len() + width.saturating_sub(whole.len()), b' ');
    out.extend_from_slice(whole.as_bytes());
    fraction(out, nanos, decimals);
}

/// Appends the decimal point and the fractional seconds of `nanos`, or nothing if `decimals` is 0.
#[inline]
pub(crate) fn fraction(out: &mut Vec<u8>, nanos: u64, decimals: u8) {
    if decimals == 0 {
        return;
    }
    // Adding one second preserves leading zeros. Its digit is then overwritten by the point.
    let point = out.len();
    digits::decimal(out, (SECOND + nanos % SECOND) as u32);
    out[point] = b'.';
    out.truncate(point + 1 + usize::from(decimals));
}

/// Formats a duration in a suitable unit, such as `1.204 s` or `31.4 us`.
pub fn duration(Nanos(nanos): Nanos) -> String {
    let mut out = Vec::new();
    write_duration(&mut out, Nanos(nanos));
    String::from_utf8_lossy(&out).into_owned()
}

pub fn write_duration(out: &mut Vec<u8>, Nanos(nanos): Nanos) {
    let (scaled, decimals, unit) = match nanos {
        SECOND.. => (nanos, 3, " s"),
        1_000_000.. => (nanos * 1_000, 3, " ms"),
        _ => (nanos * 1_000_000, 1, " us"),
    };
    seconds(out, Nanos(scaled), 0, decimals);
    out.extend_from_slice(unit.as_bytes());
}

/// Appends `comm/tid`.
pub fn write_task(out: &mut Vec<u8>, task: &Task) {
    escape::text(out, task.comm.bytes());
    out.push(b'/');
    match task.tid.0 {
        0 => out.push(b'?'),
        tid => digits::decimal(out, tid),
    }
}

pub fn task(task: &Task) -> String {
    let mut out = Vec::new();
    write_task(&mut out, task);
    String::from_utf8_lossy(&out).into_owned()
}
