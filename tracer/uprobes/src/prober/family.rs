//! Follows the targets as they fork, map files and exit. It places the probes that they lack, and
//! reports a gap wherever a process may have run a probed file without them.

mod exits;

use std::{collections::BTreeSet, os::unix::fs::MetadataExt, sync::Arc};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    batches::{LONGEST_FORK, has_lost_main_thread},
    placed::{PlacedProbes, Process, SetId, threads_of},
    plans::{PlannedFile, ProbePlans, link_to},
    probe_set::Breakpoint,
};
use rtrace_kernel::{
    clock,
    lease::Lease,
    mappings::{FileIdentity, MappedCode, TaskChange, TaskChangeKind, mappings_of},
    perf::Heirs,
};
use rtrace_model::{Nanos, Notice, Pid, Tid};

/// How far a process is in starting a new program.
enum Startup {
    /// It has mapped nothing yet.
    Executed,
    /// It mapped its program at this time, before the set was in place. The next file that it maps
    /// shows whether it will wait.
    LateProgram(SetId, Nanos),
}

pub struct Family {
    pub placed: PlacedProbes,
    pub plans: ProbePlans,
    /// The set that makes a process wait for its probes, and the dynamic linker that it is for.
    pub waiting: Option<(SetId, FileIdentity)>,
    /// The set of each probed file, by the file's device and inode.
    files: FxHashMap<(u32, u64), (Arc<PlannedFile>, SetId)>,
    starting: FxHashMap<Pid, Startup>,
}

impl Family {
    pub fn new(placed: PlacedProbes, plans: ProbePlans) -> Self {
        Self {
            placed,
            plans,
            waiting: None,
            files: FxHashMap::default(),
            starting: FxHashMap::default(),
        }
    }

    /// Adds a process that was not seen to start, with no probes.
    pub fn add_process(&mut self, pid: Pid) {
        let threads = threads_of(pid).into_iter().map(|tid| (tid, tid)).collect();
        let process = Process {
            threads,
            ..Process::default()
        };
        self.placed.processes.insert(pid, process);
    }

    /// Makes sure that a process has a file's probes. An inherited set goes to every process, so
    /// that it is in place when any of them maps the file later.
    pub fn probe(
        &mut self,
        pid: Pid,
        identity: &FileIdentity,
        file: Arc<PlannedFile>,
    ) -> Result<SetId> {
        let inode = (identity.device, identity.inode);
        let id = match self.files.get(&inode) {
            Some((known, id)) if Arc::ptr_eq(known, &file) => *id,
            earlier => {
                // The kernel remembers the instruction under each probe of the file's old contents.
                if let Some(&(_, id)) = earlier {
                    self.withdraw(id);
                }
                let id = self.placed.add_set(Breakpoint::all_of(&file))?;
                self.files.insert(inode, (file, id));
                let others = self.placed.processes.keys().filter(|it| **it != pid);
                for other in
                    Vec::from_iter(others.filter(|_| self.placed.is_inherited(id)).copied())
                {
                    self.placed.place(id, other)?;
                }
                id
            }
        };
        if self.since(pid, id).is_none() {
            self.placed.place(id, pid)?;
        }
        Ok(id)
    }

    fn since(&self, pid: Pid, id: SetId) -> Option<Nanos> {
        self.placed.processes.get(&pid)?.since.get(&id).copied()
    }

    fn is_late(&self, pid: Pid, id: SetId, time: Nanos) -> bool {
        self.since(pid, id).is_none_or(|since| since > time)
    }

    pub fn apply(
        &mut self,
        TaskChange {
            time,
            pid,
            tid,
            kind,
        }: TaskChange,
    ) {
        let is_known = self.placed.processes.contains_key(&pid);
        let follows_children = self.placed.heirs == Heirs::ThreadsAndProcesses;
        let applied = match kind {
            TaskChangeKind::StartedBy(parent, creator) if parent == pid || follows_children => {
                self.start((pid, tid), (parent, creator), time)
            }
            TaskChangeKind::Mapped(mapped) if is_known => self.map(pid, &mapped, time),
            TaskChangeKind::Ended if is_known => self.end(pid, tid, time),
            TaskChangeKind::Executed if is_known => {
                self.execute(pid);
                Ok(())
            }
            TaskChangeKind::Mapped(_) if follows_children => self.look_at(pid, time),
            _ => Ok(()),
        };
        self.report_failure(applied);
    }

    /// Brings the probes of these processes up to date with what `/proc` shows.
    pub fn look_at_all(&mut self, pids: Vec<Pid>) {
        for pid in pids {
            let looked = self.look_at(pid, clock::now());
            self.report_failure(looked);
        }
    }

    fn look_at(&mut self, pid: Pid, time: Nanos) -> Result<()> {
        if !self.placed.processes.contains_key(&pid) {
            self.add_process(pid);
            self.placed.choose_batches(pid, time)?;
            for id in Vec::from_iter(self.placed.sets.keys().copied()) {
                if self.placed.is_inherited(id) {
                    self.placed.place(id, pid)?;
                }
            }
        }
        if has_lost_main_thread(pid) {
            self.outlive_main_thread(pid, time)?;
        }
        let threads = threads_of(pid);
        if let Some(process) = self.placed.processes.get_mut(&pid) {
            threads
                .iter()
                .for_each(|tid| _ = process.threads.entry(*tid).or_insert(*tid));
        }
        let mut lists = threads.into_iter().map(|tid| mappings_of(pid, tid));
        let mappings = lists.find(|list| !list.is_empty()).unwrap_or_default();
        mappings
            .iter()
            .try_for_each(|mapped| self.map(pid, mapped, time))
    }

    fn start(
        &mut self,
        (pid, tid): (Pid, Tid),
        (parent, creator): (Pid, Tid),
        time: Nanos,
    ) -> Result<()> {
        let is_known = self.placed.processes.contains_key(&pid);
        let Some(from) = self.placed.processes.get_mut(&parent) else {
            return if pid == parent {
                Ok(())
            } else {
                self.look_at(pid, time)
            };
        };
        // The kernel does not swap the events of a task that has some of its own.
        let is_apart = from
            .carrier
            .is_some_and(|(tid, since)| tid == creator && since < time);
        let kin = if is_apart {
            tid
        } else {
            *from.threads.get(&creator).unwrap_or(&creator)
        };
        from.may_have_swapped |= !is_apart;
        if pid == parent {
            from.threads.insert(tid, kin);
        }
        if is_known {
            return Ok(());
        }
        let sets = BTreeSet::from_iter(from.since.clone());
        let child = Process {
            threads: FxHashMap::from_iter([(tid, kin)]),
            mapped: from.mapped.clone(),
            may_have_swapped: !is_apart,
            ..Process::default()
        };
        self.placed.processes.insert(pid, child);
        self.placed.choose_batches(pid, time)?;
        let mut batches = Vec::new();
        for (id, since) in sets {
            if self.placed.is_batch(id, pid) {
                self.placed.place(id, pid)?;
                batches.push(id);
                continue;
            }
            if !self.placed.is_inherited(id) || since > time {
                self.placed.place(id, pid)?;
                continue;
            }
            if self.placed.needs_own(id) {
                self.placed.give(id, pid)?;
            }
            if since != Nanos(0) && time < since + LONGEST_FORK {
                self.placed.bequeath(id, pid)?;
            }
            self.placed.mark(id, pid, since);
        }
        if let Some((_, since)) = self
            .placed
            .processes
            .get_mut(&pid)
            .and_then(|it| it.carrier.as_mut())
        {
            *since = clock::now();
        }
        if !batches.is_empty() && self.placed.has_waited_at_birth(pid, time) {
            batches
                .into_iter()
                .for_each(|id| self.placed.mark(id, pid, time));
        }
        self.report_late_sets(pid, time);
        Ok(())
    }

    fn execute(&mut self, pid: Pid) {
        if let Some(process) = self.placed.processes.get_mut(&pid) {
            process.mapped.clear();
            // The one thread that is left has taken the process's id.
            let (tid, kin) = (Tid(pid.0), process.threads.values().next().copied());
            process.threads = FxHashMap::from_iter([(tid, kin.unwrap_or(tid))]);
            process.carrier = process.carrier.map(|(_, since)| (tid, since));
        }
        if let Some(Startup::LateProgram(id, _)) = self.starting.insert(pid, Startup::Executed) {
            self.report_gap([id]);
        }
    }

    fn map(&mut self, pid: Pid, mapped: &MappedCode, time: Nanos) -> Result<()> {
        let (identity, planned) =
            match self
                .plans
                .plan_mapped(pid, mapped, &mut self.placed.uprobes)?
            {
                Some(known) => known,
                None if is_missing(pid, mapped) => {
                    self.report_gap_in_all();
                    Default::default()
                }
                None => Default::default(),
            };
        // Only the children that the one known C library starts wait for their batches.
        if self.plans.forking_files > 1 {
            self.placed.pass_on_batches()?;
        }
        self.plans.warn_about_refusals();
        self.plans.warn_about_own_heap(&identity);
        let id = planned
            .map(|file| self.probe(pid, &identity, file))
            .transpose()?;
        let linker = self
            .waiting
            .as_ref()
            .filter(|(_, linker)| *linker == identity);
        let linker = linker.map(|(id, _)| *id);
        if let Some(process) = self.placed.processes.get_mut(&pid) {
            process.mapped.extend(id.into_iter().chain(linker));
        }
        let late = id.filter(|id| self.is_late(pid, *id, time));
        match (self.starting.remove(&pid), late) {
            (Some(Startup::Executed), Some(id)) => {
                self.starting.insert(pid, Startup::LateProgram(id, time));
                return Ok(());
            }
            (Some(same @ Startup::LateProgram(program, _)), _) if Some(program) == id => {
                self.starting.insert(pid, same);
                return Ok(());
            }
            (Some(Startup::LateProgram(program, time)), _) if !self.waits(pid, time) => {
                self.report_gap([program]);
            }
            _ => {}
        }
        if !self.waits(pid, time) {
            self.report_gap(late);
        }
        Ok(())
    }

    /// Whether a process that mapped a file at `time` has waited, or will wait, before it runs it.
    /// Ask only once the file's probes are in place.
    fn waits(&self, pid: Pid, time: Nanos) -> bool {
        let process = self.placed.processes.get(&pid);
        let can_wait = self
            .waiting
            .as_ref()
            .zip(process)
            .is_some_and(|((id, _), process)| {
                process.mapped.contains(id) && !self.is_late(pid, *id, time)
            });
        can_wait && self.placed.uprobes.last_failed_wait() < time
    }

    /// Lets children inherit their probes, once enough processes have had batches.
    pub fn limit_batches(&mut self) {
        if self.placed.has_batched_enough() {
            let passed = self.placed.pass_on_batches();
            self.report_failure(passed.map(drop));
        }
    }

    /// Removes the probes of each file that someone is waiting to overwrite.
    pub fn yield_to_writers(&mut self) {
        let sets = self.placed.sets.iter();
        let wanted = sets.filter(|(_, set)| set.leases.iter().any(Lease::has_waiting_writer));
        for id in Vec::from_iter(wanted.map(|(id, _)| *id)) {
            self.withdraw(id);
        }
    }

    fn withdraw(&mut self, id: SetId) {
        if self
            .placed
            .processes
            .values()
            .any(|it| it.mapped.contains(&id))
        {
            self.report_gap([id]);
        }
        self.files.retain(|_, (_, known)| *known != id);
        self.waiting.take_if(|(known, _)| *known == id);
        self.placed.remove_set(id);
    }

    /// Reports a gap for each file that the process had mapped at `time` without its probes.
    fn report_late_sets(&self, pid: Pid, time: Nanos) {
        let mapped = self
            .placed
            .processes
            .get(&pid)
            .into_iter()
            .flat_map(|it| &it.mapped);
        self.report_gap(mapped.copied().filter(|id| self.is_late(pid, *id, time)));
    }

    fn report_gap(&self, sets: impl IntoIterator<Item = SetId>) {
        let sets = sets.into_iter().filter_map(|id| self.placed.sets.get(&id));
        for kind in FxHashSet::from_iter(sets.flat_map(|set| set.kinds())) {
            self.placed.uprobes.report_gap(kind);
        }
    }

    /// Reports a gap when it is not known which files ran.
    pub fn report_gap_in_all(&self) {
        self.placed.uprobes.report_gap_in_all();
    }

    fn report_failure(&self, result: Result<()>) {
        if let Err(error) = result {
            Notice::of_error("not_probed", &error).raise();
            self.report_gap_in_all();
        }
    }
}

/// Whether a mapped file is gone before rtrace could look into it. Shared memory, in which JIT
/// compilers keep their code, does not count.
fn is_missing(pid: Pid, mapped: &MappedCode) -> bool {
    let path = mapped.path.to_string_lossy();
    let is_memory = ["/memfd:", "/dev/", "/SYSV", "/anon_hugepage"]
        .iter()
        .any(|it| path.starts_with(it));
    let is_at_path = mapped
        .path
        .metadata()
        .is_ok_and(|it| it.ino() == mapped.identity.inode);
    mapped.identity.inode != 0 && !is_memory && !is_at_path && !link_to(pid, mapped).is_symlink()
}
