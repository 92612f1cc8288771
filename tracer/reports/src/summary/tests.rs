//! `-c` on made-up events.

use std::time::Duration;

use anyhow::Result;

use super::{Summariser, table::Summary};
use crate::view::SummarySettings;
use rtrace_analysis::sketch::{Trace, call, ms, play, run, thread};
use rtrace_model::{Errno, Event, EventSink, Nanos, ReportPart, ReportSink, Tid};

/// Each table, with its thread if there is one table for each thread.
#[derive(Default)]
struct Tables(Vec<(Option<Tid>, Summary)>);

impl EventSink for &mut Tables {
    fn event(&mut self, _: &Event<'_>) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _: Nanos, _: Nanos) -> Result<()> {
        Ok(())
    }
}

impl ReportSink<Summary> for &mut Tables {
    fn report(&mut self, part: &ReportPart<'_, Summary>) -> Result<()> {
        self.0.push((part.task.map(|it| it.tid), part.body.clone()));
        Ok(())
    }
}

/// The trace ends at 3,000 ms.
fn count(
    settings: SummarySettings,
    script: impl FnOnce(&mut Trace<'_>),
) -> Vec<(Option<Tid>, Summary)> {
    let mut tables = Tables::default();
    play(Summariser::new(settings, &run(), &mut tables), 3000, script);
    tables.0
}

#[test]
fn returned_syscalls_are_summed_by_name_with_the_slowest_first() {
    let main = thread(1, 1);
    let tables = count(SummarySettings::default(), |trace| {
        trace.call(&main, 0..10, call("read"));
        trace.call(&main, 10..40, call("read").failing(2));
        trace.call(&main, 40..90, call("sync"));
        trace.hang(&main, 90..3000, call("pause"));
    });
    let rows = &tables[0].1.rows;
    let sums = rows
        .iter()
        .map(|it| (&it.name[..], it.calls, it.total, it.longest));
    assert_eq!(
        Vec::from_iter(sums),
        [("sync", 1, ms(50), ms(50)), ("read", 2, ms(40), ms(30))]
    );
    assert_eq!(rows[1].errors, [(Errno(2), 1)]);
}

#[test]
fn each_thread_can_have_its_own_table() {
    let settings = SummarySettings {
        by_thread: true,
        ..SummarySettings::default()
    };
    let tables = count(settings, |trace| {
        for tid in [2, 1, 2] {
            trace.call(&thread(1, tid), 0..0, call("sync"));
        }
    });
    let calls = tables
        .iter()
        .map(|(tid, it)| (tid.unwrap(), it.rows[0].calls));
    assert_eq!(Vec::from_iter(calls), [(Tid(1), 1), (Tid(2), 2)]);
}

#[test]
fn a_syscall_counts_in_the_interval_in_which_it_returns() {
    let settings = SummarySettings {
        interval: Some(Duration::from_secs(1)),
        ..SummarySettings::default()
    };
    let tables = count(settings, |trace| {
        for span in [0..10, 900..2100, 2200..2300] {
            trace.call(&thread(1, 1), span, call("sync"));
        }
    });
    let calls = tables
        .iter()
        .map(|(_, it)| (it.period.unwrap().0, it.rows[0].calls));
    assert_eq!(Vec::from_iter(calls), [(ms(0), 1), (ms(2000), 2)]);
}
