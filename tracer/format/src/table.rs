//! Text tables with aligned columns.

use std::io::{self, Write};

use ratatui::text::Span;

use rtrace_model::failure::printable;

/// The maximum width of a column. A wider cell shifts the rest of its own line instead.
const MAX_COLUMN_WIDTH: usize = 44;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Align {
    Left,
    Right,
}

pub struct Layout {
    columns: Vec<(&'static str, Align, usize)>,
}

impl Layout {
    pub fn new(titles: impl IntoIterator<Item = (&'static str, Align)>) -> Self {
        let column = |(title, align): (&'static str, _)| (title, align, title.len());
        Self {
            columns: titles.into_iter().map(column).collect(),
        }
    }

    /// Widens the columns to hold these cells.
    pub fn fit(&mut self, cells: &[String]) {
        for ((.., width), cell) in self.columns.iter_mut().zip(cells) {
            *width = (*width).max(shown(cell).1.min(MAX_COLUMN_WIDTH));
        }
    }

    pub fn titles(&self) -> String {
        let titles = self.columns.iter().map(|column| column.0.to_owned());
        self.line(&titles.collect::<Vec<_>>())
    }

    /// Escapes and aligns the cells of one row.
    pub fn line(&self, cells: &[String]) -> String {
        let mut line = String::new();
        for (&(_, align, width), cell) in self.columns.iter().zip(cells) {
            let (text, taken) = shown(cell);
            let padding = " ".repeat(width.saturating_sub(taken));
            match align {
                Align::Left => line.extend(["  ", &text, &padding]),
                Align::Right => line.extend(["  ", &padding, &text]),
            }
        }
        line.truncate(line.trim_end().len());
        line
    }

    /// Writes the titles after a `#`, so that `grep -v '^#'` leaves only the rows.
    pub fn write_titles(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "#{}", &self.titles()[1..])
    }

    pub fn write(mut self, rows: &[Vec<String>], out: &mut impl Write) -> io::Result<()> {
        rows.iter().for_each(|cells| self.fit(cells));
        self.write_titles(out)?;
        rows.iter()
            .try_for_each(|cells| writeln!(out, "{}", self.line(cells)))
    }
}

fn shown(cell: &str) -> (String, usize) {
    let text = printable(cell);
    let width = Span::raw(&text).width();
    (text, width)
}
