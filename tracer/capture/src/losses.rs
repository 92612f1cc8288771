//! Counts of lost events.

use std::ops::{Index, IndexMut};

use rtrace_ebpf::record::{Lost, cause, kind};
use zerocopy::IntoBytes;

use rtrace_model::{Nanos, Record, push_frame};

const CAUSES: [u16; 8] = [
    cause::FULL,
    cause::SKIPPED,
    cause::INTERRUPTED,
    cause::THROTTLED,
    cause::UNFOLLOWED,
    cause::UNPROBED,
    cause::UNREADABLE,
    cause::UNMATCHED,
];

/// Counts of lost events, indexed by cause and then by kind of record.
#[derive(Clone)]
pub struct Losses([[u64; kind::EVENT_SLOTS]; CAUSES.len()]);

// Arrays derive `Default` only up to 32 elements.
impl Default for Losses {
    fn default() -> Self {
        Self([[0; kind::EVENT_SLOTS]; CAUSES.len()])
    }
}

impl Index<u16> for Losses {
    type Output = [u64; kind::EVENT_SLOTS];

    fn index(&self, cause: u16) -> &Self::Output {
        &self.0[usize::from(cause)]
    }
}

impl IndexMut<u16> for Losses {
    fn index_mut(&mut self, cause: u16) -> &mut Self::Output {
        &mut self.0[usize::from(cause)]
    }
}

impl Losses {
    /// If `record` is a `LOST` record, adds its count.
    #[inline]
    pub fn add(&mut self, record: &Record<'_>) {
        if record.header.kind == kind::LOST
            && let Some((Lost { count }, _)) = record.split()
        {
            self[record.header.flags][record.header.code as usize] += count;
        }
    }

    /// Adds a `LOST` record to `frames` for each count that is above the one in `reported`.
    pub fn report(&self, reported: &Self, time: Nanos, frames: &mut Vec<u8>) {
        for cause in CAUSES {
            for (kind, (count, reported)) in (0..).zip(self[cause].iter().zip(reported[cause])) {
                if *count > reported {
                    let lost = Lost {
                        count: count - reported,
                    };
                    let mut record = Record::about_the_trace(time, kind::LOST, lost.as_bytes());
                    (record.header.flags, record.header.code) = (cause, kind);
                    push_frame(frames, &record);
                }
            }
        }
    }
}
