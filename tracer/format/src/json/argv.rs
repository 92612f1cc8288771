//! A command line, as the `argv` member of a JSON line.

use super::members;
use crate::value::escape;
use rtrace_model::CommandLine;

/// The most output bytes that one input byte can need, counting escapes, Base64 and separators.
const WORST_GROWTH: usize = 10;

pub fn argv(out: &mut Vec<u8>, command: &CommandLine, room: usize) {
    let start = out.len();
    words(out, command, usize::MAX);
    let is_too_long = out.len() - start > room;
    if is_too_long {
        out.truncate(start);
        words(out, command, room / WORST_GROWTH);
    }
    if is_too_long || command.is_cut {
        members::raw(out, "truncated", r#"["argv"]"#);
    }
}

fn words(out: &mut Vec<u8>, command: &CommandLine, most_bytes: usize) {
    let shown = command.words().scan(most_bytes, |left, word| {
        let kept = &word[..word.len().min(left.checked_sub(1)?)];
        *left -= kept.len() + 1;
        Some(kept)
    });
    let mut array = |key, write: fn(&mut Vec<u8>, &[u8])| {
        members::raw(out, key, "[");
        for (index, word) in shown.clone().enumerate() {
            out.extend((index > 0).then_some(b','));
            write(out, word);
        }
        out.push(b']');
    };
    array("argv", |out, word| _ = escape::json_string(out, word));
    if shown.clone().any(|word| str::from_utf8(word).is_err()) {
        array("argv_b64", escape::json_base64);
    }
}
