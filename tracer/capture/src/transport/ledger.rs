//! Counts of events, by which what was never printed is told exactly.

use rtrace_ebpf::record::cause;

use crate::Losses;
use rtrace_model::Record;

/// What has passed one point of the pipeline. Events are entered as if interrupted, so that what
/// lies between two points is the report of one ledger against the other.
#[derive(Default)]
pub struct Ledger(pub Losses);

impl Ledger {
    #[inline]
    pub fn enter(&mut self, record: &Record<'_>) {
        match self.0[cause::INTERRUPTED].get_mut(usize::from(record.header.kind)) {
            Some(count) => *count += 1,
            None => self.0.add(record),
        }
    }
}
