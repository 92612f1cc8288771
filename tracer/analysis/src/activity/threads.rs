//! Each thread's share of an interval spent running, waiting for a CPU and asleep.

use std::mem;

use rustc_hash::FxHashMap;

use super::{
    ActivityColumn, ActivityMeasure, ActivityRemark, ActivityRow, ActivityTable,
    callers::thread_name, snapshot::shares,
};
use crate::{
    accounts::{Account, Accounts},
    identity::Functions,
    runner::Runner,
};
use rtrace_model::{CallOutcome, Event, EventType, Kind, Nanos, Stack, Task};

pub const TABLE: ActivityTable = ActivityTable {
    title: "Threads",
    subject: "THREAD",
    columns: &[
        ActivityColumn::new("RUNNING", ActivityMeasure::Percent),
        ActivityColumn::new("WAITING", ActivityMeasure::Percent),
        ActivityColumn::new("ASLEEP", ActivityMeasure::Percent),
        ActivityColumn::new("FAULTS/s", ActivityMeasure::Number),
        ActivityColumn::new("MAJOR/s", ActivityMeasure::Number),
    ],
    parts_title: "Hottest functions",
    rows: Vec::new(),
};

#[derive(Default)]
pub struct ThreadLoads(Accounts<ThreadLoad>);

#[derive(Default)]
struct ThreadLoad {
    /// 0 if the thread is older than the trace.
    born: Nanos,
    died: Option<Nanos>,
    /// The syscall that the thread has been in for a long time.
    stuck_in: Option<String>,
    totals: ThreadTotals,
}

/// The counts of the current interval.
#[derive(Default)]
struct ThreadTotals {
    faults: u64,
    major_faults: u64,
    samples: FxHashMap<Stack, u64>,
}

impl ThreadLoads {
    pub fn add(&mut self, event: &Event<'_>) {
        if let Kind::Lost(lost) = event.kind {
            if lost.kind == EventType::Exit {
                // A thread whose exit was lost would be listed for ever.
                self.0.retain(|it| it.clock.running.0 > 0);
            } else if lost.kind == EventType::Wait {
                self.0.iter_mut().for_each(|it| it.clock.skip_gap());
            }
        } else if let (Kind::Fork { pid, tid }, Some(parent)) = (event.kind, event.task) {
            let child = Task {
                pid,
                tid,
                ..parent.clone()
            };
            let load = ThreadLoad {
                born: event.ended,
                ..ThreadLoad::default()
            };
            self.0
                .insert(Runner::Thread(tid), Account::new(child, load));
        } else if let Kind::Exec {
            former: Some(former),
            ..
        } = event.kind
        {
            self.0.remove(Runner::Thread(former));
        }
        if let Some(account) = self.0.charge(event, ThreadLoad::default) {
            account.detail.add(event);
        }
    }

    pub fn take(&mut self, began: Nanos, now: Nanos) -> ActivityTable {
        let rows = self
            .0
            .iter_mut()
            .map(|it| take_row(it, began, now))
            .collect();
        self.0.retain(|it| it.detail.died.is_none());
        ActivityTable { rows, ..TABLE }
    }
}

impl ThreadLoad {
    fn add(&mut self, event: &Event<'_>) {
        if let Kind::Blocked(syscall) = event.kind {
            self.stuck_in = Some(syscall.call.name.into());
        } else if matches!(event.kind, Kind::Syscall(it) if it.outcome != CallOutcome::Detached) {
            self.stuck_in = None;
        } else if let Kind::Fault(fault) = event.kind {
            self.totals.faults += 1;
            self.totals.major_faults += u64::from(fault.is_major);
        } else if let Kind::Sample(sample) = event.kind {
            if let Some(stack) = event.stack {
                *self.totals.samples.entry(stack.clone()).or_default() += sample.period;
            }
        } else if matches!(event.kind, Kind::Exit(exit) if exit.successor.is_none()) {
            self.died = Some(event.ended);
        }
    }
}

/// Makes a thread's row for the interval from `began` to `now`, and resets its counts.
fn take_row(account: &mut Account<ThreadLoad>, began: Nanos, now: Nanos) -> ActivityRow {
    let (clock, load) = (account.clock.restart(), &mut account.detail);
    let totals = mem::take(&mut load.totals);
    let alive = load.died.unwrap_or(now) - load.born.max(began);
    // A wait that began in the previous interval counts wholly in this one, and may not fit.
    let running = clock.running.min(alive);
    let waiting = clock.runnable.min(alive - running);
    let length = (now - began).0.max(1) as f64;
    let times =
        [running, waiting, alive - running - waiting].map(|time| 100.0 * time.0 as f64 / length);
    let rates = [totals.faults, totals.major_faults].map(|count| 1e9 * count as f64 / length);
    ActivityRow {
        name: thread_name(&account.task.comm, account.task.tid),
        remark: match load.died {
            Some(_) => Some(ActivityRemark::Ended),
            None => load.stuck_in.clone().map(ActivityRemark::BlockedIn),
        },
        values: [&times[..], &rates].concat(),
        parts: Box::new(move || {
            let functions = Functions::of_stacks(totals.samples.keys());
            shares(totals.samples.iter().filter_map(|(stack, &sum)| {
                let frame = stack.frames().iter().find(|frame| !frame.is_folded())?;
                Some((functions.of(frame).label(), sum))
            }))
        }),
    }
}
