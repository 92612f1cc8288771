//! A statement as a name: without its literals and comments, where secrets are.

use crate::model::RequestName;

fn is_of_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// `text` may be only the start of the statement.
pub fn name(text: &[u8], mut is_cut: bool) -> RequestName {
    let (mut name, mut rest) = (Vec::new(), text);
    let mut word: &[u8] = &[];
    while let [first, after @ ..] = rest {
        let run = |test: fn(&u8) -> bool| 1 + after.iter().take_while(|it| test(it)).count();
        let is_password = word.eq_ignore_ascii_case(b"password");
        let (len, shown): (Option<usize>, Option<&[u8]>) = match (first, after) {
            (b'-', [b'-', ..]) => (Some(run(|it| !b"\r\n".contains(it))), Some(b" ")),
            (b'/', [b'*', ..]) => (comment(rest), Some(b" ")),
            (b'\'', _) => {
                let is_prefixed = word.eq_ignore_ascii_case(b"e") && name.ends_with(word);
                (string(rest, is_prefixed), Some(b"?"))
            }
            (b'"', _) => {
                let len = memchr::memchr(b'"', after).map(|end| end + 2);
                // It is an error to quote a password so, but an easy one.
                (len, (is_password || len.is_none()).then_some(b"?"))
            }
            (b'$', [b'0'..=b'9', ..]) => (Some(run(u8::is_ascii_digit)), None),
            (b'$', _) => (dollar_quoted(rest), Some(b"?")),
            (b'0'..=b'9', _) | (b'.', [b'0'..=b'9', ..]) => (
                Some(run(|it| is_of_word(it) && *it != b'$' || *it == b'.')),
                Some(b"?"),
            ),
            _ if is_of_word(first) => (Some(run(is_of_word)), None),
            _ if first.is_ascii_whitespace() => (Some(1), Some(b" ")),
            _ => (Some(1), None),
        };
        let token = &rest[..len.unwrap_or(rest.len())];
        if shown != Some(b" ") {
            word = token;
            name.extend_from_slice(shown.unwrap_or(token));
        } else if name.last().is_some_and(|last| *last != b' ') {
            name.push(b' ');
        }
        is_cut |= len.is_none();
        rest = &rest[token.len()..];
    }
    while name.pop_if(|last| b" ;".contains(last)).is_some() {}
    RequestName::new(name, is_cut)
}

/// The length of the string that `text` begins with, if that is certain.
fn string(text: &[u8], has_escapes: bool) -> Option<usize> {
    let mut at = 1;
    loop {
        at += match text.get(at..)? {
            [] => return None,
            [b'\\', _, ..] if has_escapes => 2,
            [b'\\', b'\\', ..] | [b'\'', b'\'', ..] => 2,
            // Whether this ends it depends on a setting of the session.
            [b'\\', b'\'', ..] => return None,
            [b'\'', ..] => return Some(at + 1),
            _ => 1,
        };
    }
}

fn dollar_quoted(text: &[u8]) -> Option<usize> {
    let tag = &text[..memchr::memchr(b'$', &text[1..])? + 2];
    Some(memchr::memmem::find(&text[tag.len()..], tag)? + 2 * tag.len())
}

/// Comments nest.
fn comment(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1_usize);
    while depth != 0 {
        (at, depth) = match text.get(at..at + 2)? {
            b"/*" => (at + 2, depth + 1),
            b"*/" => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}
