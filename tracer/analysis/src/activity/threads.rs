//! What each thread did with its time.
//!
//! Every interval off the CPU is an event. So from one event of a thread to the next it was running,
//! unless that next one is such an interval. Whatever is left of the interval, it was asleep.

use std::{mem, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    ActivityColumn, ActivityMeasure, ActivityRemark, ActivityRow, ActivityTable,
    callers::thread_name, snapshot::shares,
};
use crate::profile::function_name;
use rtrace_model::{CallOutcome, Comm, Event, EventType, Kind, Nanos, Tid};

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
pub struct ThreadLoads(FxHashMap<Tid, ThreadLoad>);

#[derive(Default)]
struct ThreadLoad {
    comm: Comm,
    /// 0 if before the trace.
    born: Nanos,
    died: Option<Nanos>,
    /// When it was last known to be on a CPU.
    seen: Option<Nanos>,
    /// The call that it has been in for long.
    stuck_in: Option<String>,
    totals: ThreadTotals,
}

#[derive(Default)]
struct ThreadTotals {
    running: Nanos,
    waiting: Nanos,
    faults: u64,
    major_faults: u64,
    samples: FxHashMap<Arc<str>, u64>,
}

impl ThreadLoads {
    pub fn add(&mut self, event: &Event<'_>) {
        // Without its exit a thread would stay for ever, and without its waits seem to run.
        if let Kind::Lost(lost) = event.kind {
            if lost.kind == EventType::Exit {
                self.0.retain(|_, it| it.totals.running.0 > 0);
            } else if lost.kind == EventType::Wait {
                self.0.values_mut().for_each(|it| it.seen = None);
            }
        }
        let Some(task) = event.task else { return };
        if let Kind::Fork { tid, .. } = event.kind {
            let child = ThreadLoad {
                comm: task.comm,
                born: event.ended,
                ..ThreadLoad::default()
            };
            self.0.insert(tid, child);
        } else if let Kind::Exec {
            former: Some(former),
            ..
        } = event.kind
        {
            self.0.remove(&former);
        }
        let thread = self.0.entry(task.tid).or_default();
        thread.comm = task.comm;
        thread.add(event);
    }

    pub fn take(&mut self, began: Nanos, now: Nanos) -> ActivityTable {
        let rows = self
            .0
            .iter_mut()
            .map(|(&tid, thread)| thread.take(tid, began, now));
        let rows = rows.collect();
        self.0.retain(|_, thread| thread.died.is_none());
        ActivityTable { rows, ..TABLE }
    }
}

impl ThreadLoad {
    fn add(&mut self, event: &Event<'_>) {
        let mut ran_until = event.ended;
        if let Kind::Blocked(syscall) = event.kind {
            return self.stuck_in = Some(syscall.call.name.into());
        } else if let Kind::Syscall(syscall) = event.kind {
            if syscall.outcome == CallOutcome::Detached {
                return;
            }
            self.stuck_in = None;
        } else if let Kind::Wait(wait) = event.kind {
            ran_until = event.began;
            self.totals.waiting += wait.runnable.unwrap_or_default();
        } else if let Kind::Fault(fault) = event.kind {
            self.totals.faults += 1;
            self.totals.major_faults += u64::from(fault.is_major);
        } else if let Kind::Sample(sample) = event.kind {
            let mut frames = event.stack.iter().flat_map(|stack| stack.frames());
            if let Some(frame) = frames.find(|frame| !frame.inlined) {
                *self.totals.samples.entry(function_name(frame)).or_default() += sample.period;
            }
        } else if let Kind::Exit(exit) = event.kind
            && exit.successor.is_none()
        {
            self.died = Some(event.ended);
        }
        if let Some(seen) = self.seen.replace(event.ended) {
            self.totals.running += ran_until - seen;
        }
    }

    fn take(&mut self, tid: Tid, began: Nanos, now: Nanos) -> ActivityRow {
        let totals = mem::take(&mut self.totals);
        let alive = self.died.unwrap_or(now) - self.born.max(began);
        // A wait that began in the last interval counts wholly in this one, and may not fit.
        let running = totals.running.min(alive);
        let waiting = totals.waiting.min(alive - running);
        let length = (now - began).0.max(1) as f64;
        let times = [running, waiting, alive - running - waiting]
            .map(|time| 100.0 * time.0 as f64 / length);
        let rates = [totals.faults, totals.major_faults].map(|count| 1e9 * count as f64 / length);
        ActivityRow {
            name: thread_name(&self.comm, tid),
            remark: match self.died {
                Some(_) => Some(ActivityRemark::Ended),
                None => self.stuck_in.clone().map(ActivityRemark::BlockedIn),
            },
            values: [&times[..], &rates].concat(),
            parts: Box::new(move || {
                shares(
                    totals
                        .samples
                        .iter()
                        .map(|(name, &sum)| (name.to_string(), sum)),
                )
            }),
        }
    }
}
