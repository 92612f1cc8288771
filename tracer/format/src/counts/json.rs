//! The members of `counter` lines.

use serde_json::{Value, json};

use rtrace_analysis::counts::{CountReport, CountRow};
use rtrace_model::{CountUnit, Task};

pub fn counters(report: &CountReport) -> impl Iterator<Item = (Option<&Task>, Value)> {
    report.rows.iter().map(|row| {
        (
            row.count.thread.as_ref(),
            with_run(counter(row), report, row.spread),
        )
    })
}

/// Elapsed, user and system time, under perf's names for them.
pub fn times(report: &CountReport) -> impl Iterator<Item = (Option<&Task>, Value)> {
    let cpu = report
        .cpu
        .map(|(user, system)| [("user_time", user), ("system_time", system)]);
    let times = [("duration_time", report.elapsed)]
        .into_iter()
        .chain(cpu.into_iter().flatten());
    let times = times.filter(|(event, _)| report.rows.iter().all(|row| row.count.event != *event));
    times.map(|(event, mean)| {
        let line = json!({ "event": event, "value": mean.value, "unit": "ns" });
        (None, with_run(line, report, mean.spread))
    })
}

fn counter(row: &CountRow) -> Value {
    let mut line = json!({ "event": row.count.event, "value": null });
    match &row.count.outcome {
        Ok(measured) => {
            line["value"] = measured.value.min(i64::MAX as u64).into();
            line["enabled_ns"] = measured.enabled.0.into();
            line["running_ns"] = measured.running.0.into();
            line["scaled"] = measured.is_scaled().into();
            if measured.from_usage {
                line["from_usage"] = true.into();
            }
        }
        Err(why) => {
            line["reason"] = why.reason.as_str().into();
            if let Some(remedy) = &why.remedy {
                line["remedy"] = remedy.as_str().into();
            }
        }
    }
    match &row.count.unit {
        CountUnit::Events => {}
        CountUnit::Nanoseconds => line["unit"] = "ns".into(),
        CountUnit::Named { name, scale } => {
            (line["unit"], line["scale"]) = (json!(name), json!(scale))
        }
    }
    if let Some(metric) = row.metric {
        (line["metric"], line["metric_unit"]) = (metric.value.into(), metric.unit.into());
    }
    line
}

fn with_run(mut line: Value, report: &CountReport, spread: Option<f64>) -> Value {
    line["dur_ns"] = report.elapsed.value.into();
    if let Some(spread) = spread {
        (line["runs"], line["spread_percent"]) = (report.runs.into(), spread.into());
    }
    line
}
