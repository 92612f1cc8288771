//! `rtrace stat`.

pub mod flags;

use anyhow::Result;

use self::flags::StatSettings;
use crate::{
    analysis::counts::CountReport,
    failure::warn,
    format::counts::CountPrinter,
    kernel::{clock, perf::Catalog},
    model::{CountSet, Nanos, Sources, StopTrace},
    session::{CountSink, CountingSession, begin_run},
    writer::destination::Destination,
};

pub fn run(stat: &StatSettings) -> Result<u8> {
    let catalog = Catalog::system();
    let lists = stat.events.iter().map(|list| catalog.parse(list));
    let groups = lists.collect::<Result<Vec<_>, _>>()?.concat();
    let counting = CountingSession::open(&stat.scope, &groups, stat.by_thread)?;
    stat.scope.targets.children_left_out().iter().for_each(warn);
    let run = begin_run(Sources::default(), Vec::new());
    let destination = Destination::open(&stat.place, &counting.requests)?;
    let mut printer = CountPrinter::new(stat.style.clone(), destination, &run);
    let counted = counting.count(stat.runs, stat.interval, &mut printer)?;
    let report = CountReport::of(&counted.rounds);
    let printed = match stat.interval {
        Some(_) => printer.interval(counted.elapsed, &report),
        None => printer.total(&stat.scope.describe(), &report),
    };
    unless_reader_gone(printed.and_then(|()| printer.finish(clock::now() - run.began)))?;
    Ok(counted.status)
}

impl CountSink for CountPrinter {
    fn begun(&mut self) -> Result<()> {
        unless_reader_gone(self.start())
    }

    fn interval(&mut self, since_start: Nanos, counts: CountSet) -> Result<()> {
        self.interval(since_start, &CountReport::of(&[counts]))
    }
}

/// Nothing is wrong if `| head` has seen enough.
fn unless_reader_gone(printed: Result<()>) -> Result<()> {
    match printed {
        Err(error) if error.is::<StopTrace>() => Ok(()),
        other => other,
    }
}
