//! The flags that select part of a recording. They have the same names and syntax as perf's.

use std::ops::RangeInclusive;

use anyhow::Result;

use super::values::{self, Pids};
use rtrace_analysis::selection::Selection;
use rtrace_files::replay::Replay;
use rtrace_model::{Nanos, Tid, failure::Failure};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Input", about = None, long_about = None)]
pub struct SelectionFlags {
    /// Use only this time range: START,STOP in seconds (1.5,2 or ,2), or a percentage of the run
    /// (0%-10%, or 10%/2 for the second tenth)
    #[arg(long, id = "time_spans", value_name = "SPANS", value_parser = spans)]
    time: Option<TimeSpans>,
    /// Use only events from these processes
    #[arg(long, value_name = "PIDS", value_parser = values::pids)]
    pid: Vec<Pids>,
    /// Use only events from these threads
    #[arg(long, value_name = "TIDS", value_parser = values::pids)]
    tid: Vec<Pids>,
    /// Use only events from threads with these names
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    comms: Vec<String>,
    /// Use only events whose innermost frame is in one of these binaries or libraries
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    dsos: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
enum TimeSpans {
    Seconds(Vec<[Option<Nanos>; 2]>),
    /// Each span's start and end, as percentages of the run's length.
    Percent(Vec<[f64; 2]>),
}

fn spans(text: &str) -> Result<TimeSpans, &'static str> {
    let spans = match text.contains('%') {
        true => values::items(text)
            .map(percent_span)
            .collect::<Option<_>>()
            .map(TimeSpans::Percent),
        false => text
            .split_whitespace()
            .map(seconds)
            .collect::<Option<_>>()
            .map(TimeSpans::Seconds),
    };
    spans
        .filter(|_| !text.trim().is_empty())
        .ok_or("expected a time range; try: START,STOP in seconds, 0%-10% or 10%/2")
}

fn percent_span(text: &str) -> Option<[f64; 2]> {
    let percent = |text: &str| text.strip_suffix('%')?.parse::<f64>().ok();
    let [start, stop] = match (
        text.split_once('-'),
        text.split_once('/').unwrap_or((text, "1")),
    ) {
        (Some((start, stop)), _) => [percent(start)?, percent(stop)?],
        (None, (width, place)) => {
            let (width, place) = (percent(width)?, f64::from(place.parse::<u32>().ok()?));
            [width * (place - 1.0), width * place]
        }
    };
    (0.0 <= start && start < stop && stop <= 100.001).then_some([start, stop])
}

fn seconds(text: &str) -> Option<[Option<Nanos>; 2]> {
    let bound = |text: &str| match text {
        "" => Some(None),
        _ => Some(Some(Nanos::from(
            std::time::Duration::try_from(format!("{text}s").parse::<jiff::SignedDuration>().ok()?)
                .ok()?,
        ))),
    };
    let (start, stop) = text.split_once(',').unwrap_or((text, ""));
    Some([bound(start)?, bound(stop)?]).filter(|[start, stop]| stop.is_none() || start <= stop)
}

impl TimeSpans {
    fn settle(&self, file: &Replay) -> Result<Vec<RangeInclusive<Nanos>>> {
        let began = file.run().began;
        Ok(match self {
            Self::Seconds(spans) => {
                // The timeline prints times since the start of the run, and perf prints times since
                // boot. Accept both: times that are all before the start must be relative.
                let is_relative = spans.iter().flatten().flatten().all(|time| *time < began);
                let at = |time: Nanos| if is_relative { began + time } else { time };
                spans
                    .iter()
                    .map(|[start, stop]| {
                        start.filter(|it| it.0 != 0).map_or(Nanos(0), at)
                            ..=stop.map_or(Nanos(u64::MAX), at)
                    })
                    .collect()
            }
            Self::Percent(spans) => {
                let unknown = || {
                    Failure::new(format!(
                        "{} has no end time, so --time cannot take a percentage",
                        file.path().display()
                    ))
                    .remedy("--time in seconds")
                };
                let length = (file.ended()?.ok_or_else(unknown)? - began).0 as f64;
                let at = |percent: f64| match percent {
                    ..=0.0 => Nanos(0),
                    100.0.. => Nanos(u64::MAX),
                    _ => began + Nanos((length * percent / 100.0).round() as u64),
                };
                spans
                    .iter()
                    .map(|[start, stop]| at(*start)..=at(*stop) - Nanos(1))
                    .collect()
            }
        })
    }
}

impl SelectionFlags {
    pub fn settle(&self, file: &Replay) -> Result<Selection> {
        let ids = |lists: &[Pids]| Vec::from_iter(lists.iter().flat_map(|list| list.0.clone()));
        Ok(Selection {
            spans: self
                .time
                .as_ref()
                .map_or(Ok(Vec::new()), |spans| spans.settle(file))?,
            pids: ids(&self.pid),
            tids: ids(&self.tid).into_iter().map(|id| Tid(id.0)).collect(),
            comms: self.comms.clone(),
            modules: self.dsos.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_spelt_as_in_perf() {
        assert_eq!(
            spans("10%/2,0%-5%"),
            Ok(TimeSpans::Percent(vec![[10.0, 20.0], [0.0, 5.0]]))
        );
        let [early, late] = [Nanos(1_500_000_000), Nanos(99_999_999_000_000_001)].map(Some);
        assert_eq!(
            spans(",1.5 99999999.000000001,"),
            Ok(TimeSpans::Seconds(vec![[None, early], [late, None]]))
        );
        for text in [
            "", "soon", "2,1", "-1,", "10%/0", "10%/11", "20%-10%", "nan%",
        ] {
            assert!(spans(text).is_err(), "{text}");
        }
    }
}
