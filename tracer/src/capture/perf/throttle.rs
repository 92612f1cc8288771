//! Estimates how many samples the kernel withheld.
//!
//! An event that takes its share of `kernel.perf_event_max_sample_rate` within one tick is stopped
//! until the next. The kernel lowers that limit by itself when samples take long.

use rustc_hash::FxHashMap;

use crate::{
    kernel::perf::{Rate, Sampling},
    model::Nanos,
};

pub struct Throttling {
    /// Samples a second, if the event is sampled by time.
    frequency: Option<f64>,
    tick: Nanos,
    /// By CPU, when its event was stopped.
    since: FxHashMap<u32, Nanos>,
    withheld: f64,
}

impl Throttling {
    pub fn new(sampling: &Sampling, tick: Nanos) -> Self {
        let frequency = match sampling.rate {
            Rate::Frequency(hertz) => Some(hertz as f64),
            Rate::Period(period) => sampling.event.is_clock().then(|| 1e9 / period as f64),
        };
        Self {
            frequency,
            tick,
            since: FxHashMap::default(),
            withheld: 0.0,
        }
    }

    pub fn stop(&mut self, cpu: u32, time: Nanos) {
        self.since.insert(cpu, time);
    }

    /// `limit` gives the kernel's samples a second.
    pub fn resume(&mut self, cpu: u32, time: Nanos, limit: impl FnOnce() -> u64) {
        let Some(since) = self.since.remove(&cpu) else {
            return;
        };
        // An event that follows a task is resumed only when that runs again, which may be much later.
        let (stopped, tick) = ((time - since).min(self.tick).0 as f64, self.tick.0 as f64);
        // Otherwise the pace was such as to use up a tick's share in the rest of that tick.
        let pace = || limit() as f64 * tick / (tick - stopped).max(tick / 100.0);
        self.withheld += stopped / 1e9 * self.frequency.unwrap_or_else(pace);
    }

    pub fn withheld(&self) -> u64 {
        self.withheld as u64
    }
}
