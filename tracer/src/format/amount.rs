//! A profile's figures, in words for people.

use super::units::duration;
use crate::{
    analysis::profile::{Measure, Profile},
    model::Nanos,
};

pub fn time(nanos: u64) -> String {
    duration(Nanos(nanos))
}

pub fn amount(measure: &Measure, value: u64) -> String {
    if measure.is_time() {
        time(value)
    } else {
        value.to_string()
    }
}

/// What a profile holds, and what it lacks. Not escaped.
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
    };
    if profile.duration.0 > 0 {
        text += &format!(", over {}", time(profile.duration.0));
    }
    if profile.lost > 0 {
        text += &format!("; {} more were lost", profile.lost);
    }
    let cut = profile.cut();
    if cut.count > 0 {
        text += &format!("; {:.1}% in truncated stacks", cut.percent_of(total));
    }
    text
}
