//! The state of the full-screen view of `rtrace top`, and how keys change it.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use rtrace_analysis::activity::{ActivityRow, ActivityTable, ActivityTables};

const PAGE: isize = 15;

#[derive(Default)]
pub struct TopView {
    pub(super) title: String,
    pub(super) snapshot: ActivityTables,
    /// The newest snapshot, held back while the view is paused.
    withheld: Option<ActivityTables>,
    pub(super) paused: bool,
    pub(super) tab: usize,
    /// The index of the column that each tab is sorted by. One past the last column means by name.
    sorts: Vec<usize>,
    pub(super) filter: String,
    pub(super) typing: bool,
    /// The name of the selected row. Using the name keeps the cursor on its row when the order
    /// changes.
    selected: Option<String>,
    /// The name of the row whose details are open, and how far they are scrolled.
    pub(super) opened: Option<(String, usize)>,
}

impl TopView {
    /// `empty` is a snapshot with no rows, which provides the tabs until the first interval ends.
    pub fn new(title: String, empty: ActivityTables) -> Self {
        Self {
            title,
            sorts: vec![0; empty.tables.len()],
            snapshot: empty,
            ..Self::default()
        }
    }

    pub fn update(&mut self, snapshot: ActivityTables) {
        if self.paused {
            self.withheld = Some(snapshot);
        } else {
            self.snapshot = snapshot;
        }
    }

    /// Acts on a key. Returns false if it asks to quit.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return key.code != KeyCode::Char('c');
        }
        if self.typing {
            self.type_filter(key.code);
            return true;
        }
        let (tabs, sorts) = (self.sorts.len(), self.table().columns.len() + 1);
        match key.code {
            KeyCode::Char('q') => return false,
            KeyCode::Tab | KeyCode::Right => self.show_tab((self.tab + 1) % tabs),
            KeyCode::BackTab | KeyCode::Left => self.show_tab((self.tab + tabs - 1) % tabs),
            KeyCode::Char(digit @ '1'..='9') => self.show_tab(digit as usize - '1' as usize),
            KeyCode::Char('s' | '>') => self.sorts[self.tab] = (self.sort() + 1) % sorts,
            KeyCode::Char('S' | '<') => self.sorts[self.tab] = (self.sort() + sorts - 1) % sorts,
            KeyCode::Char('/') => (self.typing, self.opened) = (true, None),
            KeyCode::Char('p' | ' ') => self.toggle_pause(),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::PageDown => self.step(PAGE),
            KeyCode::PageUp => self.step(-PAGE),
            KeyCode::Home => self.step(isize::MIN),
            KeyCode::End => self.step(isize::MAX),
            KeyCode::Enter | KeyCode::Esc if self.opened.is_some() => self.opened = None,
            KeyCode::Enter => {
                let rows = self.rows();
                self.opened = rows
                    .get(self.cursor(&rows))
                    .map(|row| (row.name.clone(), 0));
            }
            KeyCode::Esc => self.filter.clear(),
            _ => {}
        }
        true
    }

    fn type_filter(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char(character) => self.filter.push(character),
            KeyCode::Backspace => drop(self.filter.pop()),
            KeyCode::Esc => (self.typing, self.filter) = (false, String::new()),
            KeyCode::Enter => self.typing = false,
            _ => {}
        }
    }

    fn show_tab(&mut self, tab: usize) {
        if tab < self.sorts.len() {
            (self.tab, self.selected, self.opened) = (tab, None, None);
            self.filter.clear();
        }
    }

    fn toggle_pause(&mut self) {
        self.paused = !self.paused;
        if let Some(newest) = self.withheld.take() {
            self.update(newest);
        }
    }

    fn step(&mut self, by: isize) {
        let moved =
            |from: usize, count: usize| from.saturating_add_signed(by).min(count.saturating_sub(1));
        let parts = self.opened_row().map_or(0, |row| (row.parts)().len());
        if let Some((_, scroll)) = &mut self.opened {
            *scroll = moved(*scroll, parts);
            return;
        }
        let rows = self.rows();
        let row = rows.get(moved(self.cursor(&rows), rows.len()));
        self.selected = row.map(|row| row.name.clone());
    }

    pub(super) fn table(&self) -> &ActivityTable {
        &self.snapshot.tables[self.tab]
    }

    pub(super) fn sort(&self) -> usize {
        self.sorts[self.tab]
    }

    pub(super) fn rows(&self) -> Vec<&ActivityRow> {
        super::rows::filtered_and_sorted(self.table(), self.sort(), &self.filter)
    }

    pub(super) fn cursor(&self, rows: &[&ActivityRow]) -> usize {
        let is_selected = |row: &&ActivityRow| Some(&row.name) == self.selected.as_ref();
        rows.iter().position(is_selected).unwrap_or(0)
    }

    pub(super) fn opened_row(&self) -> Option<&ActivityRow> {
        let (name, _) = self.opened.as_ref()?;
        self.table().rows.iter().find(|row| row.name == *name)
    }
}
