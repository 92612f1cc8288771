//! The stage that turns snapshots and mappings into a finished stack on each event's record. It is
//! the only one that reads binaries: a recording is made after it.

use anyhow::Result;
use rtrace_ebpf::{
    record::{Call, Uring, Wait, call_flag, kind},
    stack,
};

use super::tracker::StackTracker;
use crate::model::{Nanos, Record, RecordSink, Stack, Truncation};

pub struct Unwinder<C> {
    stacks: Option<Box<StackTracker>>,
    /// Other events than samples have been seen to have snapshots.
    has_others: bool,
    pub next: C,
}

impl<C: RecordSink> Unwinder<C> {
    /// With no `stacks`, records pass through untouched.
    pub fn new(stacks: Option<StackTracker>, next: C) -> Self {
        Self {
            stacks: stacks.map(Box::new),
            has_others: false,
            next,
        }
    }

    /// For a source on this machine, if it takes snapshots.
    pub fn live(has_stacks: bool, next: C) -> Self {
        Self::new(has_stacks.then(|| StackTracker::new(true)), next)
    }
}

impl<C: RecordSink> RecordSink for Unwinder<C> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let Some(stacks) = &mut self.stacks else {
            return self.next.record(record);
        };
        stacks.observe(&record.header, record.body);
        if stack::kind::ALL.contains(&record.header.kind) {
            self.has_others |= record.header.kind == stack::kind::SNAPSHOT
                && record.header.code != u32::from(kind::SAMPLE);
            return Ok(());
        }
        let is_wanted = self.has_others || record.header.kind == kind::SAMPLE;
        let stack = is_wanted.then(|| stack_of(stacks, record)).flatten();
        self.next.record(&Record {
            stack: stack.as_ref(),
            ..*record
        })
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        self.next.finish(now)
    }
}

fn stack_of(stacks: &mut StackTracker, record: &Record<'_>) -> Option<Stack> {
    let header = &record.header;
    // When the event began, and whether it must have had a snapshot.
    let (began, is_due) = match header.kind {
        // A scan takes its snapshot a moment before it dates its record.
        kind::CALL | kind::BLOCKED => {
            let began = record.split::<Call>()?.0.entered;
            let is_instant =
                began == 0 && header.kind == kind::CALL && header.flags & call_flag::DETACHED == 0;
            (
                if is_instant { header.time } else { began },
                header.flags & call_flag::UNFINISHED == 0,
            )
        }
        kind::WAIT => (record.split::<Wait>()?.0.left, false),
        kind::SIGNAL => (header.time, false),
        kind::FAULT | kind::SAMPLE => (header.time, true),
        kind::URING => {
            let submitted = record.split::<Uring>()?.0.submitted;
            return Some(stacks.take_submitter(header, submitted));
        }
        _ => return None,
    };
    stacks
        .take_if_any(header, began)
        .or_else(|| is_due.then(|| Stack::new([], Some(Truncation::Lost))))
}
