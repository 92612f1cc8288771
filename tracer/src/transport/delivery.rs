//! The far end of the backlog, on the consumer's thread.

use std::{sync::Arc, thread::JoinHandle};

use anyhow::{Context, Result};

use super::{
    backlog::Backlog,
    cutoff::Cutoff,
    drain::{Drain, DrainControl, DrainRemainder, RunEnd},
    ledger::Ledger,
    sorter::RecordSorter,
};
use crate::{
    capture::Source,
    kernel::{clock, threads},
    model::{Frames, Nanos, RecordSink, Request, StopTrace},
};

pub struct Delivery {
    backlog: Arc<Backlog>,
    drain: JoinHandle<Result<DrainRemainder>>,
    end: Arc<RunEnd>,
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
        },
        control,
    ))
}

impl Delivery {
    /// For asking, once it has been fed, whether the sink was what held the records up.
    pub fn gauge(&self) -> impl FnOnce() -> bool + use<> {
        let backlog = Arc::clone(&self.backlog);
        move || backlog.has_been_full()
    }

    /// Feeds `sink` until the drain has ended, and finishes it in any case. Returns what the sink
    /// ended the run for, if it did. Once `hurry` is made, what is left is only counted, as lost.
    pub fn feed(self, sink: &mut impl RecordSink, hurry: &Request) -> Result<Option<StopTrace>> {
        let mut ledger = Ledger::default();
        let passed = self.pass_on(sink, &mut ledger, hurry);
        self.backlog.close();
        let fed = passed.and_then(|()| {
            let drained = self.drain.join().ok().context(threads::PANICKED)??;
            let mut rest = drained.closing;
            drained
                .ledger
                .0
                .report(&ledger.0, self.end.mark(), &mut rest);
            Frames { rest: &rest }.try_for_each(|record| sink.record(&record))
        });
        let finished = sink.finish(self.end.mark());
        let stop_of = |result: Result<()>| match result {
            Ok(()) => Ok(None),
            Err(error) => error.downcast::<StopTrace>().map(Some),
        };
        Ok(stop_of(fed)?.or(stop_of(finished)?))
    }

    fn pass_on(
        &self,
        sink: &mut impl RecordSink,
        ledger: &mut Ledger,
        hurry: &Request,
    ) -> Result<()> {
        let (mut sorter, mut cutoff) = (RecordSorter::default(), Cutoff::default());
        while !hurry.is_made()
            && let Some(batch) = self.backlog.pop()?
        {
            let ended = self.end.instant().unwrap_or(Nanos(u64::MAX));
            sorter.add(batch.frames);
            sorter.release(batch.horizon, |record| {
                if hurry.is_made() {
                    return Ok(());
                }
                ledger.enter(record);
                if record.time() > ended {
                    return cutoff.pass(record, ended, sink);
                }
                sink.record(record)
            })?;
            sink.pause(batch.horizon.min(ended).min(clock::now()))?;
        }
        Ok(())
    }
}
