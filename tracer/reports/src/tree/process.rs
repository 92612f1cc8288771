//! The results of `--tree`: each process's life, and the folded tree.

use std::process::ExitStatus;

use rtrace_model::{CommandLine, Nanos, Pid, Task};

/// One process, from its fork to the exit of its last thread, as far as the trace has those.
#[derive(Clone, Debug)]
pub struct ProcessLife {
    /// Its leader, with the name that it had last.
    pub task: Task,
    /// The one that forked it, which may have ended since.
    pub parent: Option<Pid>,
    /// The last that it ran.
    pub command: Option<CommandLine>,
    pub execs: u32,
    /// It was running before it was followed.
    pub is_found: bool,
    pub began: Nanos,
    pub ended: Nanos,
    /// Of all its threads, and none of its children.
    pub cpu: Option<Nanos>,
    pub outcome: ProcessOutcome,
    /// `None` if it had to be forgotten before the critical path was known.
    pub is_critical: Option<bool>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ProcessOutcome {
    Ended(ExitStatus),
    Running,
    /// Its exit was lost or may have been, or it was not followed.
    Unknown,
}

/// The processes of a run, folded to fit a screen.
#[derive(Debug, Default)]
pub struct ProcessTree {
    pub rows: Vec<TreeRow>,
    pub began: Nanos,
    pub ended: Nanos,
    /// Of all processes.
    pub totals: ProcessTotals,
    /// Those that are in no row, since there was no room to keep them.
    pub forgotten: ProcessTotals,
    /// Forks, execs or exits were lost.
    pub has_gaps: bool,
    /// Nothing was folded, and nothing is to be shortened.
    pub is_whole: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessTotals {
    pub count: u64,
    pub failed: u64,
    pub lifetime: Nanos,
    /// Of those for which it is known.
    pub cpu: Nanos,
    pub without_cpu: u64,
}

/// One process, or many that are alike and have their parents in one row.
#[derive(Debug)]
pub struct TreeRow {
    pub depth: usize,
    /// The one that lived longest.
    pub longest: ProcessLife,
    pub totals: ProcessTotals,
    /// When each was alive, in order of start.
    pub spans: Vec<(Nanos, Nanos)>,
    /// They run more than one program.
    pub is_mixed: bool,
    /// They did not all end as the longest did, though all failed.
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
