//! Counts the records that pass a point of the transport, so that those left unprinted when the
//! user interrupts a trace are reported exactly.

use rtrace_ebpf::record::{cause, kind};

use crate::Losses;
use rtrace_model::Record;

/// Counts of the events and losses that have passed one point. Each event is counted under the
/// cause `INTERRUPTED`, so the difference between two points is the loss to report.
#[derive(Default)]
pub struct PassedCounts(pub Losses);

impl PassedCounts {
    #[inline]
    pub fn enter(&mut self, record: &Record<'_>) {
        match record.header.kind {
            event if kind::is_event(event) => self.0[cause::INTERRUPTED][usize::from(event)] += 1,
            _ => self.0.add(record),
        }
    }
}
