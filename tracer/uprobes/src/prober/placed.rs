//! Which processes have which probes, and since when.

use std::{collections::BTreeMap, os::fd::OwnedFd, sync::mpsc::Sender, thread};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::probe_set::{Breakpoint, Opener, OwnEvents, ProbeSet, unless_gone};
use rtrace_capture::ebpf::Uprobes;
use rtrace_kernel::{
    clock, family::LISTINGS, last_close::close_in_dying_child, perf::Heirs, processes, threads,
};
use rtrace_model::{Nanos, Pid, Tid};

/// The most perf events that a new thread inherits. Each adds microseconds to its creation.
/// `--heap` on an optimised CPython needs about 500.
const MOST_INHERITED: usize = 1024;
/// The most perf events, each with a descriptor, to open for one file on the existing threads.
const MOST_BEQUEATHED: usize = 1 << 15;

#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct SetId(u32);

#[derive(Default)]
pub struct Process {
    /// Each thread, with the first of the tasks whose perf events the kernel may swap with its own.
    pub threads: FxHashMap<Tid, Tid>,
    /// Since when the process has had each set. 0 means since before it was traced.
    pub since: FxHashMap<SetId, Nanos>,
    /// The sets of the files that the process has mapped.
    pub mapped: FxHashSet<SetId>,
    /// The thread that has the process's own events, and since when.
    pub carrier: Option<(Tid, Nanos)>,
    /// The kernel may have swapped the inherited events of one of its threads.
    pub may_have_swapped: bool,
    pub own: FxHashMap<SetId, OwnEvents>,
    /// The process gets the batched sets in batches, and not by inheritance.
    pub has_batches: bool,
}

/// How far the run is in giving out [batches](super::batches).
pub enum Batching {
    Never,
    /// No set has been large enough yet. These are the breakpoints at which a child would wait.
    Ready(Vec<Breakpoint>),
    /// This many processes have had batches.
    On(usize),
    /// New sets are not batched. Processes that were born before this time have the earlier sets in
    /// batches, and later ones inherit them.
    Until(Nanos),
}

pub struct PlacedProbes {
    pub processes: FxHashMap<Pid, Process>,
    pub sets: BTreeMap<SetId, ProbeSet>,
    pub uprobes: Uprobes,
    pub opener: Opener,
    pub heirs: Heirs,
    /// The kernel may swap related tasks' inherited events: see [`Heirs::forbid_swapping`]. Each
    /// process then needs events of its own too.
    pub may_swap: bool,
    pub batching: Batching,
    /// Takes links to the threads that remove them.
    removals: Sender<OwnedFd>,
    count: u32,
}

/// The threads of a process, as `/proc` lists them now.
pub fn threads_of(pid: Pid) -> Vec<Tid> {
    processes::threads_of(pid).unwrap_or_else(|_| vec![Tid(pid.0)])
}

impl PlacedProbes {
    pub fn new(uprobes: Uprobes, opener: Opener, heirs: Heirs, removals: Sender<OwnedFd>) -> Self {
        Self {
            processes: FxHashMap::default(),
            sets: BTreeMap::new(),
            uprobes,
            opener,
            heirs,
            may_swap: heirs.forbid_swapping(Tid(0)).is_err(),
            batching: Batching::Never,
            removals,
            count: 0,
        }
    }

    /// Adds a set of probes, and gives it to no process yet.
    pub fn new_set(&mut self, breakpoints: Vec<Breakpoint>, is_batched: bool) -> Result<SetId> {
        let is_inherited =
            matches!(self.opener, Opener::Tracefs(_)) && self.can_inherit(breakpoints.len());
        let heirs = if is_inherited {
            self.heirs
        } else {
            Heirs::None
        };
        let mut set = ProbeSet::new(breakpoints, heirs, is_batched);
        if let Opener::Tracefs(events) = &mut self.opener
            && !is_batched
        {
            set.define(events)?;
        }
        self.count += 1;
        self.sets.insert(SetId(self.count), set);
        Ok(SetId(self.count))
    }

    /// Prepares a set that has been only in batches for perf events.
    pub fn define_batched(&mut self, id: SetId) -> Result<()> {
        let count = self.sets.get(&id).map_or(0, ProbeSet::breakpoint_count);
        let can_inherit = self.can_inherit(count);
        if let (Some(set), Opener::Tracefs(events)) = (self.sets.get_mut(&id), &mut self.opener) {
            if !can_inherit {
                set.heirs = Heirs::None;
            }
            set.define(events)?;
        }
        Ok(())
    }

    /// Whether new tasks can afford to inherit this many more breakpoints.
    fn can_inherit(&self, breakpoints: usize) -> bool {
        let inherited: usize = self.sets.values().map(ProbeSet::inherited_events).sum();
        let threads: usize = self.processes.values().map(|it| it.threads.len()).sum();
        inherited + breakpoints <= MOST_INHERITED && threads * breakpoints <= MOST_BEQUEATHED
    }

    /// Whether the process gets this set as a batch.
    pub fn is_batch(&self, id: SetId, pid: Pid) -> bool {
        self.sets.get(&id).is_some_and(|it| it.is_batched)
            && self.processes.get(&pid).is_some_and(|it| it.has_batches)
    }

    pub fn is_inherited(&self, id: SetId) -> bool {
        self.sets.get(&id).is_some_and(ProbeSet::is_inherited)
    }

    /// Whether a process needs events of its own to have this set.
    pub fn needs_own(&self, id: SetId) -> bool {
        self.may_swap || !self.is_inherited(id)
    }

    /// Gives a set to a process, and to its future heirs if the set is inherited.
    pub fn place(&mut self, id: SetId, pid: Pid) -> Result<()> {
        let is_batch = self.is_batch(id, pid);
        if let Some(set) = self.sets.get_mut(&id).filter(|_| is_batch) {
            set.batch(pid, &self.uprobes)?;
        } else if self.needs_own(id) {
            self.give(id, pid)?;
        }
        self.bequeath(id, pid)?;
        self.mark(id, pid, clock::now());
        Ok(())
    }

    pub fn mark(&mut self, id: SetId, pid: Pid, since: Nanos) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.since.insert(id, since);
        }
    }

    /// Opens an inherited set on every thread of a process.
    pub fn bequeath(&mut self, id: SetId, pid: Pid) -> Result<()> {
        let Some(set) = self
            .sets
            .get_mut(&id)
            .filter(|set| set.inherited_events() != 0)
        else {
            return Ok(());
        };
        let mut open_on = |tid| {
            if !self.may_swap {
                let guard = unless_gone(self.heirs.forbid_swapping(tid))?;
                set.bequeathed.extend(guard);
            }
            set.bequeath(tid, &self.uprobes)
        };
        let (main, mut has_main_ended) = (Tid(pid.0), false);
        let mut seen = FxHashSet::default();
        for _ in 0..LISTINGS {
            let mut new = threads_of(pid);
            new.retain(|tid| seen.insert(*tid));
            if new.is_empty() {
                break;
            }
            for tid in new {
                has_main_ended |= !open_on(tid)? && tid == main;
            }
        }
        // A thread that calls exec takes the main thread's id, so both ids can have seemed gone.
        if seen.len() > 1 && (has_main_ended || self.uprobes.has_exited_alone(main, clock::now())) {
            open_on(main)?;
        }
        Ok(())
    }

    /// Opens events for a set on the process's carrier thread, or else on any thread that is alive.
    pub fn give(&mut self, id: SetId, pid: Pid) -> Result<()> {
        let Some((set, process)) = self.sets.get_mut(&id).zip(self.processes.get_mut(&pid)) else {
            return Ok(());
        };
        let own = process.own.entry(id).or_default();
        let first = process.carrier.map_or(Tid(pid.0), |(tid, _)| tid);
        let others = std::iter::once_with(|| threads_of(pid)).flatten();
        // The main thread's id is tried again last, since a thread that calls exec takes it.
        for tid in std::iter::once(first).chain(others).chain([Tid(pid.0)]) {
            if set.give((pid, tid), &self.opener, &self.uprobes, own)? {
                // If the carrier has exited, its exit is still to be handled, which moves all sets.
                process.carrier.get_or_insert((tid, clock::now()));
                break;
            }
        }
        Ok(())
    }

    pub fn remove_own(&self, own: impl IntoIterator<Item = OwnEvents>) {
        let links = own.into_iter().flat_map(|own| own.links.into_iter().rev());
        links.for_each(|link| _ = self.removals.send(link));
    }

    /// Removes a set from all processes, and returns once the kernel has forgotten its probes.
    pub fn remove_set(&mut self, id: SetId) {
        let mut own = Vec::new();
        for process in self.processes.values_mut() {
            process.since.remove(&id);
            process.mapped.remove(&id);
            own.extend(process.own.remove(&id));
        }
        self.remove_own(own);
        if let Some(mut set) = self.sets.remove(&id) {
            set.bequeathed.clear();
            // A thread of its own, because closing blocks the caller's signals for good.
            let close = || set.take_links().rev().for_each(close_in_dying_child);
            thread::scope(|scope| _ = threads::named("unprobe").spawn_scoped(scope, close));
        }
    }

    /// Begins to remove all probes. The caller must keep the result until the removals are done.
    pub fn remove_all(mut self) -> (Opener, BTreeMap<SetId, ProbeSet>) {
        self.sets
            .values_mut()
            .for_each(|set| set.bequeathed.clear());
        for process in std::mem::take(&mut self.processes).into_values() {
            self.remove_own(process.own.into_values());
        }
        let links = self.sets.values_mut().flat_map(ProbeSet::take_links);
        links.rev().for_each(|link| _ = self.removals.send(link));
        (self.opener, self.sets)
    }
}
