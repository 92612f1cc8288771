//! Shows the snapshots of `rtrace top`: full-screen on a terminal, and as plain tables elsewhere.

mod display;
mod draw;
mod plain;
mod rows;
mod view;

pub use self::display::TopDisplay;
use self::view::TopView;
use rtrace_analysis::activity::{ActivityMeasure, ActivityTables};
use rtrace_format::{
    loss,
    value::{escape::Hex, file},
};
use rtrace_model::{LossCause, Lost, OpenFile, failure::printable};

/// The width of a numeric column. Five such columns leave 32 of 80 characters for the name.
const CELL: usize = 8;

/// Writes a file's label: the addresses of a socket, or otherwise the path.
pub fn name_file(out: &mut Vec<u8>, open: &OpenFile<'_>) {
    if !file::endpoints(out, open, Hex::default()) {
        open.write_path(out);
    }
}

/// The first line of the view. Lost events come before the title, because a narrow terminal cuts
/// off the end of the line.
fn headline(title: &str, snapshot: &ActivityTables) -> String {
    let length = cell(ActivityMeasure::Nanoseconds, snapshot.length.0 as f64);
    let (labelled, dropped): (Vec<Lost>, Vec<Lost>) = snapshot.losses.iter().partition(|lost| {
        lost.cause.has_unknown_count()
            || matches!(lost.cause, LossCause::Throttled | LossCause::Unfollowed)
    });
    let dropped = dropped
        .iter()
        .map(|lost| lost.count)
        .reduce(u64::saturating_add);
    let dropped = dropped.map(|count| format!("{count} EVENTS LOST"));
    let losses = Vec::from_iter(
        dropped
            .into_iter()
            .chain(labelled.into_iter().map(loss::label)),
    );
    let lost = if losses.is_empty() {
        String::new()
    } else {
        losses.join(", ") + " in the "
    };
    format!("{lost}last {length} of {}", printable(title))
}

fn cell(measure: ActivityMeasure, value: f64) -> String {
    let (step, units): (f64, &[&str]) = match measure {
        _ if value == 0.0 => return "-".into(),
        ActivityMeasure::Percent => return format!("{value:.1}%"),
        ActivityMeasure::Number => (1000.0, &["", "k", "M", "G"]),
        ActivityMeasure::Bytes => (1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]),
        ActivityMeasure::Nanoseconds => (1000.0, &["ns", "us", "ms", "s"]),
    };
    let (mut value, mut unit) = (value, 0);
    while value.round() >= step && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = usize::from(value < 0.95 || unit > 0 && value < 99.95);
    format!("{value:.decimals$}{}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_take_the_unit_that_fits_a_cell() {
        assert_eq!(cell(ActivityMeasure::Number, 0.5), "0.5");
        assert_eq!(cell(ActivityMeasure::Number, 999.7), "1.0k");
        assert_eq!(cell(ActivityMeasure::Bytes, 1023.0 * 1024.0), "1023KiB");
        assert_eq!(cell(ActivityMeasure::Nanoseconds, 12_340_000.0), "12.3ms");
        assert_eq!(cell(ActivityMeasure::Nanoseconds, 7.2e12), "7200s");
    }
}
