//! Splits SQL into tokens. The text may be cut anywhere, and need not be valid.

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Dialect {
    Postgres,
    /// `has_escapes` says that a backslash in a string is known to escape the next character.
    Mysql {
        has_escapes: bool,
    },
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum TokenKind {
    Word,
    /// An identifier in backticks, or in PostgreSQL's double quotes.
    Quoted,
    /// A string or a number.
    Literal,
    /// A placeholder such as `$1`.
    Parameter,
    /// Any other single byte.
    Symbol,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a [u8],
    /// White space or a comment comes before the token.
    pub follows_space: bool,
    /// The token's end is missing or uncertain, so it takes all the rest of the text.
    pub is_cut: bool,
}

impl Token<'_> {
    /// Whether the token is one of the space-separated `words`, ignoring case.
    pub fn is(&self, words: &str) -> bool {
        let mut words = words.as_bytes().split(|byte| *byte == b' ');
        words.any(|word| word.eq_ignore_ascii_case(self.text))
    }
}

fn is_of_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | 0x80..)
}

pub fn tokens(dialect: Dialect, mut rest: &[u8]) -> impl Iterator<Item = Token<'_>> {
    let mut follows_e = false;
    std::iter::from_fn(move || {
        let mut follows_space = false;
        loop {
            let (kind, len) = match dialect {
                Dialect::Postgres => measure(rest, follows_e && !follows_space)?,
                Dialect::Mysql { has_escapes } => measure_mysql(rest, has_escapes)?,
            };
            let text = rest.split_off(..len.unwrap_or(rest.len()))?;
            if let Some(kind) = kind {
                follows_e = text.eq_ignore_ascii_case(b"e");
                return Some(Token {
                    kind,
                    text,
                    follows_space,
                    is_cut: len.is_none(),
                });
            }
            follows_space = true;
        }
    })
}

/// The kind of the token at the start of `text`, which is `None` for white space or a comment; and
/// its length, if that is known.
fn measure(text: &[u8], has_escapes: bool) -> Option<(Option<TokenKind>, Option<usize>)> {
    use TokenKind::{Literal, Parameter, Quoted, Symbol, Word};
    let (first, after) = text.split_first()?;
    let run = |test: fn(&u8) -> bool| Some(1 + after.iter().take_while(|it| test(it)).count());
    Some(match (first, after) {
        (b'-', [b'-', ..]) => (None, run(|it| !b"\r\n".contains(it))),
        (b'/', [b'*', ..]) => (None, comment(text)),
        (b'\'', _) => (Some(Literal), string(text, has_escapes)),
        (b'"' | b'`', _) => match quoted(text) {
            None => (Some(Literal), None),
            len => (Some(Quoted), len),
        },
        (b'$', [b'0'..=b'9', ..]) => (Some(Parameter), run(u8::is_ascii_digit)),
        (b'$', _) => (Some(Literal), dollar_quoted(text)),
        (b'0'..=b'9', _) | (b'.', [b'0'..=b'9', ..]) => {
            (Some(Literal), run(|it| is_of_word(it) || *it == b'.'))
        }
        _ if is_of_word(first) => {
            // An identifier may contain dollar signs, but two of them more likely open a string.
            let len = run(|it| is_of_word(it) || *it == b'$')?;
            let mut dollars = memchr::memchr_iter(b'$', &text[..len]);
            let opening = dollars.next().filter(|_| dollars.next().is_some());
            (Some(Word), opening.or(Some(len)))
        }
        _ if first.is_ascii_whitespace() => (None, Some(1)),
        _ => (Some(Symbol), Some(1)),
    })
}

/// As [`measure`], with MySQL's comments and strings. Double quotes can be set to quote names, but
/// usually they quote strings.
fn measure_mysql(text: &[u8], has_escapes: bool) -> Option<(Option<TokenKind>, Option<usize>)> {
    Some(match text {
        [b'#', ..] | [b'-', b'-'] | [b'-', b'-', 0..=b' ' | 0x7f, ..] => {
            (None, memchr::memchr(b'\n', text).or(Some(text.len())))
        }
        [b'-', ..] => (Some(TokenKind::Symbol), Some(1)),
        [b'/', b'*', ..] => (None, mysql_comment(text)),
        [b'\'' | b'"', ..] => (Some(TokenKind::Literal), mysql_string(text, has_escapes)),
        _ => measure(text, false)?,
    })
}

/// The length of the string that `text` begins with, if that is certain.
fn mysql_string(text: &[u8], has_escapes: bool) -> Option<usize> {
    let (quote, mut at) = (*text.first()?, 1);
    loop {
        at += memchr::memchr(quote, text.get(at..)?)?;
        let before = text[..at].iter().rposition(|it| *it != b'\\')?;
        let backslashes = at - before - 1;
        let is_escaped = backslashes % 2 == 1;
        // In GBK, Big5 and Shift JIS, a character's second byte can be that of a backslash.
        if is_escaped && !has_escapes || backslashes != 0 && !text[before].is_ascii() {
            return None;
        }
        at += match (is_escaped, text.get(at + 1) == Some(&quote)) {
            (true, _) => 1,
            (false, true) => 2,
            (false, false) => return Some(at + 1),
        };
    }
}

/// The length of the block comment at the start of `text`, if that is certain. The server parses
/// hints and `/*! */`, so in those a `*/` may be inside a string.
fn mysql_comment(text: &[u8]) -> Option<usize> {
    let body = &text[2..];
    let body = &body[..memchr::memmem::find(body, b"*/")?];
    if let [b'!' | b'+', code @ ..] | [b'M', b'!', code @ ..] = body {
        let is_nested = memchr::memmem::find(code, b"/*").is_some();
        let dialect = Dialect::Mysql { has_escapes: false };
        if is_nested || tokens(dialect, code).any(|it| it.is_cut) {
            return None;
        }
    }
    Some(body.len() + 4)
}

/// The length of the quoted identifier at the start of `text`. A quote inside it is doubled.
fn quoted(text: &[u8]) -> Option<usize> {
    let mut len = 0;
    while text.get(len) == text.first() {
        len += memchr::memchr(text[0], &text[len + 1..])? + 2;
    }
    Some(len)
}

/// The length of the string that `text` begins with, if that is certain.
fn string(text: &[u8], has_escapes: bool) -> Option<usize> {
    let mut at = 1;
    loop {
        at += match text.get(at..)? {
            [] => return None,
            [b'\\', _, ..] if has_escapes => 2,
            [b'\\', b'\\', ..] | [b'\'', b'\'', ..] => 2,
            // Whether this quote ends the string depends on `standard_conforming_strings`.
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

/// The length of the block comment at the start of `text`. Comments can be nested.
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
