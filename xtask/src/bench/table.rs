//! Prints a row's figures, as a Markdown table that also reads well in a terminal.

use super::measure::Figures;
use super::rows::Row;
use super::tracer::{FLOOR, UNTRACED};

const WIDTHS: [usize; 9] = [20, 9, 6, 10, 7, 9, 9, 9, 7];

pub fn print(row: &Row, figures: &[Figures]) {
    let median_of =
        |label| Some(figures[row.tracers.iter().position(|it| it.label == label)?].median());
    // A command's syscalls are counted by the lines of the first tracer, which is rtrace.
    let first = figures.iter().map(|it| it.lines).find(|lines| *lines != 0);
    let steps = first.filter(|_| row.work.has_many_calls()).unwrap_or(1);
    let added = |time: f64| match median_of(UNTRACED) {
        Some(base) if base != time => duration((time - base) / steps as f64),
        _ => String::new(),
    };
    println!("\n{}: {}\n", row.name, row.about);
    print_line(
        [
            "",
            "time",
            "spread",
            "× untraced",
            "× floor",
            "added",
            "lines",
            "lost",
            "MiB",
        ],
        "targets",
    );
    print_line(WIDTHS.map(|width| "-".repeat(width)), "---");
    for (tracer, figures) in row.tracers.iter().zip(figures) {
        let time = figures.median();
        let ratio =
            |label| median_of(label).map_or(String::new(), |base| format!("{:.2}", time / base));
        let spread = (figures.nanos[figures.nanos.len() - 1] - figures.nanos[0]) / time;
        let traces = ![UNTRACED, FLOOR].contains(&tracer.label);
        let if_traces = |text| if traces { text } else { String::new() };
        let outcomes = tracer.targets.iter().filter_map(|&(most, other)| {
            let times = time / median_of(other)?;
            let outcome = if times <= most && figures.lost == 0 {
                "met"
            } else {
                "MISSED"
            };
            Some(format!("{outcome}: {times:.2} ≤ {most:.2} × {other}"))
        });
        let cells = [
            tracer.label.to_owned(),
            duration(time),
            format!("{:.0}%", 100.0 * spread),
            ratio(UNTRACED),
            ratio(FLOOR),
            added(time),
            if_traces(figures.lines.to_string()),
            if_traces(figures.lost.to_string()),
            if_traces(format!("{:.1}", figures.memory as f64 / 1024.0)),
        ];
        print_line(cells, &outcomes.collect::<Vec<_>>().join("; "));
    }
}

fn print_line(cells: [impl AsRef<str>; 9], last: &str) {
    for (column, (cell, width)) in cells.iter().map(AsRef::as_ref).zip(WIDTHS).enumerate() {
        match column {
            0 => print!("| {cell:<width$} "),
            _ => print!("| {cell:>width$} "),
        }
    }
    println!("| {last} |");
}

fn duration(nanos: f64) -> String {
    match nanos {
        ..1e6 => format!("{nanos:.0} ns"),
        _ => format!("{:.1} ms", nanos / 1e6),
    }
}
