//! Cuts every source off at the same instant, the end of the run.
//!
//! Sources stop one after another, and detaching a program can take half a second while other
//! processes load theirs. Without a common cutoff, a task would seem to do nothing in that time but
//! the events of the sources that stopped last.

use anyhow::Result;
use rtrace_ebpf::{
    record::{Call, Uring, Wait, call_flag, kind, wait_flag},
    uprobe::FunctionCall,
};
use rustc_hash::FxHashSet;
use zerocopy::IntoBytes;

use rtrace_model::{Nanos, Record, RecordSink};

#[derive(Default)]
pub struct Cutoff {
    /// Each thread and record kind for which the event in progress at the end has been delivered.
    delivered: FxHashSet<(u32, u16)>,
}

impl Cutoff {
    /// Handles a record from after `ended`: delivers it only if its event was in progress at
    /// `ended`.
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
            self.delivered
                .insert((record.header.task.tid, record.header.kind))
        };
        match record.header.kind {
            kind::CALL => match record.split::<Call>() {
                Some((call, _)) if call.entered <= ended.0 && is_first() => {
                    // A syscall that returned before the last scan keeps its result and its true
                    // duration.
                    let is_detached = record.header.flags & call_flag::DETACHED != 0;
                    sink.record(if is_detached { &cut } else { record })
                }
                _ => Ok(()),
            },
            kind::WAIT => match record.split::<Wait>() {
                Some((mut wait, throttled)) if wait.left <= ended.0 && is_first() => {
                    cut.header.flags |= wait_flag::UNFINISHED;
                    if wait.woken > ended.0 {
                        wait.woken = 0;
                        cut.header.flags &= !wait_flag::WAKER;
                    }
                    sink.record(&Record {
                        body: &[wait.as_bytes(), throttled].concat(),
                        ..cut
                    })
                }
                _ => Ok(()),
            },
            kind::URING => match record.split::<Uring>() {
                Some((operation, _)) if operation.submitted <= ended.0 => sink.record(record),
                _ => Ok(()),
            },
            kind::FUNCTION => match record.split::<FunctionCall>() {
                Some((call, _)) if call.entered <= ended.0 => sink.record(record),
                _ => Ok(()),
            },
            kind::INTERVAL | kind::FUNCTION_ENTRY | kind::COMMAND_LINE => Ok(()),
            event if kind::is_event(event) => Ok(()),
            // Losses, counts, stacks and parts may belong to an event that is delivered.
            _ => sink.record(&cut),
        }
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    const END: Nanos = Nanos(100);

    /// Each record's time, kind and flags.
    #[derive(Default)]
    struct Passed(Vec<(u64, u16, u16)>);

    impl RecordSink for Passed {
        fn record(&mut self, Record { header, .. }: &Record<'_>) -> Result<()> {
            self.0.push((header.time, header.kind, header.flags));
            Ok(())
        }

        fn pause(&mut self, _: Nanos) -> Result<()> {
            Ok(())
        }

        fn finish(&mut self, _: Nanos) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn only_what_was_in_progress_at_the_end_is_passed_on() {
        let (mut cutoff, mut passed) = (Cutoff::default(), Passed::default());
        let mut pass = |tid, time, kind, flags, body: &[u8]| {
            let mut record = Record::about_the_trace(Nanos(time), kind, body);
            (record.header.task.tid, record.header.flags) = (tid, flags);
            cutoff.pass(&record, END, &mut passed).unwrap();
        };
        let call = |entered| Call { entered, result: 0 };
        let wait = |left| Wait {
            left,
            ..Wait::new_zeroed()
        };
        // The last scan finds the first thread asleep. The thread then wakes, and sleeps again.
        pass(
            1,
            110,
            kind::WAIT,
            wait_flag::UNFINISHED,
            wait(91).as_bytes(),
        );
        pass(1, 111, kind::CALL, call_flag::DETACHED, call(90).as_bytes());
        pass(1, 120, kind::WAIT, 0, wait(91).as_bytes());
        pass(1, 121, kind::CALL, 0, call(90).as_bytes());
        pass(1, 500, kind::WAIT, 0, wait(130).as_bytes());
        pass(1, 501, kind::SAMPLE, 0, &[0; 16]);
        // The second thread's syscall returned before the scan.
        pass(2, 105, kind::CALL, 0, call(95).as_bytes());
        pass(2, 107, kind::CALL, 0, call(106).as_bytes());
        pass(0, 600, kind::LOST, 0, &[1; 8]);
        let expected = [
            (100, kind::WAIT, wait_flag::UNFINISHED),
            (100, kind::CALL, call_flag::DETACHED),
            (105, kind::CALL, 0),
            (100, kind::LOST, 0),
        ];
        assert_eq!(passed.0, expected);
    }
}
