//! Formats a profile's totals and losses.

use serde_json::Value;

use super::{loss, units::duration};
use rtrace_analysis::profile::{Measure, Profile};
use rtrace_model::{Nanos, NoticeBoard};

pub fn time(nanos: u64) -> String {
    duration(Nanos(nanos))
}

pub fn bytes(count: u64) -> String {
    match count.checked_ilog2().unwrap_or(0) / 10 {
        0 => format!("{count} B"),
        step => format!(
            "{:.1} {}iB",
            count as f64 / (1_u64 << (10 * step)) as f64,
            char::from(b"KMGTPE"[step as usize - 1])
        ),
    }
}

pub fn amount(measure: &Measure, value: u64) -> String {
    if measure.is_time() {
        time(value)
    } else if measure.is_bytes() {
        bytes(value)
    } else {
        value.to_string()
    }
}

/// A one-line summary of a profile's totals and of any missing data. The text is not escaped.
pub fn headline(profile: &Profile) -> String {
    let (measure, total) = (&profile.measure, profile.total());
    let value = amount(measure, total.value);
    let mut text = format!("{} {}", total.count, measure.counted());
    text += &match measure {
        Measure::Samples { event, is_clock } if *is_clock => format!(" of {event}, {value} of CPU"),
        Measure::Samples { event, .. } => format!(" of {event}, {value} events"),
        Measure::Blocked => format!(", {value} blocked"),
        Measure::CallTime => format!(", {value} in them"),
        Measure::Faults | Measure::Calls => String::new(),
        Measure::Held | Measure::Allocated => format!(", {value}, by an estimate"),
    };
    if profile.duration.0 > 0 {
        text += &format!(", over {}", time(profile.duration.0));
    }
    text.extend(gaps(profile).map(|gap| format!("; {gap}")));
    let cut = profile.cut();
    if cut.count > 0 {
        text += &format!("; {:.1}% in truncated stacks", cut.percent_of(total));
    }
    text
}

/// A phrase for each kind of data missing from a profile, worded to follow its count.
pub fn gaps(profile: &Profile) -> impl Iterator<Item = String> {
    let Profile {
        lost,
        gaps,
        throttled,
        unfollowed,
        is_cut_off,
        ..
    } = *profile;
    let phrases = [
        (lost > 0).then(|| format!("{lost} more were lost")),
        (gaps > 0).then(|| "an unknown number more were lost".to_owned()),
        (throttled > 0)
            .then(|| format!("about {throttled} more were lost to the kernel's throttling")),
        (unfollowed > 0).then(|| format!("{} could not be followed", loss::tasks(unfollowed))),
        is_cut_off.then(|| loss::CUT_OFF.to_owned()),
    ];
    phrases.into_iter().flatten()
}

/// Adds a profile's losses, and the notices, to a JSON object. Zero and empty members are omitted.
pub fn add_gaps(object: &mut Value, profile: &Profile) {
    let Profile {
        lost,
        gaps,
        throttled,
        unfollowed,
        is_cut_off,
        ..
    } = *profile;
    for (key, count) in [
        ("lost", lost),
        ("gaps", gaps),
        ("throttled", throttled),
        ("unfollowed", unfollowed),
    ] {
        if count > 0 {
            object[key] = count.into();
        }
    }
    if is_cut_off {
        object["cut_off"] = true.into();
    }
    if let Some(notices) = json_notices() {
        object["notices"] = notices;
    }
}

/// The `notices` member of a JSON document, unless it would be empty.
pub(crate) fn json_notices() -> Option<Value> {
    let notices = NoticeBoard::current().all();
    (!notices.is_empty()).then(|| serde_json::json!(notices))
}
