//! The labels of `rtrace top`'s rows, and how the rows are searched and sorted.

use rtrace_analysis::activity::{ActivityRemark, ActivityRow, ActivityTable};

/// The row's name and remark. The text is not escaped.
pub fn label(row: &ActivityRow) -> String {
    let name = &row.name;
    match &row.remark {
        Some(ActivityRemark::UsualError(errno)) if let Some(error) = errno.name() => {
            format!("{name}  {error}")
        }
        Some(ActivityRemark::BlockedIn(call)) => format!("{name}  in {call}"),
        Some(ActivityRemark::Ended) => format!("{name}  ended"),
        Some(ActivityRemark::UsualError(_)) | None => name.clone(),
    }
}

/// The rows whose labels contain `filter`, largest first by `column`, and then by name.
pub fn filtered_and_sorted<'a>(
    table: &'a ActivityTable,
    column: usize,
    filter: &str,
) -> Vec<&'a ActivityRow> {
    let filter = filter.to_lowercase();
    let wanted =
        |row: &&ActivityRow| filter.is_empty() || label(row).to_lowercase().contains(&filter);
    let mut rows: Vec<_> = table.rows.iter().filter(wanted).collect();
    let value = |row: &ActivityRow| row.values.get(column).copied().unwrap_or(0.0);
    rows.sort_by(|a, b| {
        value(b)
            .total_cmp(&value(a))
            .then_with(|| a.name.cmp(&b.name))
    });
    rows
}
