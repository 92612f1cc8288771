//! Paths and other names from a traced program, as cells of text.

use crate::value::escape;

/// The name in at most `room` characters. It loses its middle, and keeps more of its end.
pub fn shorten(name: &str, room: usize) -> String {
    let length = name.chars().count();
    if length <= room {
        return name.into();
    }
    let (head, tail) = (room / 3, (room - room / 3).saturating_sub(1));
    let (start, end) = (name.chars().take(head), name.chars().skip(length - tail));
    start.chain(['…']).chain(end).collect()
}

/// Bytes from the traced program, escaped.
pub fn shown(name: &[u8]) -> String {
    let mut text = Vec::new();
    escape::text(&mut text, name);
    String::from_utf8_lossy(&text).into_owned()
}
