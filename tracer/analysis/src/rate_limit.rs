//! `--rate-limit`: passes on a fixed number of events per second, and reports the rest as lost.
//!
//! Seconds are measured by the events' timestamps, so a slow output or a replay drops the same
//! events.

use std::{collections::BTreeMap, mem};

use anyhow::Result;

use rtrace_model::{
    Event, EventSink, Kind, LossCause, Lost, Nanos, ReportPart, ReportSink, RunLosses,
};

const SECOND: Nanos = Nanos(1_000_000_000);

pub struct RateLimited<S> {
    per_second: u64,
    losses: RunLosses,
    /// The end of the current second, on the monotonic and the wall clock. A second starts at an
    /// event.
    ends: (Nanos, Nanos),
    passed: u64,
    /// The events dropped in this second, keyed by the name of their type to give a stable order.
    dropped: BTreeMap<&'static str, Lost>,
    sink: S,
}

impl<S: EventSink> RateLimited<S> {
    /// What is dropped is added to `losses` too.
    pub fn new(per_second: u64, losses: RunLosses, sink: S) -> Self {
        Self {
            per_second,
            losses,
            ends: Default::default(),
            passed: 0,
            dropped: BTreeMap::new(),
            sink,
        }
    }

    fn report_dropped(&mut self, (now, wall): (Nanos, Nanos)) -> Result<()> {
        for lost in mem::take(&mut self.dropped).into_values() {
            self.losses.add(lost);
            self.sink
                .event(&Event::about_the_trace(now, wall, Kind::Lost(lost)))?;
        }
        Ok(())
    }
}

impl<S: EventSink> EventSink for RateLimited<S> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let is_over = event.ended >= self.ends.0;
        if is_over {
            self.report_dropped(self.ends)?;
        }
        let Some(kind) = event.kind.event_type() else {
            return self.sink.event(event);
        };
        if is_over {
            let ends = event.ended + SECOND;
            (self.ends, self.passed) = ((ends, event.wall + (ends - event.began)), 0);
        }
        if self.passed < self.per_second {
            self.passed += 1;
            return self.sink.event(event);
        }
        let none = Lost {
            kind,
            count: 0,
            cause: LossCause::RateLimit,
        };
        self.dropped.entry(kind.name()).or_insert(none).count += 1;
        Ok(())
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        if now >= self.ends.0 {
            self.report_dropped(self.ends)?;
        }
        self.sink.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let reported = self.report_dropped(self.ends.min((now, wall)));
        reported.and(self.sink.finish(now, wall))
    }
}

/// A report is never dropped.
impl<B: ?Sized, S: ReportSink<B>> ReportSink<B> for RateLimited<S> {
    fn report(&mut self, part: &ReportPart<'_, B>) -> Result<()> {
        if part.ended >= self.ends.0 {
            self.report_dropped(self.ends)?;
        }
        self.sink.report(part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sketch::{Collected, play, thread};

    #[test]
    fn each_second_passes_its_first_events_and_counts_the_rest_as_lost() {
        let (losses, mut shown) = (RunLosses::default(), Collected::default());
        play(
            RateLimited::new(2, losses.clone(), &mut shown),
            2000,
            |trace| {
                for time in [100, 200, 300, 1099, 1100, 1200, 1300] {
                    trace.sample(&thread(1, 1), time);
                }
            },
        );
        let passed = shown.events.iter().map(|(_, time)| *time);
        assert_eq!(Vec::from_iter(passed), [100, 200, 1100, 1200]);
        assert_eq!(
            Vec::from_iter(shown.losses.iter().map(|it| it.count)),
            [2, 1]
        );
        assert_eq!(losses.totals()[0].count, 3);
    }
}
