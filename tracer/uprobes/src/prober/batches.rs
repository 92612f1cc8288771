//! Gives a few processes their probes in batches: one uprobe-multi link for each file and process.
//!
//! The kernel takes a tenth of a second to remove each inherited breakpoint, and less than that for
//! a whole batch. But no child inherits a batch, and making one locks every process that maps the
//! file, once for each breakpoint. So the first few children wait at their birth for batches of
//! their own. If the targets go on forking, their probes are passed on by inheritance after all.

use std::{
    mem, thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    placed::{Batching, PlacedProbes, SetId, threads_of},
    probe_set::{Breakpoint, Opener},
};
use rtrace_kernel::{clock, perf::Heirs, status};
use rtrace_model::{Nanos, Pid, Tid};

/// Batching needs about four inherited breakpoints itself, so it pays only for a larger set.
const FEW_BREAKPOINTS: usize = 8;
/// How many processes get batches before probes are inherited.
const MOST_PROCESSES: usize = 8;
/// A fork copies its parent's events some time before it is reported. A child that is reported
/// this soon after its parent got a set may not have inherited it.
pub const LONGEST_FORK: Nanos = Nanos(100_000_000);
/// How long a new process may take to reach its first instruction.
const LONGEST_BIRTH: Duration = Duration::from_millis(200);

/// Whether a process runs on after its main thread has ended. Its batches then place no breakpoint.
pub fn has_lost_main_thread(pid: Pid) -> bool {
    let is_alive = |tid: &Tid| status::is_alive(pid, *tid);
    !is_alive(&Tid(pid.0)) && threads_of(pid).iter().any(is_alive)
}

impl PlacedProbes {
    /// Allows batches, if the kernel and the processes that there are now are fit for them.
    pub fn allow_batches(&mut self, births: impl FnOnce() -> Option<Vec<Breakpoint>>) {
        // A child that is not traced would keep the breakpoints that it copied from its parent.
        let is_fit = self.uprobes.can_batch()
            && matches!(self.opener, Opener::Tracefs(_))
            && !self.may_swap
            && self.heirs == Heirs::ThreadsAndProcesses
            && self.processes.len() < MOST_PROCESSES
            && !self.processes.keys().copied().any(has_lost_main_thread);
        if let Some(births) = is_fit.then(births).flatten() {
            self.batching = Batching::Ready(births);
        }
    }

    /// Adds a set of probes, batched if that pays, and gives it to no process yet.
    pub fn add_set(&mut self, breakpoints: Vec<Breakpoint>) -> Result<SetId> {
        let is_batched = self.begins_batch(breakpoints.len())?;
        self.new_set(breakpoints, is_batched)
    }

    /// Whether to batch a new set of this size. The first such set begins the batching.
    fn begins_batch(&mut self, breakpoints: usize) -> Result<bool> {
        let Batching::Ready(births) = &mut self.batching else {
            return Ok(matches!(self.batching, Batching::On(_)));
        };
        if breakpoints <= FEW_BREAKPOINTS {
            return Ok(false);
        }
        let births = mem::take(births);
        self.batching = Batching::Never;
        if self.processes.len() >= MOST_PROCESSES || !self.uprobes.load_for_batches() {
            return Ok(false);
        }
        let id = self.new_set(births, false)?;
        if !self.is_inherited(id) {
            return Ok(false);
        }
        self.uprobes.set_batched_until(Nanos(u64::MAX));
        self.batching = Batching::On(0);
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.place(id, pid)?;
            self.choose_batches(pid, Nanos(0))?;
        }
        Ok(true)
    }

    /// Decides whether a process that was born at `time` gets batches. Call this before it is given
    /// any set.
    pub fn choose_batches(&mut self, pid: Pid, time: Nanos) -> Result<()> {
        match &mut self.batching {
            Batching::On(count) => *count += 1,
            Batching::Until(until) if time < *until => {}
            _ => return Ok(()),
        }
        if let Some(process) = self.processes.get_mut(&pid) {
            process.has_batches = true;
        }
        self.uprobes.add_batched(pid)
    }

    /// Whether a process that was born at `time` has run no code without its batches. Ask only once
    /// it has them. A process does not wait if a program started it without its C library.
    pub fn has_waited_at_birth(&self, pid: Pid, time: Nanos) -> bool {
        let began = Instant::now();
        while !self.uprobes.has_reached_birth(pid, time) {
            if began.elapsed() > LONGEST_BIRTH {
                return false;
            }
            thread::sleep(Duration::from_millis(1));
        }
        self.uprobes.last_failed_wait() < time
    }

    pub fn has_batched_enough(&self) -> bool {
        matches!(self.batching, Batching::On(MOST_PROCESSES..))
    }

    /// Ends the batching, and lets future children inherit the sets that are batched. Returns
    /// whether it was going on.
    pub fn pass_on_batches(&mut self) -> Result<bool> {
        match self.batching {
            Batching::Never | Batching::Until(_) => return Ok(false),
            Batching::Ready(_) => {
                self.batching = Batching::Never;
                return Ok(false);
            }
            // If a step below fails, children go on getting batches.
            Batching::On(_) => self.batching = Batching::Until(Nanos(u64::MAX)),
        }
        let batched = self.sets.iter().filter(|(_, set)| set.is_batched);
        for id in Vec::from_iter(batched.map(|(id, _)| *id)) {
            self.define_batched(id)?;
            let holders = self.processes.iter();
            let holders = holders.filter(|(_, process)| process.since.contains_key(&id));
            for pid in Vec::from_iter(holders.map(|(pid, _)| *pid)) {
                self.bequeath(id, pid)?;
            }
        }
        let until = clock::now() + LONGEST_FORK;
        self.batching = Batching::Until(until);
        self.uprobes.set_batched_until(until);
        Ok(true)
    }
}
