//! One count as a figure.

use rtrace_model::{Count, CountUnit};

/// A count and its unit, in perf's words.
pub fn amount(count: &Count) -> (String, &str) {
    let (scale, unit) = match &count.unit {
        CountUnit::Events => (None, ""),
        CountUnit::Nanoseconds => (Some(1e-6), "msec"),
        CountUnit::Named { name, .. } if name == "ns" => (None, "ns"),
        CountUnit::Named { name, scale } => (Some(*scale), name.as_str()),
    };
    let value = match (&count.outcome, scale) {
        (Ok(measured), None) => measured.value.to_string(),
        (Ok(measured), Some(scale)) => format!("{:.2}", measured.value as f64 * scale),
        (Err(why), _) if why.unsupported => "<not supported>".into(),
        (Err(_), _) => "<not counted>".into(),
    };
    (value, unit)
}

/// As perf names it: `comm-tid`.
pub fn thread(count: &Count) -> Option<String> {
    let task = count.thread.as_ref()?;
    Some(rtrace_model::failure::printable(&format!(
        "{}-{}",
        String::from_utf8_lossy(task.comm.bytes()),
        task.tid
    )))
}
