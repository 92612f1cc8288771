//! Lays out the headings and rows of `--touched` within the width of the screen.

use rtrace_format::{
    amount::bytes,
    event::contract::{DIM, PLAIN, TextContext},
    names::shorten,
    value::number::put,
};

const USUAL_WIDTH: usize = 80;
/// However much else a row has, its name keeps this many characters.
const NARROWEST_NAME: usize = 24;
const BOLD: &str = "\x1b[1m";

pub struct Page<'a> {
    pub out: &'a mut Vec<u8>,
    context: &'a TextContext,
    start: usize,
    width: usize,
    /// Nothing is folded or shortened.
    pub is_whole: bool,
    /// Something has been folded, shortened or left out.
    pub has_folded: bool,
}

impl<'a> Page<'a> {
    pub fn new(out: &'a mut Vec<u8>, context: &'a TextContext, is_whole: bool) -> Self {
        Self {
            start: out.len(),
            out,
            context,
            width: context.look.width.unwrap_or(USUAL_WIDTH),
            is_whole,
            has_folded: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.out.len() == self.start
    }

    pub fn heading(&mut self, title: &str, totals: &str) {
        self.gap();
        self.context.color(self.out, BOLD);
        put(self.out, title);
        self.context.color(self.out, PLAIN);
        put(self.out, &format!(": {totals}\n"));
    }

    pub fn gap(&mut self) {
        if !self.is_empty() {
            self.out.push(b'\n');
        }
    }

    pub fn note(&mut self, text: &str) {
        self.context.color(self.out, DIM);
        put(self.out, text);
        self.context.color(self.out, PLAIN);
        self.out.push(b'\n');
    }

    /// The characters that are left for a name between `before` and `after`.
    pub fn room(&self, before: &str, after: &str) -> usize {
        let taken = before.chars().count() + after.chars().count();
        match self.is_whole {
            true => usize::MAX,
            false => self.width.saturating_sub(taken).max(NARROWEST_NAME),
        }
    }

    /// A row whose `name` loses its middle if the row is too wide.
    pub fn row(&mut self, before: &str, name: &str, after: &str) {
        let short = shorten(name, self.room(before, after));
        self.has_folded |= short != name;
        put(self.out, format!("{before}{short}{after}").trim_end());
        self.out.push(b'\n');
    }

    /// Writes the first `most` rows, and says how many more there are.
    pub fn some<T>(&mut self, rows: &[T], most: usize, mut write: impl FnMut(&mut Self, &T)) {
        let is_all = self.is_whole || rows.len() <= most + 1;
        let shown = if is_all { rows.len() } else { most };
        rows[..shown].iter().for_each(|row| write(self, row));
        if !is_all {
            self.has_folded = true;
            self.note(&format!("  and {} more", rows.len() - shown));
        }
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The column of counts, which is blank for 1.
pub fn times(count: u64) -> String {
    match count {
        0 | 1 => " ".repeat(7),
        _ => format!("{count:>6}×"),
    }
}

/// A size, or nothing for 0.
pub fn size(count: u64) -> String {
    if count == 0 {
        String::new()
    } else {
        bytes(count)
    }
}
