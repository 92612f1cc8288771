//! One count as a figure.

use crate::model::{Count, CountUnit};

/// A count and its unit, in perf's words.
pub fn amount(count: &Count) -> (String, &str) {
    let (scale, unit) = match &count.unit {
        CountUnit::Events => (None, ""),
        CountUnit::Nanoseconds => (Some(1e-6), "msec"),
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
