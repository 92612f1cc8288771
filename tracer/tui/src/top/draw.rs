//! Draws the full-screen view of `rtrace top`. The layout fits 80×24, and grows with the terminal.

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::Stylize,
    text::{Line, Span, Text},
    widgets::{Paragraph, Wrap},
};

use super::{CELL, TopView, cell, headline};
use rtrace_analysis::activity::{ActivityMeasure, ActivityRow};
use rtrace_format::names::shorten;
use rtrace_model::failure::printable;

const IDLE: &str = " Nothing in this interval";

impl TopView {
    pub fn draw(&self, frame: &mut Frame) {
        let line = Constraint::Length(1);
        let [head, tabs, body, foot] =
            Layout::vertical([line, line, Constraint::Fill(1), line]).areas(frame.area());
        frame.render_widget(self.head(), head);
        frame.render_widget(self.tabs(), tabs);
        match &self.opened {
            Some((name, scroll)) => self.draw_parts(frame, body, name, *scroll),
            None => frame.render_widget(self.listing(body), body),
        }
        frame.render_widget(self.foot(), foot);
    }

    fn head(&self) -> Line<'_> {
        let mut line = Line::from(" rtrace top ".bold());
        if self.paused {
            line.extend([" PAUSED ".yellow().reversed(), " ".into()]);
        }
        line.push_span(match (self.snapshot.length.0, self.snapshot.losses.len()) {
            (0, _) => Span::raw(printable(&self.title)),
            (_, 0) => Span::raw(headline(&self.title, &self.snapshot)),
            _ => headline(&self.title, &self.snapshot).red(),
        });
        line
    }

    fn tabs(&self) -> Line<'_> {
        let tabs = self
            .snapshot
            .tables
            .iter()
            .enumerate()
            .map(|(index, table)| {
                let tab = Span::raw(format!(" {} {} ", index + 1, table.title));
                if index == self.tab {
                    tab.cyan().reversed()
                } else {
                    tab
                }
            });
        tabs.collect()
    }

    fn header(&self) -> Line<'_> {
        let table = self.table();
        let mark = |index| if index == self.sort() { "▾" } else { " " };
        let columns = table.columns.iter().enumerate();
        let titles: String = columns
            .map(|(index, it)| format!("{:>CELL$}{}", it.title, mark(index)))
            .collect();
        Line::from(format!(
            "{titles} {}{}",
            table.subject,
            mark(table.columns.len())
        ))
        .cyan()
        .bold()
    }

    fn numbers(&self, row: &ActivityRow) -> String {
        let cells = self.table().columns.iter().zip(&row.values);
        cells
            .map(|(column, &value)| format!("{:>CELL$} ", cell(column.measure, value)))
            .collect()
    }

    fn listing(&self, area: Rect) -> Text<'_> {
        let rows = self.rows();
        let cursor = self.cursor(&rows);
        let height = usize::from(area.height).saturating_sub(1);
        let mut text = Text::from(self.header());
        for (index, row) in rows
            .iter()
            .enumerate()
            .skip((cursor + 1).saturating_sub(height))
            .take(height)
        {
            let numbers = self.numbers(row);
            let room = usize::from(area.width).saturating_sub(numbers.len() + 1);
            let line = Line::from(format!(
                "{numbers} {:<room$}",
                shorten(&printable(&super::rows::label(row)), room)
            ));
            text.push_line(if index == cursor {
                line.reversed()
            } else {
                line
            });
        }
        if rows.is_empty() && self.snapshot.length.0 > 0 {
            text.push_line(IDLE.dim());
        }
        text
    }

    fn draw_parts(&self, frame: &mut Frame, area: Rect, name: &str, scroll: usize) {
        let mut text = Text::from(self.header());
        let row = self.opened_row();
        let numbers = row.map(|row| self.numbers(row)).unwrap_or_default();
        text.push_line(
            format!(
                "{numbers} {}",
                printable(&row.map_or(name.into(), super::rows::label))
            )
            .bold(),
        );
        text.push_line("");
        text.push_line(format!(" {}", self.table().parts_title).cyan().bold());
        match row {
            None => text.push_line(IDLE.dim()),
            Some(row) => {
                for (part, share) in (row.parts)().iter().skip(scroll).take(area.height.into()) {
                    text.push_line(format!(
                        "{:>CELL$}  {}",
                        cell(ActivityMeasure::Percent, *share),
                        printable(part)
                    ));
                }
            }
        }
        frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: false }), area);
    }

    fn foot(&self) -> Line<'_> {
        let filter = printable(&self.filter);
        if self.typing {
            return Line::from(format!(" Filter: {filter}_"));
        }
        let mut line = Line::default();
        let keys: &[_] = if self.opened.is_some() {
            &[("Esc", "back"), ("↑↓", "scroll")]
        } else if filter.is_empty() {
            &[
                ("Tab", "next"),
                ("↑↓", "move"),
                ("Enter", "open"),
                ("s", "sort"),
                ("/", "filter"),
            ]
        } else {
            line.push_span(format!(" Filter: {filter} ").yellow());
            &[("Esc", "clear"), ("Enter", "open"), ("s", "sort")]
        };
        for (key, action) in keys.iter().chain(&[("p", "pause"), ("q", "quit")]) {
            line.extend([format!(" {key}").bold(), format!(" {action} ").dim()]);
        }
        line
    }
}
