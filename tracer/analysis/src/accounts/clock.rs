//! How long a runner has spent in each of the scheduler's states.

use rtrace_model::{CallOutcome, Event, Kind, Nanos};

/// Every off-CPU interval is an event. So a runner was on a CPU from the end of one of its events
/// to the end of the next, or to the start of the next if that is an off-CPU interval.
#[derive(Clone, Copy, Default)]
pub struct StateClock {
    pub running: Nanos,
    /// Waiting for a CPU.
    pub runnable: Nanos,
    pub blocked: Nanos,
    /// When the runner was last known to be on a CPU.
    on_cpu_at: Option<Nanos>,
}

impl StateClock {
    #[inline]
    pub fn advance(&mut self, event: &Event<'_>) {
        let mut ran_until = event.ended;
        if let Kind::Wait(wait) = event.kind {
            ran_until = event.began;
            self.blocked += wait.blocked;
            self.runnable += wait.runnable.unwrap_or_default();
        } else if matches!(event.kind, Kind::Blocked(_))
            || matches!(event.kind, Kind::Syscall(it) if it.outcome == CallOutcome::Detached)
        {
            // rtrace reports a syscall in progress from outside, whether or not its thread runs.
            return;
        }
        if let Some(since) = self.on_cpu_at.replace(event.ended) {
            self.running += ran_until - since;
        }
    }

    /// The runner is on a CPU at `time`. The time since its last event does not count.
    pub fn resume(&mut self, time: Nanos) {
        self.on_cpu_at = Some(time);
    }

    /// The runner has been on a CPU from its last event until `time`.
    pub fn run_until(&mut self, time: Nanos) {
        if let Some(since) = self.on_cpu_at.filter(|it| *it < time) {
            (self.running, self.on_cpu_at) = (self.running + (time - since), Some(time));
        }
    }

    /// Call this when off-CPU events were lost, so that the time up to the runner's next event does
    /// not count as running.
    pub fn skip_gap(&mut self) {
        self.on_cpu_at = None;
    }

    /// Returns the times so far, and counts from zero again.
    pub fn restart(&mut self) -> Self {
        let zero = Self {
            on_cpu_at: self.on_cpu_at,
            ..Self::default()
        };
        std::mem::replace(self, zero)
    }
}
