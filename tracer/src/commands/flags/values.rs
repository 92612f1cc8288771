//! Parsers for the values of flags. clap prefixes their errors with the flag and the value.

use std::time::Duration;

use jiff::SignedDuration;

use rtrace_model::Pid;

/// Splits a list at commas and white space.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_whitespace())
        .filter(|item| !item.is_empty())
}

/// The process or thread ids given to one flag, such as `-p 1,2`.
#[derive(Clone, Debug)]
pub struct Pids(pub Vec<Pid>);

pub fn pids(list: &str) -> Result<Pids, String> {
    let pid = |item: &str| match item.parse::<i32>() {
        Ok(id @ 1..) => Ok(Pid(id as u32)),
        _ => Err(format!(
            "{item} is not a process id; try: -p \"$(pgrep NAME)\""
        )),
    };
    match items(list).map(pid).collect::<Result<Vec<_>, _>>()? {
        pids if pids.is_empty() => Err("the list of process ids is empty".to_owned()),
        pids => Ok(Pids(pids)),
    }
}

/// Parses a duration such as `10s`, `500ms` or `1h30m`. A bare number means seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    duration_in(text, 1.0)
}

/// Parses a duration such as `10s` or `500us`. A bare number means milliseconds.
pub fn milliseconds(text: &str) -> Result<Duration, String> {
    duration_in(text, 1e-3)
}

fn duration_in(text: &str, seconds_per_unit: f64) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let duration = match text.parse::<f64>() {
        Ok(number) => Duration::try_from_secs_f64(number * seconds_per_unit).ok(),
        Err(_) => text
            .parse::<SignedDuration>()
            .ok()
            .and_then(|signed| signed.try_into().ok()),
    };
    duration.ok_or_else(|| "expected a duration; try: 10s, 500ms or 2m".to_owned())
}

/// Parses a size such as `4096`, `64K`, `8M` or `1.5GiB`. Units are powers of 1,024.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_uppercase();
    let (number, unit) = text.split_at(
        text.find(|c: char| c.is_ascii_alphabetic())
            .unwrap_or(text.len()),
    );
    let power = match unit {
        "" | "B" => Some(0),
        _ => ["K", "M", "G", "T"]
            .into_iter()
            .zip(1..)
            .find_map(|(prefix, power)| {
                matches!(unit.strip_prefix(prefix), Some("" | "B" | "IB")).then_some(power)
            }),
    };
    match (number.trim().parse::<f64>(), power) {
        (Ok(number @ 0.0..), Some(power)) => Ok((number * 1024_f64.powi(power)) as u64),
        _ => Err("expected a size; try: 512K, 8M or 1G".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_units_in_any_case() {
        for (text, bytes) in [
            ("0", 0),
            ("64k", 65_536),
            ("8 MiB", 8 << 20),
            ("1.5G", 3 << 29),
        ] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "M", "-1", "8X", "1,5G", "inf", "1e3"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_bare_number_is_in_the_unit_of_its_flag() {
        assert_eq!(duration("1.5"), Ok(Duration::from_millis(1500)));
        assert_eq!(milliseconds("1.5"), Ok(Duration::from_micros(1500)));
        assert_eq!(milliseconds("2 S"), Ok(Duration::from_secs(2)));
        for text in ["", "soon", "-1", "-1s", "nan", "1e400"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
