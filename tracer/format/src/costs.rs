//! The table of `rtrace bench`.

use std::io::{self, Write};

use super::table::{Align, Layout};

/// The time that one event took in one benchmark. In a list, an event's untraced cost must come
/// before its traced costs.
pub struct Cost {
    pub event: String,
    /// How the event was traced, or `None` if it was not.
    pub watched: Option<String>,
    pub nanos: f64,
    pub lost: bool,
}

const NOTE: &str = "\
# These loops do nothing else, so the ratios are the worst case. For a real program, multiply
# `added` by its events a second. A bystander is any process that is not being traced.";

pub fn write(costs: &[Cost], out: &mut impl Write) -> io::Result<()> {
    let mut untraced = f64::NAN;
    let row = |cost: &Cost| {
        let mut cells = vec![
            cost.event.clone(),
            cost.watched
                .as_deref()
                .unwrap_or("untraced")
                .trim()
                .to_owned(),
            format!("{:.0} ns", cost.nanos),
        ];
        if cost.watched.is_none() {
            untraced = cost.nanos;
        } else {
            cells.push(format!("{:+.0} ns", cost.nanos - untraced));
            cells.push(format!("{:.2}", cost.nanos / untraced));
            cells.extend(cost.lost.then(|| "events were lost".to_owned()));
        }
        cells
    };
    let rows: Vec<_> = costs.iter().map(row).collect();
    let columns = [
        ("event", Align::Left),
        ("under", Align::Left),
        ("each", Align::Right),
        ("added", Align::Right),
        ("ratio", Align::Right),
        ("", Align::Left),
    ];
    Layout::new(columns).write(&rows, out)?;
    writeln!(out, "\n{NOTE}")
}
