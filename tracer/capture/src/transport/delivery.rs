//! Takes batches from the backlog, sorts their records and feeds the sink, on the consumer's
//! thread.

use std::{sync::Arc, thread::JoinHandle};

use anyhow::{Context, Result};

use super::{
    backlog::Backlog,
    calls::CallFinisher,
    courtesy::Courtesy,
    cutoff::Cutoff,
    drain::{Drain, DrainControl, DrainRemainder, RunEnd},
    passed::PassedCounts,
    sorter::RecordSorter,
};
use crate::Source;
use rtrace_kernel::{clock, threads};
use rtrace_model::{ControlFlag, Frames, Nanos, Record, RecordSink, StopTrace, push_frame};

pub struct Delivery {
    backlog: Arc<Backlog>,
    drain: JoinHandle<Result<DrainRemainder>>,
    end: Arc<RunEnd>,
    /// `Some` if decoding may give way to other work.
    pub courtesy: Option<Courtesy>,
}

/// Starts to drain the sources. Up to `spool` bytes may wait on disk.
pub fn start(sources: Vec<Box<dyn Source>>, spool: u64) -> Result<(Delivery, DrainControl)> {
    let (drain, control) = Drain::new(sources)?;
    let backlog = Arc::new(Backlog::new(spool));
    let theirs = Arc::clone(&backlog);
    let drain = threads::named("drain")
        .spawn(move || drain.run(&theirs))
        .context(threads::CANNOT_START)?;
    let end = Arc::clone(&control.0);
    Ok((
        Delivery {
            backlog,
            drain,
            end,
            courtesy: None,
        },
        control,
    ))
}

impl Delivery {
    /// Returns a function to call after `feed`, which says whether the backlog was ever full.
    pub fn was_full_query(&self) -> impl FnOnce() -> bool + use<> {
        let backlog = Arc::clone(&self.backlog);
        move || backlog.has_been_full()
    }

    /// Feeds `sink` until the drain has ended, and always calls its `finish`. Returns why the sink
    /// ended the run, if it did.
    ///
    /// Once `hurry` is set, the remaining records are counted as lost, unless they are few. If
    /// `hurry` is set a second time, those few are dropped too.
    pub fn feed(
        mut self,
        sink: &mut impl RecordSink,
        hurry: &ControlFlag,
    ) -> Result<Option<StopTrace>> {
        let sink = &mut CallFinisher::new(sink);
        let mut counts = PassedCounts::default();
        let passed = self.deliver(sink, &mut counts, hurry);
        self.backlog.close();
        let fed = passed.and_then(|()| {
            let drained = self.drain.join().ok().context(threads::PANICKED)??;
            let mut rest = drained.closing;
            drained
                .counts
                .0
                .report(&counts.0, self.end.mark(), &mut rest);
            Frames { rest: &rest }.try_for_each(|record| sink.record(&record))
        });
        let finished = sink.finish(self.end.mark());
        let stop_of = |result: Result<()>| match result {
            Ok(()) => Ok(None),
            Err(error) => error.downcast::<StopTrace>().map(Some),
        };
        Ok(stop_of(fed)?.or(stop_of(finished)?))
    }

    fn deliver<S: RecordSink>(
        &mut self,
        sink: &mut S,
        counts: &mut PassedCounts,
        hurry: &ControlFlag,
    ) -> Result<()> {
        let (mut sorter, mut cutoff) = (RecordSorter::default(), Cutoff::default());
        let mut pass = |record: &Record<'_>, ended, sink: &mut S| {
            counts.enter(record);
            match record.time() > ended {
                true => cutoff.pass(record, ended, sink),
                false => sink.record(record),
            }
        };
        let end = || self.end.instant().unwrap_or(Nanos(u64::MAX));
        let mut rest = ShortBacklog::default();
        while !rest.is_too_long()
            && let Some(batch) = self.backlog.pop()?
        {
            if let Some(courtesy) = &mut self.courtesy {
                let has_ended = || self.end.instant().is_some() || hurry.is_set();
                courtesy.wait(batch.horizon, &self.backlog, has_ended);
            }
            let ended = end();
            sorter.add(batch.frames);
            sorter.release(batch.horizon, |record| {
                if hurry.is_set() {
                    rest.hold(record);
                    return Ok(());
                }
                pass(record, ended, sink)
            })?;
            if !hurry.is_set() {
                sink.pause(batch.horizon.min(ended).min(clock::now()))?;
            }
        }
        let first_asked = hurry.set_at();
        rest.records()
            .take_while(|_| hurry.set_at() == first_asked)
            .try_for_each(|record| pass(&record, end(), sink))
    }
}

/// Holds the records that remain after `hurry` is set, as long as they are few.
///
/// A time limit alone cannot distinguish a flood from a slow machine, where stopping the sources
/// can use up all the time before the last scan's records have even reached the backlog.
#[derive(Default)]
struct ShortBacklog {
    frames: Vec<u8>,
    count: usize,
}

impl ShortBacklog {
    /// This many records take milliseconds to print, and their lines fit in an unread pipe.
    const MOST_RECORDS: usize = 2048;
    const MOST_BYTES: usize = 1 << 20;

    fn is_too_long(&self) -> bool {
        self.count > Self::MOST_RECORDS || self.frames.len() > Self::MOST_BYTES
    }

    fn hold(&mut self, record: &Record<'_>) {
        if !self.is_too_long() {
            self.count += 1;
            push_frame(&mut self.frames, record);
        }
    }

    /// The held records, or none if there were too many.
    fn records(&self) -> Frames<'_> {
        let rest = if self.is_too_long() {
            &[][..]
        } else {
            &self.frames
        };
        Frames { rest }
    }
}

#[cfg(test)]
mod tests {
    use rtrace_ebpf::record::{Lost, kind};

    use super::*;
    use crate::source::DrainWaker;

    /// A source that yields this many signal records at its first read.
    struct Signals(u64);

    impl Source for Signals {
        fn watch(&mut self, _: &DrainWaker) -> std::io::Result<()> {
            Ok(())
        }

        fn read(&mut self, _: Nanos, frames: &mut Vec<u8>) -> Result<bool> {
            for time in 0..std::mem::take(&mut self.0) {
                push_frame(
                    frames,
                    &Record::about_the_trace(Nanos(time), kind::SIGNAL, &[]),
                );
            }
            Ok(true)
        }
    }

    #[derive(Default)]
    struct Counts {
        shown: u64,
        lost: u64,
        /// A flag to set again at the first record.
        insists_on: Option<ControlFlag>,
    }

    impl RecordSink for Counts {
        fn record(&mut self, record: &Record<'_>) -> Result<()> {
            match record.header.kind {
                kind::LOST => self.lost += record.split::<Lost>().unwrap().0.count,
                _ => self.shown += 1,
            }
            self.insists_on.take().inspect(|it| it.set(Nanos(2)));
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
    fn a_hurried_end_shows_a_short_backlog_and_counts_a_long_one() {
        for (sent, insists, shown) in [(3, false, 3), (3, true, 1), (50_000, false, 0)] {
            let hurry = ControlFlag::default();
            hurry.set(Nanos(1));
            let mut counts = Counts {
                insists_on: insists.then(|| hurry.clone()),
                ..Counts::default()
            };
            let (delivery, drain) = start(vec![Box::new(Signals(sent))], 0).unwrap();
            drop(drain);
            delivery.feed(&mut counts, &hurry).unwrap();
            assert_eq!((counts.shown, counts.lost), (shown, sent - shown));
        }
    }
}
