//! Lays out a line on the rows of a terminal. Results start in one column, durations end in
//! another, and a long line is broken between its arguments or words.

use crate::{
    event::contract::{DIM, PLAIN, TextContext},
    units::{SECOND, seconds},
};
use rtrace_model::Nanos;

/// A narrower terminal is left to wrap lines by itself.
const NARROWEST: usize = 40;
/// From this width, a line has room for the whole time and thread.
const WIDE: usize = 120;
/// The width of ` = 0x7f0000000000`, and one column to spare.
const RESULT_WIDTH: usize = 18;
/// The room for a result and a duration on a very wide terminal.
const WIDEST_ENDING: usize = 52;
/// A duration this long is shown even if that takes another row.
const NOTABLE: Nanos = Nanos(1_000_000);
const HANGING_INDENT: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub struct Screen {
    pub width: usize,
    /// Where the space before a result's `=` is.
    result_column: usize,
    /// Where a duration ends.
    margin: usize,
}

impl Screen {
    pub fn new(width: usize) -> Option<Self> {
        let result_column =
            width.min(80).saturating_sub(RESULT_WIDTH) + width.saturating_sub(80) / 3;
        (width >= NARROWEST).then_some(Self {
            width,
            result_column,
            margin: width.min(result_column + WIDEST_ENDING),
        })
    }

    pub fn is_narrow(self) -> bool {
        self.width < WIDE
    }
}

/// The columns that `text` takes, without its colours. Text from a traced program is escaped, so no
/// character is wider than one column.
pub fn width(text: &[u8]) -> usize {
    let (mut width, mut is_in_color) = (0, false);
    for &byte in text {
        if is_in_color || byte == 0x1b {
            is_in_color = byte != b'm';
        } else {
            width += usize::from(byte & 0xc0 != 0x80);
        }
    }
    width
}

/// Splits `text` after each space or bar for which `ends` holds, but never inside a string. A path
/// thus stays whole, and can be copied.
fn pieces(text: &[u8], ends: fn(&[u8]) -> bool) -> impl Iterator<Item = &[u8]> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let (mut end, mut is_quoted) = (0, false);
        while let Some(byte) = rest.get(end) {
            end += 1;
            match byte {
                b'"' => is_quoted = !is_quoted,
                b'\\' => end += 1,
                b' ' | b'|' if !is_quoted && ends(&rest[..end]) => break,
                _ => {}
            }
        }
        let piece;
        (piece, rest) = rest.split_at(end.min(rest.len()));
        (!piece.is_empty()).then_some(piece)
    })
}

/// Where ` = result` begins in the line of a function call.
pub fn start_of_result(text: &[u8]) -> usize {
    let call = pieces(text, |it| it.ends_with(b" = ")).next();
    call.and_then(|it| it.strip_suffix(b" = "))
        .map_or(text.len(), <[u8]>::len)
}

/// A line's offset in the output, and how many columns its label has that later lines will lack.
pub type LineStart = (usize, usize);

/// One line, as it is being laid out.
pub struct Rows<'a> {
    out: &'a mut Vec<u8>,
    screen: Screen,
    column: usize,
    /// Where the line's later rows begin.
    indent: usize,
}

impl<'a> Rows<'a> {
    /// Continues the line that so far has its time and thread.
    pub fn new(out: &'a mut Vec<u8>, (start, extra): LineStart, screen: Screen) -> Self {
        let column = width(&out[start..]);
        Self {
            indent: (column.saturating_sub(extra) + HANGING_INDENT).min(screen.width / 3),
            out,
            screen,
            column,
        }
    }

    pub fn room(&self) -> usize {
        self.screen.width.saturating_sub(self.column)
    }

    /// The columns that a call may take before it is shortened: on a narrow terminal those before
    /// the results' column, and on a wide one all that a short result leaves.
    pub fn room_for_call(&self) -> usize {
        match self.screen.is_narrow() {
            true => self.screen.result_column.saturating_sub(self.column),
            false => self.room().saturating_sub(RESULT_WIDTH),
        }
    }

    /// The columns for an aligned result, beside a duration that must be shown.
    pub fn room_for_result(&self, duration: &Duration) -> usize {
        (self.screen.width - self.screen.result_column).saturating_sub(duration.needed())
    }

    /// Appends `text`, on as many rows as it needs.
    pub fn wrap(&mut self, text: &[u8]) {
        if self.add_if_it_fits(text) {
            return;
        }
        for piece in pieces(text, |it| it.ends_with(b", ")) {
            let whole = width(piece);
            if self.indent + whole <= self.screen.width {
                self.add_whole(piece, whole);
            } else {
                pieces(piece, |_| true).for_each(|word| self.add_whole(word, width(word)));
            }
        }
    }

    /// Like [`Self::wrap`], but moves the last phrase to a new row if it would push `duration` there.
    pub fn wrap_before(&mut self, text: &[u8], duration: &Duration) {
        let last = pieces(text, |it| it.ends_with(b", "))
            .last()
            .unwrap_or(text);
        let earlier = &text[..text.len() - last.len()];
        self.wrap(earlier);
        if !earlier.is_empty()
            && duration.is_needed
            && width(last) + duration.needed() > self.room()
        {
            self.next_row();
        }
        self.wrap(last);
    }

    /// Appends a result, which starts with a space. It leaves its column only to save a row.
    pub fn result(&mut self, text: &[u8], duration: &Duration) {
        let last_start = (self.screen.width).checked_sub(width(text) + duration.needed());
        let aligned = self.screen.result_column;
        match last_start {
            _ if text.is_empty() => {}
            Some(last) if last >= self.column => self.pad_to(aligned.min(last)),
            Some(last) if last >= self.indent => {
                self.next_row();
                self.pad_to(aligned.min(last));
            }
            _ => {}
        }
        self.wrap(text);
    }

    /// Ends the line with a duration at the margin, and then with a dim note.
    pub fn end(mut self, duration: &Duration, note: &[u8], context: &TextContext) {
        let needed = duration.text.len() + 1;
        if note.is_empty() && needed > self.room() && !duration.is_needed {
            return;
        }
        context.color(self.out, DIM);
        let is_inline = self.column + width(note) + needed <= self.screen.margin;
        if is_inline {
            self.add_if_it_fits(note);
        }
        if needed > self.room() && duration.is_needed {
            self.next_row();
        }
        if needed <= self.room() && !duration.text.is_empty() {
            self.pad_to(self.screen.margin.saturating_sub(needed));
            self.out.push(b' ');
            self.out.extend_from_slice(duration.text);
        }
        if !is_inline && !note.is_empty() {
            self.next_row();
            self.wrap(note.trim_ascii_start());
        }
        context.color(self.out, PLAIN);
    }

    fn add_if_it_fits(&mut self, text: &[u8]) -> bool {
        let width = width(text);
        let fits = width <= self.room();
        if fits {
            self.out.extend_from_slice(text);
            self.column += width;
        }
        fits
    }

    /// Appends `piece`, on a new row if that keeps it whole. The terminal wraps a longer one.
    fn add_whole(&mut self, piece: &[u8], whole: usize) {
        let trimmed = whole.saturating_sub(piece.len() - piece.trim_ascii_end().len());
        if trimmed > self.room() && self.indent + trimmed <= self.screen.width {
            self.next_row();
        }
        let piece = match trimmed == self.room() {
            true => piece.trim_ascii_end(),
            false => piece,
        };
        self.out.extend_from_slice(piece);
        self.column += if trimmed == self.room() {
            trimmed
        } else {
            whole
        };
        if self.column > self.screen.width {
            self.column = (self.column - 1) % self.screen.width + 1;
        }
    }

    fn next_row(&mut self) {
        self.out.pop_if(|it| *it == b' ');
        self.out.push(b'\n');
        self.column = 0;
        self.pad_to(self.indent);
    }

    fn pad_to(&mut self, column: usize) {
        let padding = column.saturating_sub(self.column);
        self.out.resize(self.out.len() + padding, b' ');
        self.column += padding;
    }
}

/// A duration for the margin. A short one is shown only if its row has room.
#[derive(Default)]
pub struct Duration<'a> {
    text: &'a [u8],
    is_needed: bool,
}

impl<'a> Duration<'a> {
    /// With `-T`, every duration is shown, and in seconds.
    pub fn new(took: Option<Nanos>, text: &'a mut Vec<u8>, context: &TextContext) -> Self {
        text.clear();
        let is_asked_for = context.look.durations.is_some();
        match took {
            Some(took) if is_asked_for => context.took(text, took),
            Some(took) => write_short_duration(text, took),
            None => text.push(b'?'),
        }
        Self {
            text: text.trim_ascii_start(),
            is_needed: is_asked_for || took.is_none_or(|it| it >= NOTABLE),
        }
    }

    /// Has the duration shown however short it is.
    pub fn always(self) -> Self {
        Self {
            is_needed: !self.text.is_empty(),
            ..self
        }
    }

    /// The columns that must be left for the duration.
    pub fn needed(&self) -> usize {
        usize::from(self.is_needed) * (self.text.len() + 1)
    }
}

/// Appends a duration in at most six columns, such as `12 us` or `1.5 ms`.
fn write_short_duration(out: &mut Vec<u8>, Nanos(nanos): Nanos) {
    let (scaled, unit) = match nanos {
        ..1_000 => return out.extend_from_slice(b"<1 us"),
        SECOND.. => (nanos, " s"),
        1_000_000.. => (nanos * 1_000, " ms"),
        _ => (nanos * 1_000_000, " us"),
    };
    seconds(
        out,
        Nanos(scaled),
        0,
        u8::from(scaled < 10 * SECOND && nanos >= 1_000_000),
    );
    out.extend_from_slice(unit.as_bytes());
}
