//! A script's name, and the lines at which positions in its source lie.

use std::{rc::Rc, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    heap::{Heap, Object},
    text,
};

const SOURCE: u64 = 8;
const NAME: u64 = 16;
const LINE_OFFSET: usize = 24;
pub const ID: usize = 64;
/// The array of the script's functions.
pub const FUNCTIONS: usize = 88;
/// The name that a `//# sourceURL=` comment gives.
const SOURCE_URL: u64 = 112;

/// Positions after this many characters, or lines, of a script get no line.
const SOURCE_LIMIT: u32 = 64 << 20;
const LINES_LIMIT: usize = 1 << 20;
/// No script is added above this weight. The cache is normally emptied well before that.
const WEIGHT_LIMIT: usize = 64 << 20;

pub struct Script {
    /// V8 numbers an isolate's scripts in the order in which it compiles them.
    pub id: i32,
    pub file: Arc<str>,
    /// The script was loaded under a name, and was not made by `eval` or `new Function`.
    pub is_loaded: bool,
    first_line: i32,
    lines: LineStarts,
}

/// An isolate's scripts, by id.
#[derive(Default)]
pub struct Scripts {
    known: FxHashMap<i32, Rc<Script>>,
    /// About how many bytes the scripts take.
    pub weight: usize,
}

impl Scripts {
    pub fn read(&mut self, heap: Heap, script: &Object) -> Option<Rc<Script>> {
        let id = script.integer(ID)?;
        if let Some(known) = self.known.get(&id) {
            return Some(known.clone());
        }
        (self.weight < WEIGHT_LIMIT).then_some(())?;
        let name = text::name(heap, script.address + NAME)?;
        let url = text::name(heap, script.address + SOURCE_URL)?;
        let mut lines = LineStarts::default();
        let source = script.address + SOURCE;
        text::read(heap, source, SOURCE_LIMIT, &mut |it| lines.extend(it))?;
        let shown = [&url, &name].into_iter().find(|it| !it.is_empty());
        let script = Rc::new(Script {
            id,
            file: shown.map_or("<anonymous>".into(), |it| path_of(it).into()),
            is_loaded: !name.is_empty(),
            first_line: script.integer(LINE_OFFSET)?.checked_add(1)?,
            lines,
        });
        self.weight += 128 + script.file.len() + 4 * script.lines.starts.capacity();
        self.known.insert(id, script.clone());
        Some(script)
    }
}

impl Script {
    /// The line, from 1, of the character at `position`.
    pub fn line(&self, position: u32) -> Option<u32> {
        let line = self.lines.index(position)?;
        line.checked_add_signed(self.first_line)
            .filter(|&it| it > 0)
    }
}

/// The position at which each line but the first starts.
#[derive(Default)]
struct LineStarts {
    starts: Vec<u32>,
    /// How many characters have been seen.
    len: u32,
    last: u16,
}

impl LineStarts {
    fn extend(&mut self, units: &[u16]) {
        const RETURN: u16 = b'\r' as u16;
        const FEED: u16 = b'\n' as u16;
        if self.starts.len() >= LINES_LIMIT {
            return;
        }
        for &unit in units {
            self.len = self.len.saturating_add(1);
            if let FEED | RETURN | 0x2028 | 0x2029 = unit {
                if (self.last, unit) == (RETURN, FEED) {
                    self.starts.pop();
                }
                self.starts.push(self.len);
            }
            self.last = unit;
        }
    }

    fn index(&self, position: u32) -> Option<u32> {
        (self.len > 0 && position <= self.len)
            .then(|| self.starts.partition_point(|&it| it <= position) as u32)
    }
}

/// The path in the `file:` URL by which Node names an ES module. Any other name is kept.
fn path_of(name: &str) -> String {
    let Some(path) = name
        .strip_prefix("file://")
        .filter(|it| it.starts_with('/'))
    else {
        return name.into();
    };
    let (mut parts, mut bytes) = (path.split('%'), Vec::new());
    bytes.extend(parts.next().unwrap_or_default().bytes());
    for part in parts {
        let escaped = part.split_at_checked(2);
        match escaped.and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest))) {
            Some((byte, rest)) => bytes.extend([byte].into_iter().chain(rest.bytes())),
            None => return name.into(),
        }
    }
    String::from_utf8_lossy(&bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_ending_of_javascript_counts_once_even_across_two_reads() {
        let mut lines = LineStarts::default();
        for part in ["a\nb\r", "\nc\rd\u{2028}e"] {
            lines.extend(&Vec::from_iter(part.encode_utf16()));
        }
        let found = [0, 1, 2, 4, 5, 7, 9, 11].map(|it| lines.index(it));
        assert_eq!(found[..7], [0, 0, 1, 1, 2, 3, 4].map(Some));
        assert_eq!(found[7], None);
        assert_eq!(LineStarts::default().index(0), None);
    }

    #[test]
    fn the_url_of_a_module_becomes_its_path() {
        assert_eq!(
            path_of("file:///my%20app/caf%C3%A9.mjs"),
            "/my app/café.mjs"
        );
        for kept in ["node:fs", "/100%20.js", "file:///a%", "file://host/a"] {
            assert_eq!(path_of(kept), kept);
        }
    }
}
