//! Chooses the event to sample, by trying it.

use std::hint::black_box;

use anyhow::Result;

use super::{Catalog, EventSpec, OpenRequest, PerfEvent, Rate, Refusal};
use crate::failure::Failure;

/// The event `wanted`; or else `cycles` where that works, and otherwise `cpu-clock`.
///
/// Its name says what is really used: where the kernel may not be watched, it ends in `:u`.
pub fn sampling_event(wanted: Option<&str>, rate: Rate) -> Result<EventSpec> {
    if matches!(rate, Rate::Frequency(0) | Rate::Period(0)) {
        return Err(Failure::usage("a sampling frequency or period must be above 0").into());
    }
    let catalog = Catalog::system();
    if wanted.is_none()
        && let Ok((spec, event)) = try_on_this_thread(catalog.parse_one("cycles")?, rate)
        // This thread may be on another kind of core than the one that was opened.
        && (!spec.cores.is_empty() || ticks(&event))
    {
        return Ok(spec);
    }
    let spec = catalog.parse_one(wanted.unwrap_or("cpu-clock"))?;
    Ok(try_on_this_thread(spec, rate)?.0)
}

fn try_on_this_thread(spec: EventSpec, rate: Rate) -> Result<(EventSpec, PerfEvent), Refusal> {
    let open = |spec: EventSpec| {
        let event = OpenRequest::new(&spec).sample(rate).open()?;
        Ok::<_, Refusal>((spec, event))
    };
    match open(spec.clone()) {
        Err(refusal) if refusal.is_forbidden() && spec.modes.is_none() => {
            if spec.occurs_only_in_kernel() {
                return Err(refusal);
            }
            open(spec.user_only())
        }
        opened => opened,
    }
}

/// Some hypervisors offer a PMU whose counters never move.
fn ticks(event: &PerfEvent) -> bool {
    let enabled = event.enable().is_ok();
    black_box((0..10_000u64).map(black_box).sum::<u64>());
    enabled && event.read().is_ok_and(|reading| reading.count > 0)
}
