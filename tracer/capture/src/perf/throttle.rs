//! Estimates how many samples were lost to throttling.
//!
//! The kernel stops an event until the next tick once it has used its share of
//! `kernel.perf_event_max_sample_rate`. It also lowers that limit when samples take too long.

use rustc_hash::FxHashMap;

use rtrace_kernel::perf::Rate;
use rtrace_model::Nanos;

pub struct Throttling {
    /// Samples a second, if the event is sampled by time.
    frequency: Option<f64>,
    tick: Nanos,
    /// When each event was stopped.
    since: FxHashMap<u64, Nanos>,
    withheld: f64,
}

impl Throttling {
    pub fn new(rate: Rate, is_clock: bool, tick: Nanos) -> Self {
        let frequency = match rate {
            Rate::Frequency(hertz) => Some(hertz as f64),
            Rate::Period(period) => is_clock.then(|| 1e9 / period as f64),
        };
        Self {
            frequency,
            tick,
            since: FxHashMap::default(),
            withheld: 0.0,
        }
    }

    pub fn stop(&mut self, event: u64, time: Nanos) {
        self.since.insert(event, time);
    }

    /// Notes that `event` is unthrottled. `limit` returns the kernel's limit in samples a second.
    pub fn resume(&mut self, event: u64, time: Nanos, limit: impl FnOnce() -> u64) {
        let Some(since) = self.since.remove(&event) else {
            return;
        };
        // A per-task event is unthrottled only when its task next runs, which may be much later.
        let (stopped, tick) = ((time - since).min(self.tick).0 as f64, self.tick.0 as f64);
        // Without a frequency, infer the rate: the event used a whole tick's share before it was
        // stopped.
        let pace = || limit() as f64 * tick / (tick - stopped).max(tick / 100.0);
        self.withheld += stopped / 1e9 * self.frequency.unwrap_or_else(pace);
    }

    pub fn withheld(&self) -> u64 {
        self.withheld as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLI: u64 = 1_000_000;

    /// A second of ticks of 4 ms, of each of which the last `stopped` milliseconds are throttled.
    fn withheld(event: &str, rate: Rate, stopped: u64) -> u64 {
        let mut throttling = Throttling::new(rate, event == "cpu-clock", Nanos(4 * MILLI));
        for tick in 100..350 {
            throttling.stop(0, Nanos((tick * 4 - stopped) * MILLI));
            throttling.resume(0, Nanos(tick * 4 * MILLI), || 500);
        }
        (throttling.withheld() + 5) / 10 * 10
    }

    #[test]
    fn what_is_withheld_is_the_pace_times_the_time_stopped() {
        assert_eq!(withheld("cycles", Rate::Frequency(2000), 3), 1500);
        assert_eq!(withheld("cpu-clock", Rate::Period(MILLI), 2), 500);
        // 500 were taken in a quarter of the time.
        assert_eq!(withheld("cycles", Rate::Period(12_345), 3), 1500);
        // A task that slept for 40 ms missed no more than a tick.
        assert_eq!(withheld("cycles", Rate::Frequency(1000), 40), 1000);
    }
}
