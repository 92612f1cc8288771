//! Turns the counts of one or more runs into means, spreads and the ratios that people read.

use rtrace_model::{Count, CountSet, CountUnit, Measured, Nanos};

pub struct CountReport {
    pub rows: Vec<CountRow>,
    pub runs: usize,
    pub elapsed: Mean,
    /// User and system time.
    pub cpu: Option<(Mean, Mean)>,
}

pub struct CountRow {
    /// The mean of the runs.
    pub count: Count,
    pub spread: Option<f64>,
    pub metric: Option<Metric>,
}

#[derive(Clone, Copy)]
pub struct Mean {
    pub value: u64,
    /// The standard error of the mean, as a percentage of it. One run has none.
    pub spread: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Metric {
    pub value: f64,
    pub unit: &'static str,
}

/// The unit of an event that has no better ratio: its count per second of CPU time.
pub const PER_SECOND: &str = "/sec";

/// An event, the event that it is divided by, a factor, and the unit of the result.
const RATIOS: &[(&str, &str, f64, &str)] = &[
    ("instructions", "cycles", 1.0, "instructions per cycle"),
    ("branch-misses", "branches", 100.0, "% of branches"),
    (
        "cache-misses",
        "cache-references",
        100.0,
        "% of cache references",
    ),
    (
        "L1-dcache-load-misses",
        "L1-dcache-loads",
        100.0,
        "% of loads",
    ),
    (
        "L1-icache-load-misses",
        "L1-icache-loads",
        100.0,
        "% of loads",
    ),
    ("LLC-load-misses", "LLC-loads", 100.0, "% of loads"),
    ("dTLB-load-misses", "dTLB-loads", 100.0, "% of loads"),
    ("iTLB-load-misses", "iTLB-loads", 100.0, "% of loads"),
    ("stalled-cycles-frontend", "cycles", 100.0, "% of cycles"),
    ("stalled-cycles-backend", "cycles", 100.0, "% of cycles"),
];

impl CountReport {
    /// All the runs must have counted the same list of events.
    pub fn of(runs: &[CountSet]) -> Self {
        let events = runs.first().map_or(0, |run| run.counts.len());
        let mut rows: Vec<_> = (0..events).map(|index| mean_row(runs, index)).collect();
        let elapsed = Mean::of(runs.iter().map(|run| run.elapsed.0));
        let metric = |row: &CountRow| metric(&row.count, &rows, elapsed.value);
        let metrics: Vec<_> = rows.iter().map(metric).collect();
        for (row, metric) in rows.iter_mut().zip(metrics) {
            row.metric = metric;
        }
        let cpu: Option<Vec<_>> = runs.iter().map(|run| run.cpu).collect();
        Self {
            rows,
            runs: runs.len(),
            elapsed,
            cpu: cpu.map(|times| {
                let user = Mean::of(times.iter().map(|(user, _)| user.0));
                (user, Mean::of(times.iter().map(|(_, system)| system.0)))
            }),
        }
    }
}

impl Mean {
    fn of(values: impl Iterator<Item = u64> + Clone) -> Self {
        let runs = values.clone().count().max(1) as u128;
        let sum: u128 = values.clone().map(u128::from).sum();
        let mean = sum as f64 / runs as f64;
        let squares: f64 = values.map(|value| (value as f64 - mean).powi(2)).sum();
        Self {
            value: ((sum + runs / 2) / runs) as u64,
            spread: (runs > 1).then(|| {
                let error = (squares / (runs * (runs - 1)) as f64).sqrt();
                if sum == 0 { 0.0 } else { 100.0 * error / mean }
            }),
        }
    }
}

fn mean_row(runs: &[CountSet], index: usize) -> CountRow {
    let outcomes = runs.iter().map(|run| run.counts[index].outcome.clone());
    let mut spread = None;
    let outcome = outcomes.collect::<Result<Vec<_>, _>>().map(|all| {
        let mean = |field: fn(&Measured) -> u64| Mean::of(all.iter().map(field));
        let value = mean(|measured| measured.value);
        spread = value.spread;
        Measured {
            value: value.value,
            enabled: Nanos(mean(|measured| measured.enabled.0).value),
            running: Nanos(mean(|measured| measured.running.0).value),
            from_usage: all.iter().any(|measured| measured.from_usage),
        }
    });
    CountRow {
        count: Count {
            outcome,
            ..runs[0].counts[index].clone()
        },
        spread,
        metric: None,
    }
}

fn metric(count: &Count, rows: &[CountRow], elapsed: u64) -> Option<Metric> {
    let value = count.outcome.as_ref().ok()?.value as f64;
    let per = |divisor: u64, factor: f64, unit| {
        let value = factor * value / divisor as f64;
        (divisor > 0).then_some(Metric { value, unit })
    };
    let value_of = |wanted: &dyn Fn(&Count) -> bool| {
        let row = rows
            .iter()
            .find(|row| row.count.thread == count.thread && wanted(&row.count))?;
        Some(row.count.outcome.as_ref().ok()?.value)
    };
    match count.unit {
        CountUnit::Nanoseconds => return per(elapsed, 1.0, "CPUs utilized"),
        CountUnit::Named { .. } => return None,
        CountUnit::Events => {}
    }
    // Divide only events with the same modifiers, such as `instructions:u` by `cycles:u`.
    let (name, modes) = split(&count.event);
    if let Some(&(_, base, factor, unit)) = RATIOS.iter().find(|ratio| ratio.0 == name)
        && let Some(divisor) = value_of(&|other| split(&other.event) == (base, modes))
    {
        return per(divisor, factor, unit);
    }
    let cpu_time = value_of(&|other| other.unit == CountUnit::Nanoseconds)?;
    match name {
        "cycles" => per(cpu_time, 1.0, "GHz"),
        _ => per(cpu_time, 1e9, PER_SECOND),
    }
}

/// An event's usual name, and its modifiers.
fn split(event: &str) -> (&str, &str) {
    match event.split_once(':').unwrap_or((event, "")) {
        ("cpu-cycles", modes) => ("cycles", modes),
        ("branch-instructions", modes) => ("branches", modes),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(counts: &[(&str, u64)]) -> CountSet {
        let count = |&(event, value): &(&str, u64)| Count {
            event: event.into(),
            thread: None,
            unit: if event == "task-clock" {
                CountUnit::Nanoseconds
            } else {
                CountUnit::Events
            },
            outcome: Ok(Measured {
                value,
                ..Measured::default()
            }),
        };
        CountSet {
            counts: counts.iter().map(count).collect(),
            elapsed: Nanos(2_000),
            cpu: None,
        }
    }

    #[test]
    fn ratios_pair_events_of_the_same_modes() {
        let report = CountReport::of(&[run(&[
            ("task-clock", 1_000),
            ("cycles", 3_000),
            ("cpu-cycles:u", 2_000),
            ("instructions:u", 5_000),
            ("branch-misses", 4),
        ])]);
        let metrics = report.rows.iter().map(|row| row.metric.unwrap());
        let metrics: Vec<_> = metrics.map(|metric| (metric.value, metric.unit)).collect();
        let expected = [
            (0.5, "CPUs utilized"),
            (3.0, "GHz"),
            (2.0, "GHz"),
            (2.5, "instructions per cycle"),
            (4e6, "/sec"),
        ];
        assert_eq!(metrics, expected);
    }

    #[test]
    fn the_spread_is_the_standard_error_of_the_mean() {
        let report = CountReport::of(&[run(&[("cs", 90)]), run(&[("cs", 110)])]);
        assert_eq!(report.rows[0].count.outcome.as_ref().unwrap().value, 100);
        assert_eq!(report.rows[0].spread, Some(10.0));
    }

    #[test]
    fn nothing_is_divided_by_zero() {
        let idle = || run(&[("task-clock", 0), ("cs", 0)]);
        let row = &CountReport::of(&[idle(), idle()]).rows[1];
        assert_eq!((row.metric, row.spread), (None, Some(0.0)));
    }
}
