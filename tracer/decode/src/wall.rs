//! Converts monotonic times to wall-clock times, allowing for steps of the wall clock.

use rtrace_model::{Nanos, Run};

/// How many steps are remembered. A long call may have begun many steps ago, but rarely this many.
const STEPS_KEPT: usize = 1024;

/// Pairs of a monotonic time and the offset to the wall clock from then on. Never empty.
#[derive(Clone)]
pub struct WallClock(Vec<(Nanos, i64)>);

impl WallClock {
    pub fn new(run: &Run) -> Self {
        Self(vec![(
            Nanos(0),
            run.wall.0.wrapping_sub(run.began.0) as i64,
        )])
    }

    pub fn step(&mut self, time: Nanos, to_wall: i64) {
        if self.0.len() == STEPS_KEPT {
            self.0.remove(0);
        }
        self.0.push((time, to_wall));
    }

    #[inline]
    pub fn at(&self, time: Nanos) -> Nanos {
        let held = self.0.iter().rfind(|(since, _)| *since <= time);
        Nanos(time.0.saturating_add_signed(held.unwrap_or(&self.0[0]).1))
    }
}
