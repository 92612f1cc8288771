//! The profile table as an outline, whose lines expand to show their callers or callees.

use super::ProfileTable;
use rtrace_analysis::{call_graph::Direction, profile::Weight};

pub struct OutlineLine {
    /// The call graph's row numbers, from the top-level line down to this one.
    pub chain: Vec<usize>,
    pub weight: Weight,
    pub can_open: bool,
    pub is_open: bool,
}

pub struct Outline {
    pub lines: Vec<OutlineLine>,
    pub cursor: usize,
    pub direction: Direction,
}

impl Outline {
    /// Creates an outline with every line collapsed, and the cursor on `row` if that is shown.
    pub fn new(report: &ProfileTable, direction: Direction, row: Option<usize>) -> Self {
        let (rows, can_open) = (report.rows(), report.graph.has_calls());
        let line = |&row: &usize| OutlineLine {
            chain: vec![row],
            weight: report.graph.rows[row].total,
            can_open,
            is_open: false,
        };
        Self {
            lines: rows.iter().map(line).collect(),
            cursor: rows.iter().position(|&it| Some(it) == row).unwrap_or(0),
            direction,
        }
    }

    pub fn selected(&self) -> Option<usize> {
        self.lines.get(self.cursor)?.chain.last().copied()
    }

    pub fn step(&mut self, by: isize) {
        let last = self.lines.len().saturating_sub(1);
        self.cursor = self.cursor.saturating_add_signed(by).min(last);
    }

    pub fn toggle(&mut self, report: &ProfileTable) {
        match self.lines.get(self.cursor) {
            Some(line) if line.is_open => self.close(),
            _ => self.open(report),
        }
    }

    /// Expands the line at the cursor, and keeps expanding while there is only one branch.
    pub fn open(&mut self, report: &ProfileTable) {
        let mut at = self.cursor;
        while let Some(line) = self
            .lines
            .get_mut(at)
            .filter(|it| it.can_open && !it.is_open)
        {
            let branches = report.graph.branches(&line.chain, self.direction);
            (line.can_open, line.is_open) = (!branches.is_empty(), !branches.is_empty());
            let chain = line.chain.clone();
            let lines = branches.iter().map(|branch| OutlineLine {
                chain: [&chain[..], &[branch.row]].concat(),
                weight: branch.weight,
                can_open: branch.continues,
                is_open: false,
            });
            at += 1;
            self.lines.splice(at..at, lines);
            if branches.len() != 1 || at - self.cursor >= 32 {
                break;
            }
        }
    }

    /// Collapses the line at the cursor. If it is already collapsed, moves to its parent.
    pub fn close(&mut self) {
        let Some(line) = self.lines.get_mut(self.cursor) else {
            return;
        };
        let depth = line.chain.len();
        if std::mem::take(&mut line.is_open) {
            let start = self.cursor + 1;
            let below = self.lines[start..]
                .iter()
                .take_while(|it| it.chain.len() > depth);
            self.lines.drain(start..start + below.count());
        } else {
            let above = &self.lines[..self.cursor];
            let parent = above.iter().rposition(|it| it.chain.len() < depth);
            self.cursor = parent.unwrap_or(self.cursor);
        }
    }
}
