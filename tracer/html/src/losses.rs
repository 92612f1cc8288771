//! The times at which events were lost, in nanoseconds since the run began.

use rtrace_export::lost_waits::{LOSS_DELAY, may_hide_waits};
use rtrace_model::{Event, Kind};

/// The page marks the times of this many losses.
const MOST_MARKS: usize = 10_000;

#[derive(Default)]
pub struct LossTimes {
    pub marks: Vec<u64>,
    /// The periods in which a lost wait may have ended. They are in order, and do not overlap.
    pub of_waits: Vec<[u64; 2]>,
    now: u64,
}

impl LossTimes {
    /// Call this for every event, with the time at which it ended.
    pub fn observe(&mut self, event: &Event<'_>, ended: u64) {
        self.now = self.now.max(ended);
        if matches!(event.kind, Kind::Lost(_)) && self.marks.len() < MOST_MARKS {
            self.marks.push(ended);
        }
        if may_hide_waits(event) {
            let from = self.now.saturating_sub(LOSS_DELAY.0);
            match self.of_waits.last_mut() {
                Some([_, to]) if from <= *to => *to = self.now,
                _ => self.of_waits.push([from, self.now]),
            }
        }
    }
}
