//! One interval's activity as tables, which know nothing of how they are shown.

use std::collections::BTreeMap;

use rtrace_model::{Errno, Lost, Nanos};

#[derive(Default)]
pub struct ActivityTables {
    pub length: Nanos,
    /// What the tables lack, summed by kind and cause.
    pub losses: Vec<Lost>,
    pub tables: Vec<ActivityTable>,
}

pub struct ActivityTable {
    pub title: &'static str,
    /// What a row's name is.
    pub subject: &'static str,
    /// The first is the one to sort by, unless the user chooses another.
    pub columns: &'static [ActivityColumn],
    /// What the parts of a row are.
    pub parts_title: &'static str,
    pub rows: Vec<ActivityRow>,
}

#[derive(Clone, Copy, Debug)]
pub struct ActivityColumn {
    pub title: &'static str,
    pub measure: ActivityMeasure,
}

#[derive(Clone, Copy, Debug)]
pub enum ActivityMeasure {
    Percent,
    Number,
    Bytes,
    Nanoseconds,
}

/// Its text comes from the traced program, and is not escaped.
pub struct ActivityRow {
    /// The same from one interval to the next.
    pub name: String,
    /// Shown after the name, and may change.
    pub remark: Option<ActivityRemark>,
    /// One for each column.
    pub values: Vec<f64>,
    /// Who is behind the row, each with a percentage of it. It is worked out only for a row that
    /// the user opens.
    pub parts: Box<dyn Fn() -> Vec<(String, f64)> + Send>,
}

pub enum ActivityRemark {
    /// The error that a call gives most often.
    UsualError(Errno),
    /// A thread has been in this call for long.
    BlockedIn(String),
    Ended,
}

impl ActivityColumn {
    pub(super) const fn new(title: &'static str, measure: ActivityMeasure) -> Self {
        Self { title, measure }
    }
}

/// Each part's percentage of the sum, the largest first.
pub(super) fn shares(parts: impl Iterator<Item = (String, u64)>) -> Vec<(String, f64)> {
    let mut merged = BTreeMap::<String, u64>::new();
    parts.for_each(|(name, count)| *merged.entry(name).or_default() += count);
    let sum = merged.values().sum::<u64>().max(1) as f64;
    let share = |(name, count)| (name, 100.0 * count as f64 / sum);
    let mut shares: Vec<_> = merged.into_iter().map(share).collect();
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    shares
}
