//! Tells the viewers when waits may have been lost. Around such a time, a thread that is in no
//! recorded wait may not have been running, so they leave its state blank.

use rtrace_model::{Event, EventType, Kind, Nanos};

/// A loss is reported within this long of the first event that follows it.
pub const LOSS_DELAY: Nanos = Nanos(250_000_000);

/// Whether the event reports a loss that may include waits.
pub fn may_hide_waits(event: &Event<'_>) -> bool {
    matches!(event.kind, Kind::Lost(lost) if [EventType::Wait, EventType::Task].contains(&lost.kind))
}
