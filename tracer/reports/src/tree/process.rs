//! The results of `--tree`: each process's life, and the folded tree.

use std::process::ExitStatus;

use rtrace_model::{CommandLine, Nanos, Pid, Task};

/// One process, from its fork to the exit of its last thread, or the part of that which was traced.
#[derive(Clone, Debug)]
pub struct ProcessLife {
    /// The process's leader thread, with its latest name.
    pub task: Task,
    /// The process that forked this one. It may have exited since.
    pub parent: Option<Pid>,
    /// The process's latest command line.
    pub command: Option<CommandLine>,
    pub execs: u32,
    /// Whether the process was already running when rtrace began to trace it.
    pub is_found: bool,
    pub began: Nanos,
    pub ended: Nanos,
    /// The CPU time of all the process's threads, excluding its children.
    pub cpu: Option<Nanos>,
    pub outcome: ProcessOutcome,
    /// Whether the process is on the critical path. `None` if it was evicted before that was known.
    pub is_critical: Option<bool>,
    /// The process is on the critical path only by a guess from timing.
    pub is_guessed: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ProcessOutcome {
    Ended(ExitStatus),
    Running,
    /// The process's exit was or may have been lost, or the process was not traced.
    Unknown,
}

/// The processes of a run, folded to fit a screen.
#[derive(Debug, Default)]
pub struct ProcessTree {
    pub rows: Vec<TreeRow>,
    pub began: Nanos,
    pub ended: Nanos,
    /// Totals over all processes, including the evicted ones.
    pub totals: ProcessTotals,
    /// Totals over the processes that were evicted to limit memory, and so are in no row.
    pub evicted: ProcessTotals,
    /// Forks, execs or exits were lost.
    pub has_gaps: bool,
    /// Nothing was folded, and command lines are to be printed in full.
    pub is_whole: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessTotals {
    pub count: u64,
    pub failed: u64,
    pub lifetime: Nanos,
    /// The total CPU time of the processes for which it is known.
    pub cpu: Nanos,
    pub without_cpu: u64,
}

/// One process, or several similar processes whose parents share a row.
#[derive(Debug)]
pub struct TreeRow {
    pub depth: usize,
    /// The row's longest-lived process.
    pub longest: ProcessLife,
    pub totals: ProcessTotals,
    /// The start and end of each process, in order of start.
    pub spans: Vec<(Nanos, Nanos)>,
    /// Whether the row's processes run more than one program.
    pub is_mixed: bool,
    /// Whether the row's processes, which all failed, ended with different statuses or signals.
    pub has_mixed_outcomes: bool,
}

impl ProcessLife {
    pub fn lifetime(&self) -> Nanos {
        self.ended - self.began
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.outcome, ProcessOutcome::Ended(status) if !status.success())
    }
}

impl ProcessTotals {
    pub fn add(&mut self, life: &ProcessLife) {
        self.count += 1;
        self.failed += u64::from(life.has_failed());
        self.lifetime += life.lifetime();
        self.cpu += life.cpu.unwrap_or_default();
        self.without_cpu += u64::from(life.cpu.is_none());
    }
}
