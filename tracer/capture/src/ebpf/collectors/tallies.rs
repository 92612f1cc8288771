//! Turns the call counts that the eBPF programs keep (tallies) into records.

use std::time::Duration;

use anyhow::Result;
use rtrace_ebpf::{
    control::option,
    record::{Tally, TallyKey, kind},
};
use rustc_hash::FxHashMap;
use zerocopy::{IntoBytes, transmute};

use crate::{ebpf::collector::LoadSetup, intervals::Intervals, settings::Tallying, source::Source};
use rtrace_kernel::ebpf::{EbpfMap, EbpfObject};
use rtrace_model::{Nanos, Record, push_frame};

/// When the map is full, further calls are sent one by one, and the summary counts them itself.
const TABLE_SIZE: u32 = 1 << 16;

pub struct Tallies {
    table: EbpfMap<TallyKey, Tally>,
    /// The count and total time already reported for each key. The map is never cleared, since a
    /// call that was counted between reading an entry and deleting it would be lost.
    reported: FxHashMap<u128, (u64, u64)>,
    intervals: Option<Intervals>,
}

impl Source for Tallies {
    /// At the end of each interval, adds the counts and then the `INTERVAL` record.
    fn read(&mut self, now: Nanos, frames: &mut Vec<u8>) -> Result<bool> {
        if self.intervals.as_mut().is_some_and(|it| it.is_over(now)) {
            self.report(now, frames)?;
        }
        self.intervals
            .as_mut()
            .map_or(Ok(true), |it| it.read(now, frames))
    }

    fn close(&mut self, ended: Nanos, frames: &mut Vec<u8>) -> Result<()> {
        self.report(ended, frames)
    }
}

impl Tallies {
    pub fn configure(setup: &mut LoadSetup, tally: &Tallying) {
        setup.turn_on(option::TALLY, true);
        setup.turn_on(option::TALLY_BY_THREAD, tally.by_thread);
        setup.turn_on(option::TALLY_ONLY, tally.only);
        setup.size("TALLIES", TABLE_SIZE);
    }

    pub fn new(object: &mut EbpfObject, interval: Option<Duration>) -> Result<Self> {
        Ok(Self {
            table: EbpfMap::new(object.take_map("TALLIES")?)?,
            reported: FxHashMap::default(),
            intervals: interval.map(Intervals::new),
        })
    }

    /// Adds a record for each count that has grown.
    fn report(&mut self, now: Nanos, frames: &mut Vec<u8>) -> Result<()> {
        for entry in self.table.entries() {
            let (key, mut tally) = entry?;
            let reported = self.reported.entry(transmute!(key)).or_default();
            if tally.calls == reported.0 {
                continue;
            }
            let (calls, total) = std::mem::replace(reported, (tally.calls, tally.total));
            (tally.calls, tally.total) = (tally.calls - calls, tally.total - total);
            let body = [key.as_bytes(), tally.as_bytes()].concat();
            push_frame(frames, &Record::about_the_trace(now, kind::TALLY, &body));
        }
        Ok(())
    }
}
