//! Files and sockets, with the syscalls made on each and the bytes read and written.

use rustc_hash::FxHashMap;

use super::{ActivityColumn, ActivityMeasure, ActivityRow, ActivityTable, callers::Callers};
use crate::sockets::{DescriptorUse, descriptor_uses};
use rtrace_model::{Nanos, OpenFile, Stack, Syscall, Task};

pub const TABLE: ActivityTable = ActivityTable {
    title: "Files",
    subject: "FILE OR SOCKET",
    columns: &[
        ActivityColumn::new("CALLS/s", ActivityMeasure::Number),
        ActivityColumn::new("READ/s", ActivityMeasure::Bytes),
        ActivityColumn::new("WRITE/s", ActivityMeasure::Bytes),
        ActivityColumn::new("TIME", ActivityMeasure::Nanoseconds),
    ],
    parts_title: "Callers (with stacks under -k)",
    rows: Vec::new(),
};

/// Further files share one row, so that a walk over a whole disk does not fill memory.
const MOST_FILES: usize = 20_000;
const OTHERS: &[u8] = b"(other files)";

/// Appends the name of an open file.
pub type Naming = fn(&mut Vec<u8>, &OpenFile<'_>);

pub struct FileActivity {
    naming: Naming,
    name: Vec<u8>,
    totals: FxHashMap<Vec<u8>, FileTotals>,
}

#[derive(Default)]
struct FileTotals {
    calls: u64,
    read: u64,
    written: u64,
    time: Nanos,
    callers: Callers,
}

impl FileActivity {
    pub fn new(naming: Naming) -> Self {
        Self {
            naming,
            name: Vec::new(),
            totals: FxHashMap::default(),
        }
    }

    /// `polled` is the descriptor that a poll is charged to.
    pub fn add(
        &mut self,
        syscall: &Syscall<'_>,
        polled: Option<OpenFile<'_>>,
        task: &Task,
        stack: Option<&Stack>,
    ) {
        let call = &syscall.call;
        let bytes = call.result.unwrap_or(0).max(0).unsigned_abs();
        let used = call
            .descriptors()
            .map(|it| it.file)
            .zip(descriptor_uses(call).iter().copied());
        let polled = polled.map(|file| (Some(file), DescriptorUse::Other));
        for (file, used) in used.filter(|_| polled.is_none()).chain(polled) {
            let Some(file) = file.filter(|_| used != DescriptorUse::Base) else {
                continue;
            };
            self.name.clear();
            (self.naming)(&mut self.name, &file);
            let is_full = self.totals.len() >= MOST_FILES;
            let totals = match self.totals.get_mut(&self.name) {
                Some(totals) => totals,
                None if is_full => self.totals.entry(OTHERS.into()).or_default(),
                None => self.totals.entry(self.name.clone()).or_default(),
            };
            totals.calls += 1;
            totals.read += bytes * u64::from(used == DescriptorUse::Read);
            totals.written += bytes * u64::from(used == DescriptorUse::Write);
            totals.time += syscall.took.unwrap_or_default();
            totals.callers.add(task, stack);
        }
    }

    pub fn take(&mut self, seconds: f64) -> ActivityTable {
        let rows = self.totals.drain().map(|(name, totals)| {
            let rates = [totals.calls, totals.read, totals.written].map(|sum| sum as f64 / seconds);
            ActivityRow {
                name: String::from_utf8_lossy(&name).into_owned(),
                remark: None,
                values: [&rates[..], &[totals.time.0 as f64]].concat(),
                parts: Box::new(move || totals.callers.shares()),
            }
        });
        ActivityTable {
            rows: rows.collect(),
            ..TABLE
        }
    }
}
