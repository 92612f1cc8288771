//! Syscalls by name. A call counts in the interval in which it returns.

use rustc_hash::FxHashMap;

use super::{
    ActivityColumn, ActivityMeasure, ActivityRemark, ActivityRow, ActivityTable, callers::Callers,
};
use crate::call_totals::{CallTotals, UnknownCalls};
use rtrace_model::{Stack, Syscall, Task};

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
pub struct CallActivity {
    by_name: FxHashMap<String, (CallTotals, Callers)>,
    unknown: UnknownCalls,
}

impl CallActivity {
    pub fn add(&mut self, syscall: &Syscall<'_>, task: &Task, stack: Option<&Stack>) {
        let name = self.unknown.name(&syscall.call);
        let (totals, callers) = match self.by_name.get_mut(name) {
            Some(known) => known,
            None => self.by_name.entry(name.into()).or_default(),
        };
        totals.add(syscall);
        callers.add(task, stack);
    }

    pub fn take(&mut self, seconds: f64) -> ActivityTable {
        self.unknown = UnknownCalls::default();
        let rows = self.by_name.drain().map(|(name, (totals, callers))| {
            let usual_error = totals.errors().max_by_key(|&(errno, count)| (count, errno));
            ActivityRow {
                name,
                remark: usual_error.map(|(errno, _)| ActivityRemark::UsualError(errno)),
                values: vec![
                    totals.calls as f64 / seconds,
                    totals.error_count() as f64 / seconds,
                    totals.time.0 as f64 / totals.timed.max(1) as f64,
                    totals.longest.0 as f64,
                    totals.time.0 as f64,
                ],
                parts: Box::new(move || callers.shares()),
            }
        });
        ActivityTable {
            rows: rows.collect(),
            ..TABLE
        }
    }
}
