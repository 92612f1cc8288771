//! The data of the `-c` summary table.

use std::sync::Arc;

use rtrace_model::{Abi, Errno, Nanos, Protocol, RequestRole};

/// The summary for one thread, or for all threads if its `ReportPart` has no task.
#[derive(Clone, Debug)]
pub struct Summary {
    pub rows: Vec<SummaryRow>,
    pub functions: Vec<SummaryRow>,
    pub vm_exits: Vec<SummaryRow>,
    pub requests: Vec<((RequestRole, Protocol), SummaryRow)>,
    /// How often each tracepoint was hit, the most frequent first.
    pub hits: Vec<(Arc<str>, u64)>,
    /// With `--interval`: the period's start, since the Unix epoch, and its length.
    pub period: Option<(Nanos, Nanos)>,
}

#[derive(Clone, Debug)]
pub struct SummaryRow {
    pub name: String,
    pub abi: Abi,
    pub calls: u64,
    /// How many of the calls were affected by `--inject`.
    pub injected: u64,
    /// The count of each error, the most frequent first.
    pub errors: Vec<(Errno, u64)>,
    /// Failures that have no error number, such as failed requests.
    pub failures: u64,
    /// The total duration. This and the other times leave out calls whose entry was not seen.
    pub total: Nanos,
    /// `shortest`, `median` and `p99` come from a histogram, and are within 1/16 of the true value.
    pub shortest: Nanos,
    pub median: Nanos,
    pub p99: Nanos,
    pub longest: Nanos,
}

impl SummaryRow {
    pub fn untimed(name: &str, abi: Abi, calls: u64) -> Self {
        let none = Nanos(0);
        Self {
            name: name.into(),
            abi,
            calls,
            errors: Vec::new(),
            failures: 0,
            injected: 0,
            total: none,
            shortest: none,
            median: none,
            p99: none,
            longest: none,
        }
    }

    pub fn failed(&self) -> u64 {
        self.errors
            .iter()
            .fold(self.failures, |sum, (_, count)| sum.saturating_add(*count))
    }

    pub fn mean(&self) -> Nanos {
        Nanos(self.total.0 / self.calls.max(1))
    }
}
