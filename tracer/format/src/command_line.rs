//! Formats a command line for display, in full or shortened to a width.

use super::value::escape;
use rtrace_model::CommandLine;

const GAP: &str = "…";

/// The whole command line as captured, with an ellipsis if the capture was truncated.
pub fn whole(command: &CommandLine) -> String {
    let words = Vec::from_iter(command.words().map(shown));
    words.join(" ") + if command.is_cut { GAP } else { "" }
}

/// The command line in at most `width` characters. File arguments are the most informative, such as
/// a compiler's source file. So the program's folder is dropped first, then options starting from
/// the last, then the folders of files.
pub fn brief(command: &CommandLine, width: usize) -> String {
    let words = Vec::from_iter(command.words());
    let mut kept = Vec::from_iter(words.iter().map(|word| Some(shown(word))));
    kept[0] = Some(shown(file_name(words[0])));
    kept.extend(command.is_cut.then_some(None));
    let is_option = |index: usize| words[index].starts_with(b"-");
    // Keep the value of the first option, which may say what is run, as in `python -m pip`.
    let is_value =
        |index: usize| index > 2 && is_option(index - 1) && !is_file_or_script(words[index]);
    let (options, operands): (Vec<_>, Vec<_>) = (1..words.len())
        .rev()
        .partition(|&it| is_option(it) || is_value(it));
    let shortened = |index: usize| {
        let name = file_name(words[index]);
        let is_path = name.len() + 2 < words[index].len();
        is_path.then(|| (index, Some(format!("{GAP}/{}", shown(name)))))
    };
    let steps = options.into_iter().map(|index| (index, None));
    for (index, word) in steps.chain(operands.into_iter().filter_map(shortened)) {
        if length(&kept) <= width {
            break;
        }
        kept[index] = word;
    }
    let text = Vec::from_iter(with_gaps(&kept)).join(" ");
    if text.chars().count() <= width {
        return text;
    }
    let start = String::from_iter(text.chars().take(width.saturating_sub(1)));
    start.trim_end_matches(GAP).to_owned() + GAP
}

/// Whether a word looks like an inline script (it has a space) or a file with an extension.
fn is_file_or_script(word: &[u8]) -> bool {
    let name = file_name(word);
    let dot = name
        .iter()
        .rposition(|byte| *byte == b'.')
        .filter(|dot| *dot > 0);
    let extension = dot.and_then(|dot| name.get(dot + 1));
    word.contains(&b' ') || extension.is_some_and(u8::is_ascii_alphabetic)
}

/// The words, with one ellipsis in place of each run of omitted words.
fn with_gaps(words: &[Option<String>]) -> impl Iterator<Item = &str> {
    let runs = words.chunk_by(|one, next| one.is_none() && next.is_none());
    runs.map(|run| run[0].as_deref().unwrap_or(GAP))
}

fn length(words: &[Option<String>]) -> usize {
    let lengths = with_gaps(words).map(|word| word.chars().count() + 1);
    lengths.sum::<usize>() - 1
}

/// The last component of a path. A word with spaces is returned whole, since it may be a process
/// title that a server set, and not a path.
fn file_name(word: &[u8]) -> &[u8] {
    let name = word.rsplit(|byte| *byte == b'/').next();
    name.filter(|name| !name.is_empty() && !word.contains(&b' '))
        .unwrap_or(word)
}

/// Escapes a word, and quotes it if it is empty, contains a space, or needed escaping.
fn shown(word: &[u8]) -> String {
    let mut text = Vec::new();
    escape::text(&mut text, word);
    let text = String::from_utf8_lossy(&text);
    match word.is_empty() || word.contains(&b' ') || text.len() != word.len() {
        true => format!("\"{text}\""),
        false => text.into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_model::Words;

    fn command(text: &str) -> CommandLine {
        let bytes = text.replace('|', "\0") + "\0";
        let (bytes, is_cut) = (bytes.as_bytes(), false);
        CommandLine::new(Words { bytes, is_cut }).unwrap()
    }

    #[test]
    fn options_go_before_the_file_does() {
        let line = command("/usr/lib/cc1|-quiet|-D|NDEBUG|-Wall|src/parser/lexer.c|-O2|-fPIC");
        let expected = [
            (
                80,
                "cc1 -quiet -D NDEBUG -Wall src/parser/lexer.c -O2 -fPIC",
            ),
            (34, "cc1 -quiet … src/parser/lexer.c …"),
            (20, "cc1 … …/lexer.c …"),
            (5, "cc1 …"),
        ];
        for (width, text) in expected {
            assert_eq!(brief(&line, width), text);
        }
    }

    #[test]
    fn control_characters_and_empty_words_are_quoted() {
        assert_eq!(whole(&command("a|\x1b[2J||b c")), r#"a "\33[2J" "" "b c""#);
        assert_eq!(brief(&command(""), 0), "…");
    }
}
