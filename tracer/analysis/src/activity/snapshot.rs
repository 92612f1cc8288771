//! One interval's activity, as tables that are independent of how they are displayed.

use std::collections::BTreeMap;

use rtrace_model::{Errno, Lost, Nanos};

#[derive(Default)]
pub struct ActivityTables {
    pub length: Nanos,
    /// The events that were lost in the interval, summed by kind and cause.
    pub losses: Vec<Lost>,
    pub tables: Vec<ActivityTable>,
}

pub struct ActivityTable {
    pub title: &'static str,
    /// The heading of the column of row names.
    pub subject: &'static str,
    /// Rows are sorted by the first column, unless the user chooses another.
    pub columns: &'static [ActivityColumn],
    /// The heading for [`ActivityRow::parts`].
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

/// One row of a table. Its text comes from the traced program, and is not escaped.
pub struct ActivityRow {
    /// Identifies the row from one interval to the next.
    pub name: String,
    /// Shown after the name. Unlike the name, it may change between intervals.
    pub remark: Option<ActivityRemark>,
    /// One value for each column.
    pub values: Vec<f64>,
    /// Computes the callers or functions behind the row, each with its percentage. It is called
    /// only for a row that the user opens.
    pub parts: Box<dyn Fn() -> Vec<(String, f64)> + Send>,
}

pub enum ActivityRemark {
    /// The error that a syscall returns most often.
    UsualError(Errno),
    /// The thread has been in this syscall for a long time.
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
