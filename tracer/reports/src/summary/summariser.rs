//! `-c` and `-C`: adds up the in-kernel tallies, and the events that no tally counts.

use std::{cmp::Reverse, collections::BTreeMap, mem, sync::Arc};

use anyhow::Result;
use rtrace_ebpf::record::bucket;
use rustc_hash::FxHashMap;

use super::table::{Summary, SummaryRow};
use crate::view::{SummaryOrder, SummarySettings};
use rtrace_analysis::call_totals::{CallTotals, UnknownCalls};
use rtrace_model::{
    Abi, CallOutcome, Event, EventSink, Fact, FunctionEnding, Kind, Nanos, PairedRequest, Protocol,
    ReportPart, ReportSink, RequestRole, Run, Syscall, Tallied, Tampering, Task, Tid,
};

/// Once there are this many request rows, requests with a new name go in the [`OTHER_NAMES`] row.
const MAX_REQUEST_ROWS: usize = 4096;
const OTHER_NAMES: &str = "(other names)";

pub struct Summariser<S> {
    settings: SummarySettings,
    /// One table per thread with `--per-thread`, or else a single table under `None`.
    tables: BTreeMap<Option<Tid>, SummaryTable>,
    /// The start of the current period, on the monotonic clock and on the wall clock.
    began: (Nanos, Nanos),
    /// The length of a period. `None` without `--interval`, or if `Fact::IntervalEnd` ends each
    /// period.
    length: Option<Nanos>,
    abi: Abi,
    unknown: UnknownCalls,
    request_rows: usize,
    sink: S,
}

#[derive(Default)]
struct SummaryTable {
    task: Option<Task>,
    /// The thread has called exec and is still alive. The table is kept between periods, because
    /// later tallies may still have the thread's old name.
    is_renamed: bool,
    counts: FxHashMap<(Abi, RowKey), RowCounts>,
    hits: BTreeMap<Arc<str>, u64>,
    functions: BTreeMap<Arc<str>, RowCounts>,
    vm_exits: BTreeMap<String, RowCounts>,
    requests: BTreeMap<(RequestRole, Protocol), BTreeMap<String, RowCounts>>,
}

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum RowKey {
    Name(&'static str),
    /// The number of a syscall that has no name.
    Number(u32),
}

#[derive(Default)]
struct RowCounts {
    totals: CallTotals,
    injected: u64,
    failures: u64,
    /// A histogram of durations: the number of calls in each bucket, and their total time.
    buckets: BTreeMap<u16, (u64, Nanos)>,
}

impl<S: ReportSink<Summary>> Summariser<S> {
    pub fn new(settings: SummarySettings, run: &Run, sink: S) -> Self {
        let tables = BTreeMap::new();
        Self {
            settings,
            tables,
            began: (run.began, run.wall),
            length: settings
                .interval
                .filter(|_| !settings.is_paced)
                .map(Nanos::from),
            abi: run.abi,
            unknown: UnknownCalls::default(),
            request_rows: 0,
            sink,
        }
    }

    fn table(&mut self, task: Option<&Task>) -> &mut SummaryTable {
        let task = task.filter(|_| self.settings.by_thread);
        let table = self.tables.entry(task.map(|task| task.tid)).or_default();
        if table.task.is_none() {
            table.task = task.cloned();
        }
        table
    }

    fn counts(
        &mut self,
        task: Option<&Task>,
        abi: Abi,
        known_as: Option<&'static str>,
        number: u32,
    ) -> &mut RowCounts {
        let key = match known_as {
            Some(name) => RowKey::Name(name),
            None if self.unknown.admit(abi, number) => RowKey::Number(number),
            None => RowKey::Name(UnknownCalls::OTHERS),
        };
        self.table(task).counts.entry((abi, key)).or_default()
    }

    fn add_call(&mut self, task: Option<&Task>, syscall: &Syscall<'_>) {
        // As in strace, a call counts once it has returned.
        if syscall.is_tallied
            || !matches!(
                syscall.outcome,
                CallOutcome::Succeeded | CallOutcome::Failed
            )
        {
            return;
        }
        let call = &syscall.call;
        let counts = self.counts(task, call.abi, call.known_as, call.number);
        counts.totals.add(syscall);
        counts.injected += u64::from(syscall.tampering != Tampering::default());
        if let Some(took) = syscall.took {
            counts.add_time(bucket(took.0), 1, took);
        }
    }

    fn add_tally(&mut self, task: Option<&Task>, tally: &Tallied) {
        let counts = self.counts(
            task,
            tally.abi,
            rtrace_syscall::lookup(tally.abi, tally.number).map(|row| row.name),
            tally.number,
        );
        counts.totals.add_tally(tally);
        counts.add_time(tally.bucket, tally.calls, tally.total);
    }

    fn add_function(&mut self, task: Option<&Task>, name: &Arc<str>, tally: &Tallied) {
        let counts = self.table(task).functions.entry(name.clone()).or_default();
        counts.totals.add_tally(tally);
        counts.add_time(tally.bucket, tally.calls, tally.total);
    }

    fn tally_of(&self, event: &Event<'_>) -> Tallied {
        let took = event.ended - event.began;
        Tallied {
            abi: self.abi,
            number: 0,
            errno: None,
            bucket: bucket(took.0),
            calls: 1,
            total: took,
            longest: took,
        }
    }

    fn add_request(&mut self, event: &Event<'_>, request: &PairedRequest) {
        let (outcome, label) = (request.outcome(), &request.label);
        if outcome == CallOutcome::Detached {
            return;
        }
        let (once, has_room) = (self.tally_of(event), self.request_rows < MAX_REQUEST_ROWS);
        let text = label
            .name
            .as_ref()
            .map(|name| String::from_utf8_lossy(&name.text));
        let name = text.as_deref().unwrap_or(label.protocol.name());
        let rows = self
            .table(event.task)
            .requests
            .entry((request.role, label.protocol))
            .or_default();
        let known = rows.len();
        let counts = match rows.get_mut(name) {
            Some(counts) => counts,
            None => rows
                .entry(if has_room { name } else { OTHER_NAMES }.into())
                .or_default(),
        };
        counts.totals.add_tally(&once);
        counts.add_time(once.bucket, 1, once.total);
        counts.failures += u64::from(outcome == CallOutcome::Failed);
        self.request_rows += rows.len() - known;
    }

    /// Updates the name of a table's thread. A tally has the thread's original name, which is stale
    /// after an exec.
    fn rename(&mut self, event: &Event<'_>) {
        if let Some(task) = event.task.filter(|_| self.settings.by_thread) {
            let table = self.tables.entry(Some(task.tid)).or_default();
            table.task = Some(task.clone());
            table.is_renamed = matches!(event.kind, Kind::Exec { .. });
        }
    }

    /// Ends the current period if it is over by `now`, and skips any empty periods after it.
    fn end_period_if_due(&mut self, now: Nanos) -> Result<()> {
        let (began, wall) = self.began;
        if let Some(length) = self.length.filter(|length| now - began >= *length) {
            self.end_period(began + length, wall + length)?;
            let whole = now - began - Nanos((now - began).0 % length.0);
            self.began = (began + whole, wall + whole);
        }
        Ok(())
    }

    /// Reports each table that has rows, and starts a new period.
    fn end_period(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let (began, began_wall) = mem::replace(&mut self.began, (now, wall));
        let period = self.settings.interval.map(|_| (began_wall, now - began));
        for table in self.tables.values_mut().filter(|table| {
            !table.counts.is_empty()
                || !table.hits.is_empty()
                || !table.functions.is_empty()
                || !table.requests.is_empty()
                || !table.vm_exits.is_empty()
        }) {
            let row = |((abi, key), counts): ((Abi, RowKey), RowCounts)| {
                let name = match key {
                    RowKey::Name(name) => name.to_owned(),
                    RowKey::Number(number) => rtrace_syscall::name_of(abi, number).into_owned(),
                };
                counts.into_row(name, abi)
            };
            let mut rows: Vec<SummaryRow> = table.counts.drain().map(row).collect();
            rows.sort_by(|one, other| (&one.name, one.abi).cmp(&(&other.name, other.abi)));
            rows.sort_by_key(|row| Reverse(self.settings.order.key(row)));
            let mut hits = Vec::from_iter(mem::take(&mut table.hits));
            hits.sort_by_key(|(_, hits)| {
                Reverse(if self.settings.order == SummaryOrder::Name {
                    0
                } else {
                    *hits
                })
            });
            let functions = mem::take(&mut table.functions).into_iter();
            let mut functions = Vec::from_iter(
                functions.map(|(name, counts)| counts.into_row(name.to_string(), self.abi)),
            );
            functions.sort_by_key(|row| Reverse(self.settings.order.key(row)));
            let mut requests = Vec::new();
            for (group, rows) in mem::take(&mut table.requests) {
                requests.extend(
                    rows.into_iter()
                        .map(|(name, counts)| (group, counts.into_row(name, self.abi))),
                );
            }
            requests.sort_by_key(|(group, row)| (*group, Reverse(self.settings.order.key(row))));
            let vm_exits = mem::take(&mut table.vm_exits).into_iter();
            let mut vm_exits =
                Vec::from_iter(vm_exits.map(|(name, counts)| counts.into_row(name, self.abi)));
            vm_exits.sort_by_key(|row| Reverse(self.settings.order.key(row)));
            let summary = Summary {
                vm_exits,
                requests,
                rows,
                functions,
                hits,
                period,
            };
            let mut part = ReportPart::at(now, wall, &summary);
            part.task = table.task.as_ref();
            if period.is_some() {
                (part.began, part.wall) = (began, began_wall);
            }
            self.sink.report(&part)?;
        }
        (self.unknown, self.request_rows) = Default::default();
        self.tables.retain(|_, table| table.is_renamed);
        Ok(())
    }
}

impl<S: ReportSink<Summary>> EventSink for Summariser<S> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        if self.length.is_some() {
            self.end_period_if_due(event.ended)?;
            // The wall clock may have been set since the period began.
            self.began.1 = event.wall + self.began.0 - event.began;
        }
        if let Kind::Fact(Fact::CallTally(tally)) = event.kind {
            self.add_tally(event.task, &tally);
            return Ok(());
        } else if let Kind::Fact(Fact::FunctionTally(name, tally)) = event.kind {
            self.add_function(event.task, name, &tally);
            return Ok(());
        } else if let Kind::Function(function) = event.kind
            && !function.is_tallied
            && function.ending != FunctionEnding::Never
        {
            self.add_function(event.task, &function.call.name, &self.tally_of(event));
        } else if let Kind::VmExit(exit) = event.kind {
            let once = self.tally_of(event);
            let counts = self
                .table(event.task)
                .vm_exits
                .entry(exit.reason.into())
                .or_default();
            counts.totals.add_tally(&once);
            counts.add_time(once.bucket, exit.is_resumed.into(), once.total);
        } else if let Kind::Request(request) = event.kind {
            self.add_request(event, request);
        } else if let Kind::Fact(Fact::IntervalEnd) = event.kind {
            return self.end_period(event.ended, event.wall);
        } else if let Kind::Lost(_) = event.kind {
            return self.sink.event(event);
        } else if let Kind::Syscall(syscall) = event.kind {
            self.add_call(event.task, syscall);
        } else if let Kind::Probe(probe) = event.kind {
            *self
                .table(event.task)
                .hits
                .entry(probe.name.clone())
                .or_default() += 1;
        } else if let Kind::Exec { .. } | Kind::Exit(_) = event.kind {
            self.rename(event);
        }
        if self.settings.only {
            Ok(())
        } else {
            self.sink.event(event)
        }
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.end_period_if_due(now)?;
        self.sink.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let reported = self
            .end_period_if_due(now)
            .and_then(|()| self.end_period(now, wall));
        reported.and(self.sink.finish(now, wall))
    }
}

impl SummaryOrder {
    /// A row's sort key. Rows with larger keys come first.
    fn key(self, row: &SummaryRow) -> u64 {
        match self {
            Self::Time => row.total.0,
            Self::Calls => row.calls,
            Self::Errors => row.failed(),
            Self::Name => 0,
            Self::Shortest => row.shortest.0,
            Self::Mean => row.mean().0,
            Self::Median => row.median.0,
            Self::P99 => row.p99.0,
            Self::Longest => row.longest.0,
        }
    }
}

impl RowCounts {
    fn add_time(&mut self, bucket: u16, calls: u64, total: Nanos) {
        let sums = self.buckets.entry(bucket).or_default();
        *sums = (sums.0.saturating_add(calls), sums.1 + total);
    }

    /// Estimates a percentile of the durations, as the mean of the bucket that contains it.
    fn percentile(&self, percent: u8) -> Nanos {
        let timed: u128 = self
            .buckets
            .values()
            .map(|(calls, _)| u128::from(*calls))
            .sum();
        let (rank, mut below) = ((timed * u128::from(percent)).div_ceil(100), 0);
        let mut buckets = self.buckets.values();
        let found = buckets.find(|(calls, _)| {
            below += u128::from(*calls);
            below >= rank
        });
        found.map_or(Nanos(0), |(calls, total)| Nanos(total.0 / calls.max(&1)))
    }

    fn into_row(self, name: String, abi: Abi) -> SummaryRow {
        SummaryRow {
            name,
            abi,
            calls: self.totals.calls,
            injected: self.injected,
            failures: self.failures,
            errors: self.totals.errors_and_restarts(),
            total: self.totals.time,
            shortest: self.percentile(0),
            median: self.percentile(50),
            p99: self.percentile(99),
            longest: self.totals.longest,
        }
    }
}
