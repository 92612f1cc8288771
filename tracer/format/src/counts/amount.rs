//! Formats one counter's value and thread.

use rtrace_model::{Count, CountUnit};

/// A counter's value and unit, as `perf stat` prints them.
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

/// The counted thread as perf prints it: `comm-tid`.
pub fn thread(count: &Count) -> Option<String> {
    let task = count.thread.as_ref()?;
    Some(rtrace_model::failure::printable(&format!(
        "{}-{}",
        String::from_utf8_lossy(task.comm.bytes()),
        task.tid
    )))
}
