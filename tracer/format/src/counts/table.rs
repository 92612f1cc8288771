//! Counts as a text table, followed by the reason for each missing count.

use std::io::{self, Write};

use super::amount::{amount, thread};
use rtrace_analysis::counts::{CountReport, CountRow, Mean, Metric, PER_SECOND};
use rtrace_model::{Nanos, failure::printable};

/// Writes the totals of one or more runs. `subject` describes what was counted.
pub fn write_total(out: &mut impl Write, subject: &str, report: &CountReport) -> io::Result<()> {
    write!(out, "\nCounts for {}", printable(subject))?;
    if report.runs > 1 {
        write!(out, ", mean of {} runs", report.runs)?;
    }
    writeln!(out, ":\n")?;
    write_rows(out, "", report)?;
    writeln!(out)?;
    write_time(out, report.elapsed, "elapsed")?;
    if let Some((user, system)) = report.cpu {
        write_time(out, user, "user")?;
        write_time(out, system, "system")?;
    }
    writeln!(out)?;
    write_notes(out, report)
}

/// Writes the counts of the interval that ended `at` after the start of the run.
pub fn write_interval(out: &mut impl Write, at: Nanos, report: &CountReport) -> io::Result<()> {
    write_rows(out, &format!("{:10.3}", at.0 as f64 / 1e9), report)
}

fn write_rows(out: &mut impl Write, prefix: &str, report: &CountReport) -> io::Result<()> {
    let width = report.rows.iter().map(|row| row.count.event.len()).max();
    let width = width.unwrap_or(0).max(18);
    for row in &report.rows {
        let (value, unit) = amount(&row.count);
        let value = match &row.count.outcome {
            Ok(_) => with_commas(&value),
            Err(_) => value,
        };
        let (event, unit) = (printable(&row.count.event), printable(unit));
        let thread = thread(&row.count)
            .map(|name| format!("{name:>24}"))
            .unwrap_or_default();
        let line = format!(
            "{prefix}{thread}{value:>18} {unit:<4} {event:<width$} {}",
            remarks(row)
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

fn remarks(row: &CountRow) -> String {
    let mut marks = Vec::from_iter(row.spread.map(|spread| format!("±{spread:.2}%")));
    if let Ok(measured) = &row.count.outcome {
        if measured.is_scaled() {
            marks.push(format!("(scaled from {:.1}%)", measured.percent_running()));
        }
        if measured.from_usage {
            marks.push("(resource usage)".into());
        }
    }
    match row.metric {
        Some(metric) => format!("{:<24} {}", describe(metric), marks.join(" ")),
        None => marks.join(" "),
    }
}

fn describe(Metric { value, unit }: Metric) -> String {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "K")].into_iter();
    let mut prefixes = prefixes.filter(|&(size, _)| unit == PER_SECOND && value >= size);
    let (size, prefix) = prefixes.next().unwrap_or((1.0, ""));
    format!("{:8.3} {prefix}{unit}", value / size)
}

fn write_time(out: &mut impl Write, time: Mean, name: &str) -> io::Result<()> {
    write!(out, "{:18.6} s    {name}", time.value as f64 / 1e9)?;
    match time.spread {
        Some(spread) => writeln!(out, " ±{spread:.2}%"),
        None => writeln!(out),
    }
}

/// Writes each reason for a missing count once, with the events that it applies to.
pub fn write_notes(out: &mut impl Write, report: &CountReport) -> io::Result<()> {
    let mut notes: Vec<(String, Vec<&str>)> = Vec::new();
    for row in &report.rows {
        let Err(why) = &row.count.outcome else {
            continue;
        };
        let note = why.to_string();
        match notes.iter_mut().find(|(known, _)| *known == note) {
            Some((_, events)) if events.contains(&&*row.count.event) => {}
            Some((_, events)) => events.push(&row.count.event),
            None => notes.push((note, vec![&row.count.event])),
        }
    }
    for (note, events) in notes {
        writeln!(
            out,
            "# {}",
            printable(&format!("{}: {note}", events.join(", ")))
        )?;
    }
    Ok(())
}

fn with_commas(number: &str) -> String {
    let mut grouped = number.to_owned();
    let whole_digits = number.find('.').unwrap_or(number.len());
    for at in (1..whole_digits.saturating_sub(2)).rev().step_by(3) {
        grouped.insert(at, ',');
    }
    grouped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_are_set_apart() {
        let grouped = ["0", "999", "1000", "123456.78", "1234567"].map(with_commas);
        assert_eq!(grouped, ["0", "999", "1,000", "123,456.78", "1,234,567"]);
    }
}
