//! Scales up the counts of events that were multiplexed.

use rtrace_kernel::perf::Reading;
use rtrace_model::{Measured, Nanos, Uncounted};

/// Sums `readings`. With more events than hardware counters the kernel multiplexes them, so each
/// count is scaled by its enabled time over its running time. A thread that never ran has no
/// enabled time, and its zero is a true count.
pub fn estimate(readings: &[Reading]) -> Result<Measured, Uncounted> {
    let scale = |count: u64, whole: u64, part: u64| {
        let scaled = u128::from(count) * u128::from(whole.max(part)) / u128::from(part.max(1));
        u64::try_from(scaled).unwrap_or(u64::MAX)
    };
    let counted = || readings.iter().filter(|reading| reading.running > 0);
    let enabled = readings.iter().map(|reading| reading.enabled).sum();
    let running = counted().map(|reading| reading.running).sum();
    if running == 0 && enabled > 0 {
        return Err(Uncounted::new(
            "it was never scheduled on a hardware counter",
            "fewer events, a smaller group or a longer run",
        ));
    }
    let value = counted().map(|it| scale(it.count, it.enabled, it.running));
    let covered = counted().map(|reading| reading.enabled).sum();
    Ok(Measured {
        value: scale(value.fold(0, u64::saturating_add), enabled, covered),
        enabled: Nanos(enabled),
        running: Nanos(running),
        from_usage: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate_of(readings: &[(u64, u64, u64)]) -> Result<Measured, Uncounted> {
        let reading = |&(count, enabled, running): &_| Reading {
            count,
            enabled,
            running,
        };
        estimate(&readings.iter().map(reading).collect::<Vec<_>>())
    }

    #[test]
    fn each_place_is_scaled_by_its_own_share_of_the_time() {
        let measured = estimate_of(&[(100, 40, 10), (7, 40, 40)]).unwrap();
        assert_eq!(measured.value, 407);
        assert_eq!(measured.percent_running(), 62.5);
    }

    #[test]
    fn a_place_that_had_no_turn_is_estimated_from_the_others() {
        assert_eq!(
            estimate_of(&[(100, 40, 40), (0, 20, 0)]).unwrap().value,
            150
        );
    }

    #[test]
    fn zero_is_given_only_if_the_thread_never_ran() {
        assert_eq!(estimate_of(&[(0, 0, 0)]).unwrap().value, 0);
        assert!(estimate_of(&[(0, 40, 0)]).is_err());
    }
}
