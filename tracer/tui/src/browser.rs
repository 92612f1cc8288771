//! The interactive, full-screen view of a profile report.

use std::{io, time::Duration};

use ratatui::{
    Frame,
    crossterm::event::KeyCode,
    layout::{Constraint, Layout as Split, Rect},
    style::{Style, Stylize},
    text::Line,
    widgets::Paragraph,
};

use super::screen::{Screen, ScreenInput};
use rtrace_analysis::call_graph::{Direction, GroupKey, Key, RowOrder};
use rtrace_format::{
    amount::headline,
    profile_table::{ProfileTable, cell, outline::Outline, title, tree_name},
    table::Layout,
};
use rtrace_model::failure::printable;

/// Shows the report until the user quits. `annotate` returns the text, already escaped, that the
/// `a` key shows for a row.
pub fn browse(report: ProfileTable, annotate: impl Fn(&Key) -> String) -> io::Result<()> {
    let mut browser = Browser::new(report, &annotate);
    let mut screen = Screen::take()?;
    loop {
        screen.draw(|frame| browser.draw(frame))?;
        match screen.input(Duration::from_secs(3600))? {
            ScreenInput::Key(key) if browser.press(key.code) => {}
            ScreenInput::Redraw => {}
            ScreenInput::Key(_) | ScreenInput::Quit => return Ok(()),
        }
    }
}

struct Browser<'a> {
    report: ProfileTable<'a>,
    annotate: &'a dyn Fn(&Key) -> String,
    headline: String,
    columns: BrowserColumns,
    outline: Outline,
    mode: BrowserMode,
    /// The index of the first visible line. `page` is how many lines fit, and `pan` is the
    /// horizontal scroll.
    top: usize,
    page: usize,
    pan: u16,
}

enum BrowserMode {
    Table,
    Searching,
    Annotation { lines: Vec<String>, top: usize },
}

/// How many numeric columns begin each row of a report: self, total and the count.
const FIGURES: usize = 3;

/// The report's columns, with the symbol moved before the other names. After a long command and
/// module name, the symbol would not fit on a narrow screen.
struct BrowserColumns {
    figures: Layout,
    keys: Vec<GroupKey>,
    names: Layout,
}

impl BrowserColumns {
    fn new(report: &ProfileTable) -> Self {
        let (rows, mut keys) = (report.rows(), report.graph.grouping.columns.to_vec());
        keys.sort_by_key(|&key| (key != GroupKey::Symbol, key != GroupKey::Line));
        let mut columns = Self {
            figures: report.layout(&rows),
            names: Layout::new(keys.iter().map(|&key| title(key))),
            keys,
        };
        for row in rows {
            columns.names.fit(&columns.names_of(report, row));
        }
        columns
    }

    fn names_of(&self, report: &ProfileTable, row: usize) -> Vec<String> {
        let row = &report.graph.rows[row].key;
        self.keys.iter().map(|&key| cell(row, key)).collect()
    }

    fn titles(&self) -> String {
        let all = self.figures.titles();
        let figures = Vec::from_iter(all.split_whitespace().take(FIGURES).map(str::to_owned));
        self.figures.line(&figures) + &self.names.titles()
    }

    fn line(&self, report: &ProfileTable, row: usize) -> String {
        let figures = self.figures.line(&report.cells(row)[..FIGURES]);
        figures + &self.names.line(&self.names_of(report, row))
    }
}

impl<'a> Browser<'a> {
    fn new(report: ProfileTable<'a>, annotate: &'a dyn Fn(&Key) -> String) -> Self {
        let direction = report.trees.first().copied().unwrap_or(Direction::Callers);
        Self {
            annotate,
            headline: printable(&headline(report.profile)),
            columns: BrowserColumns::new(&report),
            outline: Outline::new(&report, direction, None),
            report,
            mode: BrowserMode::Table,
            top: 0,
            page: 1,
            pan: 0,
        }
    }

    /// Handles a key. Returns false if the user quits.
    fn press(&mut self, key: KeyCode) -> bool {
        let motion = match key {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -(self.page as isize),
            KeyCode::PageDown | KeyCode::Char(' ') => self.page as isize,
            KeyCode::Home | KeyCode::Char('g') => isize::MIN,
            KeyCode::End | KeyCode::Char('G') => isize::MAX,
            _ => 0,
        };
        match (&mut self.mode, key) {
            (BrowserMode::Searching, _) => self.type_search(key),
            (_, KeyCode::Char('>')) => self.pan = (self.pan + 20).min(2000),
            (_, KeyCode::Char('<')) => self.pan = self.pan.saturating_sub(20),
            (BrowserMode::Annotation { .. }, KeyCode::Char('q') | KeyCode::Esc | KeyCode::Left) => {
                self.mode = BrowserMode::Table;
            }
            (BrowserMode::Annotation { lines, top }, _) => {
                let last = lines.len().saturating_sub(self.page);
                *top = top.saturating_add_signed(motion).min(last);
            }
            (BrowserMode::Table, KeyCode::Char('q')) => return false,
            (BrowserMode::Table, _) if motion != 0 => self.outline.step(motion),
            (BrowserMode::Table, _) => self.command(key),
        }
        true
    }

    fn command(&mut self, key: KeyCode) {
        match key {
            KeyCode::Enter => self.outline.toggle(&self.report),
            KeyCode::Right | KeyCode::Char('l') => self.outline.open(&self.report),
            KeyCode::Left | KeyCode::Char('h') => self.outline.close(),
            KeyCode::Char('c') => {
                let direction = match self.outline.direction {
                    Direction::Callers => Direction::Callees,
                    Direction::Callees => Direction::Callers,
                };
                self.outline = Outline::new(&self.report, direction, self.outline.selected());
                self.outline.open(&self.report);
            }
            KeyCode::Char('s') => {
                self.report.order = match self.report.order {
                    RowOrder::Own => RowOrder::Total,
                    RowOrder::Total => RowOrder::Own,
                };
                self.refill();
            }
            KeyCode::Char('/') => self.mode = BrowserMode::Searching,
            KeyCode::Esc => self.type_search(key),
            KeyCode::Char('a') => {
                if let Some(row) = self.outline.selected() {
                    let text = (self.annotate)(&self.report.graph.rows[row].key);
                    let lines = text.lines().map(str::to_owned).collect();
                    self.mode = BrowserMode::Annotation { lines, top: 0 };
                }
            }
            _ => {}
        }
    }

    fn type_search(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char(character) => self.report.search.push(character),
            KeyCode::Backspace => drop(self.report.search.pop()),
            KeyCode::Enter => self.mode = BrowserMode::Table,
            KeyCode::Esc => (self.mode, self.report.search) = (BrowserMode::Table, String::new()),
            _ => {}
        }
        self.refill();
    }

    fn refill(&mut self) {
        self.outline = Outline::new(&self.report, self.outline.direction, None);
    }

    fn draw(&mut self, frame: &mut Frame) {
        let heights = [
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(1),
        ];
        let [head, body, foot] = Split::vertical(heights).areas(frame.area());
        frame.render_widget(Line::raw(&self.headline).bold(), head);
        self.page = usize::from(body.height.saturating_sub(1)).max(1);
        let lines = match &self.mode {
            BrowserMode::Annotation { lines, top } => {
                let lines = lines.iter().skip(*top).take(body.height.into());
                lines.cloned().map(Line::raw).collect()
            }
            _ => self.table(body),
        };
        frame.render_widget(Paragraph::new(lines).scroll((0, self.pan)), body);
        frame.render_widget(Line::raw(self.help()).reversed(), foot);
    }

    fn table(&mut self, area: Rect) -> Vec<Line<'static>> {
        let cursor = self.outline.cursor;
        self.top = self
            .top
            .clamp((cursor + 1).saturating_sub(self.page), cursor);
        let mut lines = vec![Line::raw(format!(" {}", self.columns.titles())).underlined()];
        let shown = self.outline.lines.iter().enumerate().skip(self.top);
        for (index, line) in shown.take(self.page) {
            let mark = match (line.can_open, line.is_open) {
                (false, _) => ' ',
                (true, false) => '+',
                (true, true) => '-',
            };
            let row = line.chain[line.chain.len() - 1];
            let text = if line.chain.len() == 1 {
                format!("{mark}{}", self.columns.line(&self.report, row))
            } else {
                let indent = (line.chain.len() + 2).min(usize::from(area.width) / 2);
                let percent = self.report.percent(line.weight);
                let step = printable(&self.report.step(row));
                format!("{:indent$}{mark} {percent:.2}% {step}", "")
            };
            let style = match self.report.percent(self.report.graph.rows[row].own) {
                _ if index == cursor => Style::new().reversed(),
                5.0.. => Style::new().red(),
                0.5.. => Style::new().green(),
                _ => Style::new(),
            };
            lines.push(Line::styled(text, style));
        }
        lines
    }

    fn help(&self) -> String {
        let search = printable(&self.report.search);
        match self.mode {
            BrowserMode::Searching => format!("/{search}▏ Enter keep  Esc clear"),
            BrowserMode::Annotation { .. } => "q back  ↑↓ scroll  <> pan".into(),
            BrowserMode::Table => format!(
                "q quit  Enter {}  c flip  s by {}  /{search} search  a annotate  <> pan",
                tree_name(self.outline.direction),
                match self.report.order {
                    RowOrder::Own => "total",
                    RowOrder::Total => "self",
                }
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use ratatui::{Terminal, backend::TestBackend};

    use super::*;
    use rtrace_analysis::{
        call_graph::{CallGraph, Grouping},
        sketch::profile,
    };

    /// The screen after typing `keys`, in which a newline stands for Enter.
    fn screen_after(keys: &str, width: u16, height: u16) -> String {
        let profile = profile(&[("main;outer;leaf", 3), ("main;other;\x1b[2J", 1)]);
        let graph = CallGraph::new(&profile, Grouping::default());
        let annotate = |key: &Key| format!("code of {}", key.symbol().unwrap());
        let mut browser = Browser::new(ProfileTable::plain(&profile, &graph), &annotate);
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        for key in keys.chars() {
            browser.press(if key == '\n' {
                KeyCode::Enter
            } else {
                KeyCode::Char(key)
            });
            terminal.draw(|frame| browser.draw(frame)).unwrap();
        }
        terminal.backend().to_string()
    }

    #[test]
    fn a_row_opens_into_its_callers_and_flips_to_its_callees() {
        let callers = screen_after("\n", 80, 12);
        assert!(callers.contains("- 75.00% [.] outer") && callers.contains("75.00% [.] main"));
        assert!(!screen_after("\n\n", 80, 12).contains("75.00% [.] outer"));
        assert!(screen_after("sc", 80, 12).contains("+ 25.00% [.] other"));
    }

    #[test]
    fn a_search_narrows_the_rows_and_annotation_follows_the_cursor() {
        let found = screen_after("/OUT\n", 80, 12);
        assert!(found.contains("outer") && !found.contains("leaf"));
        assert!(screen_after("/out\na", 80, 12).contains("code of outer"));
    }

    #[test]
    fn names_are_escaped() {
        assert!(screen_after("j", 80, 12).contains(r"\u{1b}[2J"));
    }

    #[test]
    fn an_empty_table_in_a_tiny_window_takes_every_key() {
        assert!(screen_after("G\nh/none\n\nhlcsaGg><", 6, 1).len() < 20);
    }
}
