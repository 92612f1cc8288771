//! Lays out a request's causes on a terminal that is too narrow for its line.

const INDENT: &str = "        ";
/// A narrower terminal is left to wrap lines by itself.
const NARROWEST: usize = 40;
/// Each cause and each link of a chain begins with the word that follows one of these.
const BREAKS: [&str; 3] = [": waits ", ", which ", "; "];

/// The columns that the last line of `text` takes, without its colours.
fn last_line_width(text: &[u8]) -> usize {
    let line = text
        .rsplit(|byte| *byte == b'\n')
        .next()
        .unwrap_or_default();
    let line = String::from_utf8_lossy(line);
    let mut parts = line.split('\x1b');
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|it| it.split_once('m').map_or(it, |(_, text)| text));
    rest.chain([first]).map(|it| it.chars().count()).sum()
}

/// Appends `causes` to the current line. If they do not fit in `width` columns, each cause and each
/// link gets an indented line of its own.
pub fn append(out: &mut Vec<u8>, causes: &str, width: Option<usize>) {
    let is_too_long = |width: &usize| last_line_width(out) + 1 + causes.chars().count() > *width;
    let Some(width) = width.filter(|it| *it >= NARROWEST).filter(is_too_long) else {
        out.push(b' ');
        return out.extend_from_slice(causes.as_bytes());
    };
    let (mut column, mut place) = (width, 0_usize);
    for word in causes.split(' ') {
        let around = place.checked_sub(2).and_then(|it| causes.get(it..));
        let is_break = around.is_some_and(|it| BREAKS.iter().any(|mark| it.starts_with(mark)));
        let len = word.chars().count();
        column = if is_break || column + 1 + len > width {
            out.extend(["\n", INDENT].concat().bytes());
            INDENT.len() + len
        } else {
            out.push(b' ');
            column + 1 + len
        };
        out.extend_from_slice(word.as_bytes());
        place += word.len() + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn laid_out(causes: &str, width: Option<usize>) -> String {
        let mut out = b"earlier line\n\x1b[2mtime\x1b[0m GET".to_vec();
        let start = out.len();
        append(&mut out, causes, width);
        String::from_utf8(out.split_off(start)).unwrap()
    }

    #[test]
    fn causes_stay_on_the_line_unless_a_terminal_is_too_narrow() {
        let causes = "90% blocked: waits for é/1, which waits for b/2; 10% running";
        let fitting = "time GET ".len() + causes.chars().count();
        for width in [None, Some(fitting), Some(20)] {
            assert_eq!(laid_out(causes, width), format!(" {causes}"));
        }
        let lines = [
            "",
            "90% blocked:",
            "waits for é/1,",
            "which waits for b/2;",
            "10% running",
        ];
        assert_eq!(
            laid_out(causes, Some(fitting - 1)),
            lines.join(&format!("\n{INDENT}"))
        );
    }

    #[test]
    fn a_long_cause_is_broken_between_words() {
        let causes = ["word"; 30].join(" ");
        let text = laid_out(&causes, Some(40));
        assert!(text.lines().all(|it| it.len() <= 40), "{text}");
        assert_eq!(Vec::from_iter(text.split_whitespace()).join(" "), causes);
    }
}
