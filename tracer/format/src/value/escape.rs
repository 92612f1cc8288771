//! Escapes arbitrary bytes for terminals and for JSON.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::digits::HEX;
use rtrace_model::failure::needs_escape;

/// Which strings are shown in hex.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Hex {
    #[default]
    Never,
    /// `-x`: strings that are not ASCII text.
    Binary,
    /// `-xx`: all strings.
    Always,
}

#[inline]
fn is_plain(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\')
}

/// Whether no byte needs escaping. Having no early exit lets the compiler vectorise the loop.
#[inline]
fn all_plain(bytes: &[u8]) -> bool {
    bytes.iter().fold(true, |all, &byte| all & is_plain(byte))
}

/// Appends `bytes` with C escapes and no quotes. The result is printable ASCII.
#[inline]
pub fn text(out: &mut Vec<u8>, bytes: &[u8]) {
    if all_plain(bytes) {
        out.extend_from_slice(bytes)
    } else {
        text_escaping(out, bytes, b"")
    }
}

/// Like [`text`], and escapes the bytes of `also` too.
pub(super) fn text_escaping(out: &mut Vec<u8>, bytes: &[u8], also: &[u8]) {
    out.reserve(4 * bytes.len());
    for (index, &byte) in bytes.iter().enumerate() {
        match byte {
            _ if is_plain(byte) && !also.contains(&byte) => out.push(byte),
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            b'\t'..=b'\r' => out.extend_from_slice(&[b'\\', b"tnvfr"[usize::from(byte - b'\t')]]),
            _ => {
                let [high, middle, low] =
                    [byte >> 6, byte >> 3 & 7, byte & 7].map(|digit| b'0' + digit);
                // A short escape would swallow a digit that follows it.
                if byte >= 0o100 || matches!(bytes.get(index + 1), Some(b'0'..=b'7')) {
                    out.extend_from_slice(&[b'\\', high, middle, low]);
                } else if byte >= 0o10 {
                    out.extend_from_slice(&[b'\\', middle, low]);
                } else {
                    out.extend_from_slice(&[b'\\', low]);
                }
            }
        }
    }
}

impl Hex {
    pub(super) fn applies(self, bytes: &[u8]) -> bool {
        match self {
            Self::Never => false,
            Self::Binary => bytes
                .iter()
                .any(|byte| !matches!(byte, b' '..=b'~' | b'\t'..=b'\r')),
            Self::Always => true,
        }
    }
}

pub(super) fn text_in_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    out.reserve(4 * bytes.len());
    for &byte in bytes {
        out.extend_from_slice(&[
            b'\\',
            b'x',
            HEX[usize::from(byte >> 4)],
            HEX[usize::from(byte & 15)],
        ]);
    }
}

/// Appends `bytes` as a C string, with its quotes.
#[inline]
pub fn quoted(out: &mut Vec<u8>, bytes: &[u8], hex: Hex) {
    out.push(b'"');
    if hex.applies(bytes) {
        text_in_hex(out, bytes)
    } else {
        text(out, bytes)
    }
    out.push(b'"');
}

/// Appends `bytes` as a JSON string, and returns whether they were valid UTF-8. Invalid sequences
/// become U+FFFD. Each character that [`needs_escape`] is escaped, since JSON is often printed to a
/// terminal.
#[inline]
pub fn json_string(out: &mut Vec<u8>, bytes: &[u8]) -> bool {
    out.push(b'"');
    let exact = if all_plain(bytes) {
        out.extend_from_slice(bytes);
        true
    } else {
        json_escaping(out, bytes)
    };
    out.push(b'"');
    exact
}

fn json_escaping(out: &mut Vec<u8>, bytes: &[u8]) -> bool {
    out.reserve(6 * bytes.len());
    let mut exact = true;
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' => out.extend_from_slice(&[b'\\', character as u8]),
                ' '..='~' => out.push(character as u8),
                '\n' => out.extend_from_slice(b"\\n"),
                '\r' => out.extend_from_slice(b"\\r"),
                '\t' => out.extend_from_slice(b"\\t"),
                _ => json_character(out, character),
            }
        }
        if !chunk.invalid().is_empty() {
            out.extend_from_slice("\u{fffd}".as_bytes());
            exact = false;
        }
    }
    exact
}

fn json_character(out: &mut Vec<u8>, character: char) {
    if !needs_escape(character) {
        return out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
    for &mut unit in character.encode_utf16(&mut [0; 2]) {
        let [a, b, c, d] = [12, 8, 4, 0].map(|shift| HEX[usize::from(unit) >> shift & 15]);
        out.extend_from_slice(&[b'\\', b'u', a, b, c, d]);
    }
}

/// Serialises `value`, escaping each character that [`needs_escape`]. Of those, serde_json escapes
/// only ASCII control characters.
pub fn json(value: &serde_json::Value) -> String {
    let text = value.to_string();
    if !text.contains(needs_escape) {
        return text;
    }
    // Such characters can only be inside strings.
    let mut escaped = Vec::new();
    text.chars().for_each(|it| json_character(&mut escaped, it));
    String::from_utf8_lossy(&escaped).into_owned()
}

/// Appends `bytes` in Base64, as a JSON string.
pub fn json_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    let written = STANDARD.encode_slice(bytes, &mut out[start..]).unwrap_or(0);
    out.truncate(start + written);
    out.push(b'"');
}

/// Appends `"key":"…"`, and then `,"key_b64":"…"` if `bytes` is not UTF-8.
#[inline]
pub fn json_member(out: &mut Vec<u8>, key: &str, bytes: &[u8]) {
    out.push(b'"');
    out.extend_from_slice(key.as_bytes());
    out.extend_from_slice(b"\":");
    if !json_string(out, bytes) {
        json_exact_key(out, key);
        json_base64(out, bytes);
    }
}

pub(super) fn json_exact_key(out: &mut Vec<u8>, key: &str) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(key.as_bytes());
    out.extend_from_slice(b"_b64\":");
}
