//! Counts of events, by which what was lost or never printed is told exactly.

use std::ops::{Index, IndexMut};

use rtrace_ebpf::record::{Lost, cause, kind};
use zerocopy::IntoBytes;

use crate::model::{Nanos, Record, push_frame};

const CAUSES: [u16; 3] = [cause::FULL, cause::SKIPPED, cause::INTERRUPTED];

/// By cause, then by kind of record.
#[derive(Clone, Default)]
pub struct Losses([[u64; kind::EVENTS]; CAUSES.len()]);

impl Index<u16> for Losses {
    type Output = [u64; kind::EVENTS];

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
    /// Adds a record to `frames` for each count that is above the one in `told`.
    pub fn report(&self, told: &Self, time: Nanos, frames: &mut Vec<u8>) {
        for cause in CAUSES {
            for (kind, (count, told)) in (0..).zip(self[cause].iter().zip(told[cause])) {
                if *count > told {
                    let lost = Lost {
                        count: count - told,
                    };
                    let mut record = Record::about_the_trace(time, kind::LOST, lost.as_bytes());
                    (record.header.flags, record.header.code) = (cause, kind);
                    push_frame(frames, &record);
                }
            }
        }
    }
}

/// What has passed one point of the pipeline. Events are entered as if interrupted, so that what
/// lies between two points is the report of one ledger against the other.
#[derive(Default)]
pub struct Ledger {
    pub counts: Losses,
    /// The sum of the losses that have passed.
    pub lost: u64,
}

impl Ledger {
    #[inline]
    pub fn enter(&mut self, record: &Record<'_>) {
        let header = &record.header;
        if let Some(count) = self.counts[cause::INTERRUPTED].get_mut(usize::from(header.kind)) {
            *count += 1;
        } else if header.kind == kind::LOST
            && let Some((Lost { count }, _)) = record.split()
        {
            self.counts[header.flags][header.code as usize] += count;
            self.lost += count;
        }
    }
}
