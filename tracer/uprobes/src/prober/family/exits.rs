//! Keeps a process's probes in place when one of its threads exits, and takes some with it.

use std::{
    collections::BTreeSet,
    mem, thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{Family, Startup, threads_of};
use rtrace_kernel::{
    clock,
    processes::has_thread,
    status::{self, TaskStatus},
};
use rtrace_model::{Nanos, Pid, Tid};

/// How long to wait for an exiting thread to reach the tracepoint that notes a lone exit.
const LONGEST_NOTING: Duration = Duration::from_secs(1);

impl Family {
    pub(super) fn end(&mut self, pid: Pid, tid: Tid, time: Nanos) -> Result<()> {
        match self.starting.remove(&pid) {
            // At a set-uid exec the kernel removes all perf events, and reports that as an exit.
            Some(Startup::Executed) => self.report_gap_in_all(),
            Some(Startup::LateProgram(id, _)) => self.report_gap([id]),
            None => {}
        }
        let Some(process) = self.placed.processes.get_mut(&pid) else {
            return Ok(());
        };
        let kin = process.threads.remove(&tid);
        let was_carrier = process.carrier.is_some_and(|(carrier, _)| carrier == tid);
        let is_main = tid.0 == pid.0;
        if process.threads.is_empty() {
            let own = mem::take(&mut process.own);
            if process.has_batches {
                self.placed.uprobes.remove_batched(pid);
            }
            self.placed.processes.remove(&pid);
            self.placed.remove_own(own.into_values());
        } else if (was_carrier || is_main) && self.has_exited_alone(pid, tid, time) {
            if was_carrier {
                self.change_carrier(pid, time)?;
            }
            if is_main {
                self.outlive_main_thread(pid, time)?;
            }
        }
        if let Some(kin) = kin.filter(|_| self.placed.may_swap) {
            self.doubt_inherited_sets(kin, time);
        }
        Ok(())
    }

    /// Whether the process went on when this thread exited at `time`. Some kernels write perf's
    /// record of an exit before they reach the tracepoint, so the note may be still to come.
    fn has_exited_alone(&self, pid: Pid, tid: Tid, time: Nanos) -> bool {
        let began = Instant::now();
        let is_alive = |tid| status::is_alive(pid, tid);
        loop {
            let is_exiting = !TaskStatus::of_thread(pid, tid).has_ended() && has_thread(pid, tid);
            let may_come = is_exiting && threads_of(pid).into_iter().any(is_alive);
            let is_noted = self.placed.uprobes.has_exited_alone(tid, time);
            if is_noted || !may_come || began.elapsed() > LONGEST_NOTING {
                return is_noted || may_come;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Opens a process's own events again on another thread, since their thread has exited.
    fn change_carrier(&mut self, pid: Pid, time: Nanos) -> Result<()> {
        let Some(process) = self.placed.processes.get_mut(&pid) else {
            return Ok(());
        };
        let (own, may_have_swapped) = (mem::take(&mut process.own), process.may_have_swapped);
        process.carrier = None;
        for id in BTreeSet::from_iter(own.keys().copied()) {
            self.placed.give(id, pid)?;
            if may_have_swapped || !self.placed.is_inherited(id) {
                self.placed.mark(id, pid, clock::now());
            }
        }
        self.placed.remove_own(own.into_values());
        self.report_late_sets(pid, time);
        Ok(())
    }

    /// A batch keeps its breakpoints after the main thread has exited, but places no more. So the
    /// process needs perf events too, for the files that it maps from `time` on.
    pub(super) fn outlive_main_thread(&mut self, pid: Pid, time: Nanos) -> Result<()> {
        let was_batching = self.placed.pass_on_batches()?;
        let process = self.placed.processes.get(&pid);
        let sets = process.into_iter().flat_map(|it| it.since.keys().copied());
        let batches = sets.filter(|id| self.placed.is_batch(*id, pid));
        let (inherited, own): (Vec<_>, Vec<_>) =
            batches.partition(|id| self.placed.is_inherited(*id));
        for id in &own {
            self.placed.give(*id, pid)?;
            self.placed.mark(*id, pid, clock::now());
        }
        if !own.is_empty() {
            self.report_late_sets(pid, time);
        }
        for id in inherited.into_iter().filter(|_| was_batching) {
            self.placed.mark(id, pid, clock::now());
        }
        Ok(())
    }

    /// A task has exited, and may have taken with it the inherited events of any of its `kin`. That
    /// matters to a process that had no events of its own yet.
    fn doubt_inherited_sets(&mut self, kin: Tid, time: Nanos) {
        let mut doubted = Vec::new();
        for (pid, process) in &mut self.placed.processes {
            let safe_since = process.carrier.map_or(Nanos(u64::MAX), |(_, since)| since);
            if safe_since > time && process.threads.values().any(|it| *it == kin) {
                process
                    .since
                    .values_mut()
                    .for_each(|since| *since = safe_since.max(*since));
                doubted.push(*pid);
            }
        }
        doubted
            .into_iter()
            .for_each(|pid| self.report_late_sets(pid, time));
    }
}
