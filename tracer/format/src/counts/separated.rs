//! Counts as separated fields, in the order of `perf stat -x` so that its parsers keep working.

use std::io::{self, Write};

use super::amount::{amount, thread};
use rtrace_analysis::counts::CountReport;
use rtrace_model::{Nanos, failure::printable};

/// Writes one line for each counter. With `-I`, `at` is the end of the interval.
pub fn write(
    out: &mut impl Write,
    separator: &str,
    at: Option<Nanos>,
    report: &CountReport,
) -> io::Result<()> {
    for row in &report.rows {
        let measured = row.count.outcome.clone().unwrap_or_default();
        let (value, unit) = amount(&row.count);
        let mut fields = Vec::from_iter(at.map(|at| format!("{:16.9}", at.0 as f64 / 1e9)));
        fields.extend(thread(&row.count));
        fields.extend([value, printable(unit), printable(&row.count.event)]);
        if report.runs > 1 {
            fields.push(format!("{:.2}%", row.spread.unwrap_or(0.0)));
        }
        fields.push(measured.running.0.to_string());
        fields.push(format!("{:.2}", measured.percent_running()));
        fields.extend(match row.metric {
            Some(metric) => [format!("{:.3}", metric.value), metric.unit.into()],
            None => Default::default(),
        });
        writeln!(out, "{}", fields.join(separator))?;
    }
    Ok(())
}
