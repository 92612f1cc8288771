//! Appends members to an open JSON object. Each member is preceded by a comma.

use crate::value::{digits, escape};
use rtrace_model::Nanos;

#[inline]
pub fn key(out: &mut Vec<u8>, key: &str) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(key.as_bytes());
    out.extend_from_slice(b"\":");
}

/// Appends a member whose value is already JSON text.
#[inline]
pub fn raw(out: &mut Vec<u8>, name: &str, value: &str) {
    key(out, name);
    out.extend_from_slice(value.as_bytes());
}

#[inline]
pub fn number(out: &mut Vec<u8>, name: &str, value: impl itoa::Integer) {
    key(out, name);
    digits::decimal(out, value);
}

#[inline]
pub fn optional(out: &mut Vec<u8>, name: &str, value: Option<impl itoa::Integer>) {
    match value {
        Some(value) => number(out, name, value),
        None => raw(out, name, "null"),
    }
}

#[inline]
pub fn time(out: &mut Vec<u8>, name: &str, value: impl Into<Option<Nanos>>) {
    optional(
        out,
        name,
        value.into().map(|time| time.0.min(i64::MAX as u64)),
    );
}

pub fn text(out: &mut Vec<u8>, name: &str, bytes: &[u8]) {
    out.push(b',');
    escape::json_member(out, name, bytes);
}

pub fn quoted(out: &mut Vec<u8>, name: &str, write: impl FnOnce(&mut Vec<u8>)) {
    raw(out, name, "\"");
    write(out);
    out.push(b'"');
}

pub fn address(out: &mut Vec<u8>, name: &str, value: u64) {
    quoted(out, name, |out| digits::address(out, value));
}

pub fn flag(out: &mut Vec<u8>, name: &str, is_set: bool) {
    if is_set {
        raw(out, name, "true");
    }
}

/// Appends a path from the traced program, truncated if necessary. After escaping, and with its
/// `_b64` member, the longest path would not fit in a line.
pub fn path(out: &mut Vec<u8>, name: &str, bytes: &[u8]) {
    const ROOM: usize = 12 << 10;
    const ALWAYS_FITS: usize = ROOM / 8;
    let start = out.len();
    text(out, name, bytes);
    if out.len() - start > ROOM {
        out.truncate(start);
        text(out, name, &bytes[..ALWAYS_FITS.min(bytes.len())]);
        raw(out, "truncated", &format!("[\"{name}\"]"));
    }
}
