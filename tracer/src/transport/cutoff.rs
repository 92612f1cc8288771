//! Makes one instant the end of every source.
//!
//! Sources stop one after another, and detaching a program can take half a second while others load
//! theirs. What some saw meanwhile and others did not would pass for a task that did nothing else.

use anyhow::Result;
use rtrace_ebpf::record::{Call, Uring, Wait, call_flag, kind, wait_flag};
use rustc_hash::FxHashSet;
use zerocopy::IntoBytes;

use crate::model::{Nanos, Record, RecordSink};

#[derive(Default)]
pub struct Cutoff {
    /// By thread and kind of record: the one that was in progress at the end has been passed on.
    told: FxHashSet<(u32, u16)>,
}

impl Cutoff {
    /// For a record from after the end: passes on only what was in progress at that instant.
    #[cold]
    pub fn pass(
        &mut self,
        record: &Record<'_>,
        ended: Nanos,
        sink: &mut impl RecordSink,
    ) -> Result<()> {
        let mut cut = *record;
        cut.header.time = ended.0;
        let mut is_first = || {
            self.told
                .insert((record.header.task.tid, record.header.kind))
        };
        match record.header.kind {
            kind::CALL => match record.split::<Call>() {
                Some((call, _)) if call.entered <= ended.0 && is_first() => {
                    // One that returned before the last scan came keeps its result and true length.
                    let is_detached = record.header.flags & call_flag::DETACHED != 0;
                    sink.record(if is_detached { &cut } else { record })
                }
                _ => Ok(()),
            },
            kind::WAIT => match record.split::<Wait>() {
                Some((mut wait, _)) if wait.left <= ended.0 && is_first() => {
                    cut.header.flags |= wait_flag::UNFINISHED;
                    if wait.woken > ended.0 {
                        wait.woken = 0;
                        cut.header.flags &= !wait_flag::WAKER;
                    }
                    sink.record(&Record {
                        body: wait.as_bytes(),
                        ..cut
                    })
                }
                _ => Ok(()),
            },
            kind::URING => match record.split::<Uring>() {
                Some((operation, _)) if operation.submitted <= ended.0 => sink.record(record),
                _ => Ok(()),
            },
            kind::INTERVAL => Ok(()),
            event if usize::from(event) < kind::EVENTS => Ok(()),
            // Losses, counts, stacks and parts may belong to what is passed on.
            _ => sink.record(&cut),
        }
    }
}
