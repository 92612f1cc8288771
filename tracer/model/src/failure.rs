//! Error reporting: one line with the cause and the remedy, and an exit status that distinguishes
//! rtrace's own failures from the traced command's.

use std::{
    fmt,
    io::{self, Write},
    process::ExitCode,
};

const BAD_USAGE: u8 = 2;
const RTRACE_FAILED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// An error with an exit status and an optional remedy. It may be the root of an [`anyhow::Error`]
/// or a context on one. An error with no `Failure` in its chain exits with 125.
#[derive(Clone, Debug)]
pub struct Failure {
    message: String,
    remedy: Option<String>,
    status: u8,
}

impl Failure {
    /// rtrace itself failed: status 125.
    pub fn new(message: impl Into<String>) -> Self {
        Self::with_status(message, RTRACE_FAILED)
    }

    /// The command line is wrong: status 2.
    pub fn usage(message: impl Into<String>) -> Self {
        Self::with_status(message, BAD_USAGE)
    }

    /// The command exists but cannot be run: status 126.
    pub fn not_executable(message: impl Into<String>) -> Self {
        Self::with_status(message, NOT_EXECUTABLE)
    }

    /// The command does not exist: status 127.
    pub fn not_found(message: impl Into<String>) -> Self {
        Self::with_status(message, NOT_FOUND)
    }

    fn with_status(message: impl Into<String>, status: u8) -> Self {
        Self {
            message: message.into(),
            remedy: None,
            status,
        }
    }

    /// Adds what to type or change. It is printed after `try: `.
    #[must_use]
    pub fn remedy(mut self, text: impl Into<String>) -> Self {
        self.remedy = Some(text.into());
        self
    }

    /// Suggests the name in `known` that is closest to `typed`, if `typed` looks like a typo of it.
    #[must_use]
    pub fn suggest<S: AsRef<str>>(self, typed: &str, known: impl IntoIterator<Item = S>) -> Self {
        let typed = typed.to_lowercase();
        let distance =
            |name: &S| strsim::damerau_levenshtein(&typed, &name.as_ref().to_lowercase());
        match known.into_iter().min_by_key(distance) {
            Some(name) if distance(&name) <= typed.len().div_ceil(4) => self.remedy(name.as_ref()),
            _ => self,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// Prints `error` on one line and returns the status to exit with.
pub fn report(error: &anyhow::Error) -> ExitCode {
    warn(describe(error));
    ExitCode::from(status(error))
}

/// Prints one line on stderr. For anything that qualifies an answer, raise a `Notice` instead.
pub fn warn(text: impl fmt::Display) {
    let line = format!("rtrace: {}\n", printable(&text.to_string()));
    // If writing to stderr fails, there is nowhere to report that.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Shows on stderr how much of a file has been read. `length` is 0 if unknown. The cursor returns
/// to the start of the line, so that a warning overwrites it.
pub fn show_progress(position: u64, length: u64) {
    let amount = match (u128::from(position) * 100).checked_div(length.into()) {
        Some(percent) => format!("{}%", percent.min(100)),
        None => format!("{} MiB", position >> 20),
    };
    _ = write!(io::stderr(), "\x1b[Krtrace: reading, {amount}\r");
}

pub fn clear_progress() {
    _ = write!(io::stderr(), "\x1b[K\r");
}

/// Formats `error` as `what failed: why; try: remedy`.
pub fn describe(error: &anyhow::Error) -> String {
    match remedy(error) {
        Some(remedy) => format!("{}; try: {remedy}", cause(error)),
        None => cause(error),
    }
}

pub fn remedy(error: &anyhow::Error) -> Option<&str> {
    failure_in(error)?.remedy.as_deref()
}

/// Formats `error` as `what failed: why`, without the remedy.
pub fn cause(error: &anyhow::Error) -> String {
    let mut text = String::new();
    for cause in error.chain() {
        let cause = without_errno(&cause.to_string());
        // Some libraries' errors include their source in their message, and also chain it.
        if !text.ends_with(&cause) {
            text += if text.is_empty() { "" } else { ": " };
            text += &cause;
        }
    }
    text
}

/// The exit status for `error`.
pub fn status(error: &anyhow::Error) -> u8 {
    failure_in(error).map_or(RTRACE_FAILED, |failure| failure.status)
}

/// Whether a character could control a terminal, break a line, reorder the text around it, or be
/// invisible in a name. Every output escapes these. The zero-width joiner and non-joiner are
/// allowed, because Persian and emoji need them.
#[inline]
pub fn needs_escape(character: char) -> bool {
    character.is_control()
        || matches!(character,
            // Line and paragraph separators.
            '\u{2028}' | '\u{2029}'
            // Bidirectional marks, embeddings, overrides and isolates.
            | '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{206f}'
            // Invisible characters.
            | '\u{ad}' | '\u{180e}' | '\u{200b}' | '\u{2060}'..='\u{2064}' | '\u{feff}'
            | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}'
        )
}

/// Returns `text` with a Rust escape for each character that [`needs_escape`].
pub fn printable(text: &str) -> String {
    // With no early exit, this compiles to vector instructions.
    if text
        .bytes()
        .fold(true, |all, byte| all & (b' '..=b'~').contains(&byte))
    {
        return text.to_owned();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn failure_in(error: &anyhow::Error) -> Option<&Failure> {
    error
        .downcast_ref()
        .or_else(|| error.chain().find_map(|cause| cause.downcast_ref()))
}

/// Removes the ` (os error 2)` that Rust appends to the system's error message.
fn without_errno(text: &str) -> String {
    let mut parts = text.split(" (os error ");
    let first = parts.next().unwrap_or_default();
    parts.fold(first.to_owned(), |kept, part| {
        kept + part.split_once(')').map_or(part, |(_, rest)| rest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_keeps_its_status_and_remedy_anywhere_in_the_chain() {
        let error = anyhow::Error::from(io::Error::from_raw_os_error(libc::ENOENT))
            .context(Failure::usage("cannot open x").remedy("-o y"))
            .context("cannot start");
        assert_eq!(status(&error), 2);
        assert_eq!(
            describe(&error),
            "cannot start: cannot open x: No such file or directory; try: -o y"
        );
    }

    #[test]
    fn any_other_error_is_rtraces_own() {
        assert_eq!(status(&anyhow::anyhow!("broken")), 125);
    }

    #[test]
    fn control_characters_never_reach_the_terminal() {
        assert_eq!(printable("a\n\x1b[2Jé\u{9b}"), r"a\n\u{1b}[2Jé\u{9b}");
        assert_eq!(
            printable("\x7f\u{202e}\u{2066}ب"),
            r"\u{7f}\u{202e}\u{2066}ب"
        );
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        let hint = |typed| {
            Failure::usage("")
                .suggest(typed, ["cycles", "faults"])
                .remedy
        };
        assert_eq!(hint("cylces").as_deref(), Some("cycles"));
        assert_eq!(hint("zebra"), None);
    }
}
