//! The rows of `rtrace top`, as they are read and searched.

use crate::analysis::activity::{ActivityRemark, ActivityRow, ActivityTable};

impl ActivityRow {
    /// Its name and its remark. Not escaped.
    pub fn label(&self) -> String {
        let name = &self.name;
        match &self.remark {
            Some(ActivityRemark::UsualError(errno)) if let Some(error) = errno.name() => {
                format!("{name}  {error}")
            }
            Some(ActivityRemark::BlockedIn(call)) => format!("{name}  in {call}"),
            Some(ActivityRemark::Ended) => format!("{name}  ended"),
            Some(ActivityRemark::UsualError(_)) | None => name.clone(),
        }
    }
}

impl ActivityTable {
    /// The rows whose names contain `filter`, largest first by a column, or else by name.
    pub fn arranged(&self, column: usize, filter: &str) -> Vec<&ActivityRow> {
        let filter = filter.to_lowercase();
        let wanted =
            |row: &&ActivityRow| filter.is_empty() || row.label().to_lowercase().contains(&filter);
        let mut rows: Vec<_> = self.rows.iter().filter(wanted).collect();
        let value = |row: &ActivityRow| row.values.get(column).copied().unwrap_or(0.0);
        rows.sort_by(|a, b| {
            value(b)
                .total_cmp(&value(a))
                .then_with(|| a.name.cmp(&b.name))
        });
        rows
    }
}
