//! Sorts the records of many ring buffers by time.

use std::{collections::VecDeque, hint::black_box};

use anyhow::Result;

use rtrace_model::{Frames, Nanos, Record};

/// Holds records until the horizon shows that no earlier one can arrive, and releases them in order
/// of time. Records with the same time keep their order of arrival.
///
/// Each ring is nearly in order, but the rings are read one after another. Records stay in their
/// batch and only a small index is sorted, which is quick because it consists of a few sorted runs.
#[derive(Default)]
pub struct RecordSorter {
    batches: VecDeque<HeldBatch>,
    /// The number of the first of `batches`.
    first: u32,
    index: Vec<IndexEntry>,
}

struct HeldBatch {
    frames: Vec<u8>,
    latest: Nanos,
}

struct IndexEntry {
    time: Nanos,
    batch: u32,
    offset: u32,
}

impl RecordSorter {
    pub fn add(&mut self, frames: Vec<u8>) {
        let batch = self.first.wrapping_add(self.batches.len() as u32);
        // Another CPU wrote the frames. Touching every cache line first lets the misses overlap,
        // where the walk from record to record would wait for each in turn.
        black_box(frames.iter().step_by(64).fold(0, |all, byte| all | byte));
        let mut latest = Nanos(0);
        let mut records = Frames { rest: &frames };
        let mut offset = 0;
        while let Some(record) = records.next() {
            let time = record.time();
            latest = latest.max(time);
            self.index.push(IndexEntry {
                time,
                batch,
                offset,
            });
            offset = (frames.len() - records.rest.len()) as u32;
        }
        self.batches.push_back(HeldBatch { frames, latest });
    }

    /// Passes the records up to `horizon` to `consume`. After an error, the sorter must not be
    /// used.
    pub fn release(
        &mut self,
        horizon: Nanos,
        mut consume: impl FnMut(&Record<'_>) -> Result<()>,
    ) -> Result<()> {
        self.index.sort_by_key(|entry| entry.time);
        let due = self.index.partition_point(|entry| entry.time <= horizon);
        for entry in self.index.drain(..due) {
            let batch = &self.batches[entry.batch.wrapping_sub(self.first) as usize];
            let rest = &batch.frames[entry.offset as usize..];
            if let Some(record) = (Frames { rest }).next() {
                consume(&record)?;
            }
        }
        while self
            .batches
            .pop_front_if(|batch| batch.latest <= horizon)
            .is_some()
        {
            self.first = self.first.wrapping_add(1);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use rtrace_model::push_frame;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(2),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// Each batch has times above the last horizon, in any order, and then moves the horizon.
        #[test]
        fn records_come_out_once_each_in_a_stable_order_of_time(
            batches in prop::collection::vec((prop::collection::vec(1_u64..50, 0..20), 0_u64..40), 0..12)
        ) {
            let (mut order, mut horizon) = (RecordSorter::default(), 0);
            let (mut sent, mut got) = (Vec::new(), Vec::new());
            let mut release = |order: &mut RecordSorter, horizon| {
                let keep = |record: &Record<'_>| {
                    assert!(record.header.time <= horizon);
                    got.push((record.header.time, record.body.to_vec()));
                    Ok(())
                };
                order.release(Nanos(horizon), keep).unwrap();
            };
            for (times, advance) in batches {
                let mut frames = Vec::new();
                for time in times {
                    let body = sent.len().to_string().into_bytes();
                    push_frame(&mut frames, &Record::about_the_trace(Nanos(horizon + time), 0, &body));
                    sent.push((horizon + time, body));
                }
                order.add(frames);
                horizon += advance;
                release(&mut order, horizon);
            }
            release(&mut order, u64::MAX);
            sent.sort_by_key(|(time, _)| *time);
            prop_assert_eq!(got, sent);
            prop_assert!(order.batches.is_empty());
        }
    }
}
