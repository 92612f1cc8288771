//! Stacks as text and as JSON.

use std::{os::unix::ffi::OsStrExt, sync::Arc};

use super::value::{digits, escape};
use rtrace_model::{CallSite, Frame, Stack, Truncation};

/// The longest name in JSON, in bytes. Longer ones are truncated, so one frame cannot fill a line.
const NAME_LIMIT: usize = 512;
/// The bytes of a JSON line that are reserved for the stack, and that a syscall's arguments cannot
/// use.
pub(crate) const LEAST_ROOM: usize = 6 << 10;
/// The limit on a JSON line up to the end of its stack: 16 KiB, less a margin for later members.
const LINE_LIMIT: usize = (16 << 10) - 128;

pub fn frame_line(out: &mut Vec<u8>, frame: &Frame) {
    function(out, frame);
    if frame.file.is_some() {
        out.push(b' ');
        source(out, frame);
    }
    out.push(b'\n');
}

/// Appends the start of a frame's line, up to its source file.
pub(crate) fn function(out: &mut Vec<u8>, frame: &Frame) {
    out.extend_from_slice(b"      at ");
    match (&frame.symbol, &frame.module) {
        (Some(symbol), Some(module)) => {
            escape::text(out, symbol.as_bytes());
            out.extend_from_slice(b" (");
            escape::text(
                out,
                if frame.inlined {
                    b"inlined"
                } else {
                    module.name.as_bytes()
                },
            );
            out.push(b')');
        }
        _ => escape::text(out, frame.label().to_string().as_bytes()),
    }
}

pub(crate) fn source(out: &mut Vec<u8>, frame: &Frame) {
    escape::text(out, frame.file.as_deref().unwrap_or_default().as_bytes());
    if let Some(line) = frame.line {
        out.push(b':');
        digits::decimal(out, line);
    }
}

/// Appends a stack in the format of `strace -k`, which omits inlined native functions. A frame of
/// an interpreter or a virtual machine shows its source line in place of a binary.
pub fn strace(out: &mut Vec<u8>, stack: &Stack) {
    for frame in stack.frames().iter().filter(|frame| !frame.is_folded()) {
        out.extend_from_slice(b" > ");
        if frame.language.is_some() && frame.file.is_some() {
            source(out, frame);
        } else {
            let module = frame.module.as_ref();
            let path = module.map(|module| module.path.as_os_str().as_bytes());
            escape::text(out, path.unwrap_or(b"[unmapped]"));
        }
        out.push(b'(');
        if let Some(symbol) = &frame.symbol {
            escape::text(out, symbol.as_bytes());
            out.push(b'+');
            let start = frame
                .symbol_range
                .as_ref()
                .map_or(frame.offset, |code| code.start);
            digits::address(out, frame.offset.wrapping_sub(start));
        }
        out.extend_from_slice(b") [");
        digits::address(out, frame.offset);
        out.extend_from_slice(b"]\n");
    }
    explain(out, " > ", stack);
}

pub(crate) fn explain(out: &mut Vec<u8>, indent: &str, stack: &Stack) {
    if let Some(cut) = stack.cut() {
        out.extend(
            [indent, "stack cut: ", reason(cut), "\n"]
                .map(str::as_bytes)
                .concat(),
        );
    }
}

pub fn reason(cut: Truncation) -> &'static str {
    match cut {
        Truncation::TooDeep => "it goes on beyond the part that was copied",
        Truncation::NoUnwindInfo => "no unwind tables or frame pointer lead on from here",
        Truncation::MissingFile => "the file that was mapped is gone or has changed",
        Truncation::Lost => "there was no room for it; try a larger --buffer",
    }
}

/// Adds `stack`, and `stack_cut` if frames are missing, to the open object that starts at `line`.
/// If `is_limited`, outer frames are left out to keep the line under 16 KiB.
pub fn json(out: &mut Vec<u8>, stack: &Stack, line: usize, is_limited: bool) {
    let (start, limit) = (
        out.len(),
        if is_limited {
            line + LINE_LIMIT
        } else {
            usize::MAX
        },
    );
    let (mut cut, mut shortened) = (stack.cut().map(Truncation::name), false);
    out.extend_from_slice(b",\"stack\":[");
    for (index, frame) in stack.frames().iter().enumerate() {
        let before = out.len();
        if index > 0 {
            out.push(b',');
        }
        shortened |= json_frame(out, frame);
        if out.len() > limit {
            out.truncate(before);
            cut = cut.or(Some("line_limit"));
            break;
        }
    }
    out.push(b']');
    if let Some(cut) = cut {
        out.extend([",\"stack_cut\":\"", cut, "\""].map(str::as_bytes).concat());
    }
    if cut.is_some() || shortened {
        // This pattern cannot match inside a JSON string, where its quotes would be escaped.
        const TRUNCATED: &[u8] = b",\"truncated\":[";
        match memchr::memmem::rfind(&out[line..start], TRUNCATED) {
            Some(found) => {
                let at = line + found + TRUNCATED.len();
                out.splice(at..at, *b"\"stack\",");
            }
            None => out.extend([TRUNCATED, b"\"stack\"]"].concat()),
        }
    }
}

/// Sets `owner["stack"]` to the frames that fit in about `room` bytes. The call site's frame is
/// always kept: outer frames are dropped first, then the innermost ones.
pub(crate) fn set_json(owner: &mut serde_json::Value, site: &CallSite, room: usize) {
    let render = |frame: &Arc<Frame>| {
        let mut text = Vec::new();
        json_frame(&mut text, frame);
        text
    };
    let all = Vec::from_iter(site.stack.frames().iter().map(render));
    let size = |frames: &[Vec<u8>]| frames.iter().map(Vec::len).sum::<usize>();
    let start = (0..site.index)
        .find(|start| size(&all[*start..=site.index]) <= room)
        .unwrap_or(site.index);
    let end = (site.index + 1..all.len())
        .find(|end| size(&all[start..=*end]) > room)
        .unwrap_or(all.len());
    owner["stack"] = all[start..end]
        .iter()
        .filter_map(|it| serde_json::from_slice::<serde_json::Value>(it).ok())
        .collect();
    if let Some(cut) = site
        .stack
        .cut()
        .map(Truncation::name)
        .or((end - start < all.len()).then_some("line_limit"))
    {
        owner["stack_cut"] = cut.into();
    }
}

/// Appends one frame as a JSON object. Returns whether a name was truncated.
fn json_frame(out: &mut Vec<u8>, frame: &Frame) -> bool {
    let mut shortened = false;
    let mut text = |out: &mut Vec<u8>, key: &[u8], value: Option<&str>| {
        out.extend_from_slice(key);
        let Some(value) = value else {
            return out.extend_from_slice(b"null");
        };
        shortened |= value.len() > NAME_LIMIT;
        escape::json_string(
            out,
            &value.as_bytes()[..value.floor_char_boundary(NAME_LIMIT)],
        );
    };
    out.extend_from_slice(b"{\"addr\":\"");
    digits::address(out, frame.addr);
    text(out, b"\",\"symbol\":", frame.symbol.as_deref());
    text(
        out,
        b",\"module\":",
        frame.module.as_ref().map(|module| &*module.name),
    );
    if frame.offset != frame.addr {
        out.extend_from_slice(b",\"offset\":\"");
        digits::address(out, frame.offset);
        out.push(b'"');
    }
    if frame.file.is_some() {
        text(out, b",\"file\":", frame.file.as_deref());
    }
    if let Some(line) = frame.line {
        out.extend_from_slice(b",\"line\":");
        digits::decimal(out, line);
    }
    if frame.inlined {
        out.extend_from_slice(b",\"inlined\":true");
    }
    if frame.kernel {
        out.extend_from_slice(b",\"kernel\":true");
    }
    if frame.guest {
        out.extend_from_slice(b",\"guest\":true");
    }
    if let Some(language) = frame.language {
        for part in [",\"language\":\"", language.name(), "\""] {
            out.extend_from_slice(part.as_bytes());
        }
    }
    out.push(b'}');
    shortened
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use rtrace_model::{Language, Module};

    fn timeline(out: &mut Vec<u8>, stack: &Stack) {
        stack.frames().iter().for_each(|it| frame_line(out, it));
    }

    fn stack(symbol: &str, depth: usize) -> Stack {
        let frame = Frame {
            addr: 0x7000_1234,
            symbol: Some(symbol.into()),
            module: Some(Arc::new(Module::new(
                format!("/lib/{symbol}").into(),
                Vec::new(),
            ))),
            file: Some(symbol.into()),
            ..Frame::default()
        };
        Stack::new(std::iter::repeat_n(Arc::new(frame), depth), None)
    }

    #[test]
    fn names_from_the_program_cannot_reach_the_terminal_or_add_lines() {
        for write in [timeline, strace] {
            let mut out = Vec::new();
            write(&mut out, &stack("a\x1b[2J\nb\u{9b}", 1));
            assert_eq!(out.pop(), Some(b'\n'));
            assert!(
                out.iter().all(|byte| (b' '..=b'~').contains(byte)),
                "{out:?}"
            );
        }
    }

    #[test]
    fn a_frame_of_a_language_shows_its_source_line_in_every_format() {
        let file = Some("shop.py".into());
        let frame = Frame::of_language(Language::Python, "Basket.price".into(), file, Some(7));
        let stack = Stack::new([Arc::new(frame)], None);
        let mut out = Vec::new();
        timeline(&mut out, &stack);
        strace(&mut out, &stack);
        json(&mut out, &stack, 0, false);
        let out = String::from_utf8(out).unwrap();
        for part in [
            "at Basket.price ([python]) shop.py:7\n",
            " > shop.py:7(Basket.price+",
            r#""file":"shop.py","line":7,"language":"python"}"#,
        ] {
            assert!(out.contains(part), "{out}");
        }
    }

    #[test]
    fn a_stack_too_long_for_its_line_loses_outer_frames_and_says_so() {
        let mut out = br#"{"seq":0,"truncated":["buf"]"#.to_vec();
        json(&mut out, &stack("\"quoted\"", 500), 0, true);
        assert!(out.len() < 16 << 10);
        out.push(b'}');
        let line: serde_json::Value = serde_json::from_slice(&out).unwrap();
        assert_eq!(line["stack"][0]["symbol"], "\"quoted\"");
        assert_eq!(line["stack_cut"], "line_limit");
        assert_eq!(line["truncated"], serde_json::json!(["stack", "buf"]));
    }
}
