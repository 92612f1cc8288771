//! The `-c` summary table, as text.

use std::fmt::Write;

use super::table::{Summary, SummaryRow};
use rtrace_analysis::call_totals::UnknownCalls;
use rtrace_format::units::{self, SECOND, duration};
use rtrace_model::{Abi, Nanos, Task, failure::printable};

struct SummaryFooter {
    time: Nanos,
    calls: u64,
    failed: u64,
}

impl SummaryFooter {
    fn of(rows: &[SummaryRow]) -> Self {
        let sum = |part: fn(&SummaryRow) -> u64| rows.iter().map(part).fold(0, u64::saturating_add);
        Self {
            time: Nanos(sum(|row| row.total.0)),
            calls: sum(|row| row.calls),
            failed: sum(SummaryRow::failed),
        }
    }

    fn percent(&self, time: Nanos) -> f64 {
        time.0 as f64 * 100.0 / self.time.0.max(1) as f64
    }
}

fn seconds(time: Nanos) -> f64 {
    time.0 as f64 / SECOND as f64
}

fn unless_zero(count: u64) -> String {
    if count == 0 {
        String::new()
    } else {
        count.to_string()
    }
}

fn heading(summary: &Summary, task: Option<&Task>) -> String {
    let period = summary.period.map(|(wall, length)| {
        let time = jiff::Timestamp::from_nanosecond(wall.0.into()).unwrap_or_default();
        let time = time.to_zoned(jiff::tz::TimeZone::system());
        format!("{} from {}", duration(length), time.strftime("%F %T%.3f"))
    });
    let parts: Vec<_> = task.map(units::task).into_iter().chain(period).collect();
    if parts.is_empty() {
        return String::new();
    }
    format!("\n{}:\n", parts.join(", "))
}

/// Appends the heading, and each table that has rows. `table` formats the tables that have times,
/// which is all except probe hits.
fn tables(
    out: &mut Vec<u8>,
    summary: &Summary,
    task: Option<&Task>,
    table: impl Fn(&[SummaryRow], &str) -> String,
) {
    let timed = [
        (&summary.rows, "syscall"),
        (&summary.functions, "function"),
        (&summary.vm_exits, "guest exit"),
    ];
    let mut tables = Vec::from_iter(
        timed
            .into_iter()
            .filter(|(rows, _)| !rows.is_empty())
            .map(|(rows, title)| table(rows, title)),
    );
    for group in summary.requests.chunk_by(|one, other| one.0 == other.0) {
        let (role, protocol) = group[0].0;
        let rows = Vec::from_iter(group.iter().map(|(_, row)| row.clone()));
        tables.push(table(
            &rows,
            &format!("request, as {} {}", protocol.name(), role.name()),
        ));
    }
    if !summary.hits.is_empty() {
        let lines = summary
            .hits
            .iter()
            .map(|(name, hits)| format!("{hits:9}  {}\n", printable(name)));
        tables.push(lines.fold("     hits  probe\n".to_owned(), |table, line| table + &line));
    }
    out.extend((heading(summary, task) + &tables.join("\n")).bytes());
}

pub fn table(out: &mut Vec<u8>, summary: &Summary, task: Option<&Task>, native: Abi) {
    tables(out, summary, task, |rows, title| calls(rows, title, native));
}

/// Appends the summary with strace's columns. The times are wall-clock times, as with `strace -w`.
pub fn strace_table(out: &mut Vec<u8>, summary: &Summary, task: Option<&Task>) {
    tables(out, summary, task, calls_as_strace);
}

fn calls(rows: &[SummaryRow], title: &str, native: Abi) -> String {
    let totals = SummaryFooter::of(rows);
    let mut text = String::new();
    let mut line = |cells: [&str; 8]| {
        let [percent, wall, calls, failed, median, p99, longest, name] = cells;
        _ = writeln!(
            text,
            "{percent:>6} {wall:>11} {calls:>9} {failed:>9} {median:>10} {p99:>10} {longest:>10}  {name}"
        );
    };
    line([
        "% time", "seconds", "calls", "errors", "median", "p99", "max", title,
    ]);
    for row in rows {
        let mut name = printable(&row.name);
        if row.abi != native {
            name = format!("{}:{name}", row.abi.name());
        }
        let error = |(errno, count): &(rtrace_model::Errno, u64)| match errno.name() {
            Some(name) => format!("{count} {name}"),
            None => format!("{count} errno {}", errno.0),
        };
        if !row.errors.is_empty() {
            name += &format!(
                " ({})",
                row.errors.iter().map(error).collect::<Vec<_>>().join(", ")
            );
        }
        if row.injected != 0 {
            name += &format!(" ({} INJECTED)", row.injected);
        }
        line([
            &format!("{:.2}", totals.percent(row.total)),
            &format!("{:.6}", seconds(row.total)),
            &row.calls.to_string(),
            &unless_zero(row.failed()),
            &duration(row.median),
            &duration(row.p99),
            &duration(row.longest),
            &name,
        ]);
    }
    let (wall, calls) = (
        format!("{:.6}", seconds(totals.time)),
        totals.calls.to_string(),
    );
    line([
        "100.00",
        &wall,
        &calls,
        &unless_zero(totals.failed),
        "",
        "",
        "",
        "total",
    ]);
    let (others, most) = (UnknownCalls::OTHERS, UnknownCalls::MOST);
    if rows.iter().any(|row| row.name == others) {
        _ = writeln!(
            text,
            "{others} is all numbers that have no name, after the first {most} of them"
        );
    }
    text
}

fn calls_as_strace(rows: &[SummaryRow], title: &str) -> String {
    const RULE: &str = "------ ----------- ----------- --------- --------- ----------------\n";
    let totals = SummaryFooter::of(rows);
    let line = |time: Nanos, calls: u64, failed: u64, name: &str| {
        let (percent, each) = (totals.percent(time), time.0 / calls.max(1) / 1000);
        format!(
            "{percent:6.2} {:11.6} {each:11} {calls:9} {:>9} {name}\n",
            seconds(time),
            unless_zero(failed)
        )
    };
    let mut text = format!("% time     seconds  usecs/call     calls    errors {title}\n") + RULE;
    text.extend(
        rows.iter()
            .map(|row| line(row.total, row.calls, row.failed(), &printable(&row.name))),
    );
    text + RULE + &line(totals.time, totals.calls, totals.failed, "total")
}
