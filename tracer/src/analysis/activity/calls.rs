//! Syscalls by name. A call counts in the interval in which it returns.

use rustc_hash::FxHashMap;

use super::{ActivityColumn, ActivityMeasure, ActivityRow, ActivityTable, callers::Callers};
use crate::model::{Nanos, Stack, Syscall, Task};

pub const TABLE: ActivityTable = ActivityTable {
    title: "Syscalls",
    subject: "SYSCALL",
    columns: &[
        ActivityColumn::new("CALLS/s", ActivityMeasure::Number),
        ActivityColumn::new("ERRORS/s", ActivityMeasure::Number),
        ActivityColumn::new("MEAN", ActivityMeasure::Nanoseconds),
        ActivityColumn::new("LONGEST", ActivityMeasure::Nanoseconds),
        ActivityColumn::new("TIME", ActivityMeasure::Nanoseconds),
    ],
    parts_title: "Callers (with stacks under -k)",
    rows: Vec::new(),
};

#[derive(Default)]
pub struct CallActivity(FxHashMap<String, CallTotals>);

#[derive(Default)]
struct CallTotals {
    calls: u64,
    errors: FxHashMap<u16, u64>,
    /// The calls whose entry was seen, which are all that the times cover.
    timed: u64,
    time: Nanos,
    longest: Nanos,
    callers: Callers,
}

impl CallActivity {
    pub fn add(&mut self, syscall: &Syscall<'_>, task: &Task, stack: Option<&Stack>) {
        let totals = match self.0.get_mut(syscall.call.name) {
            Some(totals) => totals,
            None => self.0.entry(syscall.call.name.into()).or_default(),
        };
        totals.calls += 1;
        totals.callers.add(task, stack);
        if let Some(errno) = syscall.call.errno().filter(|errno| !errno.restarts()) {
            *totals.errors.entry(errno.0).or_default() += 1;
        }
        if let Some(took) = syscall.took {
            totals.timed += 1;
            totals.time += took;
            totals.longest = totals.longest.max(took);
        }
    }

    pub fn take(&mut self, seconds: f64) -> ActivityTable {
        let rows = self.0.drain().map(|(name, totals)| {
            let usual_error = totals
                .errors
                .iter()
                .max_by_key(|&(errno, count)| (count, errno));
            let usual_error = usual_error.and_then(|(&errno, _)| crate::model::Errno(errno).name());
            ActivityRow {
                name,
                remark: usual_error
                    .map(|name| format!("  {name}"))
                    .unwrap_or_default(),
                values: vec![
                    totals.calls as f64 / seconds,
                    totals.errors.values().sum::<u64>() as f64 / seconds,
                    totals.time.0 as f64 / totals.timed.max(1) as f64,
                    totals.longest.0 as f64,
                    totals.time.0 as f64,
                ],
                parts: Box::new(move || totals.callers.shares()),
            }
        });
        ActivityTable {
            rows: rows.collect(),
            ..TABLE
        }
    }
}
