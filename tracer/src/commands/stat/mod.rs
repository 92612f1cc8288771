//! `rtrace stat`: counts perf events.

pub mod flags;

use anyhow::Result;

use self::flags::StatSettings;
use rtrace_analysis::counts::CountReport;
use rtrace_format::counts::CountPrinter;
use rtrace_kernel::{clock, perf::Catalog};
use rtrace_model::{CountSet, Nanos, Notice, Sources, StopTrace};
use rtrace_session::{CountSink, CountingSession, begin_run};
use rtrace_writer::destination::Destination;

pub fn run(stat: &StatSettings) -> Result<u8> {
    let catalog = Catalog::system();
    let lists = stat.events.iter().map(|list| catalog.parse(list));
    let groups = lists.collect::<Result<Vec<_>, _>>()?.concat();
    let counting = CountingSession::open(&stat.scope, &groups, stat.by_thread)?;
    stat.scope
        .targets
        .children_left_out()
        .into_iter()
        .for_each(Notice::raise);
    let run = begin_run(Sources::default(), Vec::new());
    let destination = Destination::open(&stat.place, &counting.controls)?;
    let mut printer = CountPrinter::new(stat.style.clone(), destination, &run);
    let counted = counting.count(stat.runs, stat.interval, &mut IntervalPrinter(&mut printer))?;
    let report = CountReport::of(&counted.rounds);
    let printed = match stat.interval {
        Some(_) => printer.interval(counted.elapsed, &report),
        None => printer.total(&stat.scope.describe(), &report),
    };
    unless_reader_gone(printed.and_then(|()| printer.finish(clock::now() - run.began)))?;
    Ok(counted.status)
}

/// Prints each interval's counts as the session delivers them.
struct IntervalPrinter<'a>(&'a mut CountPrinter);

impl CountSink for IntervalPrinter<'_> {
    fn begun(&mut self) -> Result<()> {
        unless_reader_gone(self.0.start())
    }

    fn interval(&mut self, since_start: Nanos, counts: CountSet) -> Result<()> {
        self.0.interval(since_start, &CountReport::of(&[counts]))
    }
}

/// Ignores the error from a closed pipe, as after `| head`.
fn unless_reader_gone(printed: Result<()>) -> Result<()> {
    match printed {
        Err(error) if error.is::<StopTrace>() => Ok(()),
        other => other,
    }
}
