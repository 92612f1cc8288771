//! The probes of one file, and the ways in which the kernel can give them to a process.

use std::{os::fd::OwnedFd, sync::Arc};

use anyhow::{Context, Result};
use rtrace_ebpf::{record::kind, uprobe::role};
use rustc_hash::FxHashSet;

use super::plans::PlannedFile;
use rtrace_capture::ebpf::{Audience, UprobeHandler, Uprobes};
use rtrace_kernel::{
    lease::Lease,
    perf::{DefinedUprobe, Heirs, PerfEvent, Refusal, UprobeEvents, UprobePlace, UprobePmu},
};
use rtrace_model::{Pid, Tid};

/// How uprobes are opened in this run.
pub enum Opener {
    /// They are defined in tracefs. They can then be inherited, and one link serves all processes.
    Tracefs(UprobeEvents),
    /// Each process gets uprobes and links of its own, which are slow to remove.
    Pmu(UprobePmu),
}

pub struct Breakpoint {
    /// The function or static probe that it belongs to.
    name: Arc<str>,
    handler: UprobeHandler,
    place: UprobePlace,
    definition: Option<DefinedUprobe>,
    /// See [`UprobePoint::is_in_session`](rtrace_capture::ebpf::UprobePoint::is_in_session).
    is_in_session: bool,
}

/// What keeps a set's probes in one process, apart from inheritance.
#[derive(Default)]
pub struct OwnEvents {
    pub events: Vec<PerfEvent>,
    pub links: Vec<OwnedFd>,
}

pub struct ProbeSet {
    /// The breakpoints, in the order in which to attach them.
    breakpoints: Vec<Breakpoint>,
    /// Which new tasks inherit the probes.
    pub heirs: Heirs,
    /// The events from which tasks inherit. Closing one takes the probes from all of its heirs.
    pub bequeathed: Vec<PerfEvent>,
    /// The link of each breakpoint that is defined in tracefs.
    links: Vec<OwnedFd>,
    /// The first processes get the set in [batches](super::batches).
    pub is_batched: bool,
    /// The links of those batches. They stay to the end, because removing one takes the breakpoints
    /// from any other process whose main thread has just exited.
    batches: Vec<OwnedFd>,
    /// An inherited probe stays on its file when no process runs it. If the file were overwritten
    /// then, its breakpoints would land in other code. So a writer must wait until they are gone.
    pub leases: Vec<Lease>,
}

/// `None` if the thread has exited.
pub fn unless_gone(opened: Result<PerfEvent, Refusal>) -> Result<Option<PerfEvent>> {
    match opened {
        Err(refusal) if refusal.is_gone() => Ok(None),
        opened => Ok(Some(opened?)),
    }
}

impl Opener {
    pub fn find() -> Result<Self> {
        match UprobeEvents::open() {
            Some(events) => Ok(Self::Tracefs(events)),
            None => Ok(Self::Pmu(UprobePmu::find()?)),
        }
    }
}

impl Breakpoint {
    pub fn new(name: Arc<str>, handler: UprobeHandler, place: UprobePlace) -> Self {
        Self {
            name,
            handler,
            place,
            definition: None,
            is_in_session: false,
        }
    }

    pub fn all_of(file: &PlannedFile) -> Vec<Self> {
        let (mut all, mut seen) = (Vec::new(), FxHashSet::default());
        for (number, name, points) in &file.probes {
            for point in points {
                let handler = UprobeHandler::Hit {
                    number: *number,
                    role: point.role,
                    is_return: point.is_return,
                };
                let place = UprobePlace {
                    file: file.handle.clone(),
                    offset: point.offset,
                    semaphore: point.semaphore,
                };
                if seen.insert((*number, point.role, point.offset)) {
                    all.push(Self {
                        is_in_session: point.is_in_session,
                        ..Self::new(name.clone(), handler, place)
                    });
                }
            }
        }
        all
    }

    /// The kind of record that a hit sends, if any.
    fn kind(&self) -> Option<u16> {
        match self.handler {
            UprobeHandler::Hit {
                role: ..role::STATIC,
                ..
            } => Some(kind::FUNCTION),
            UprobeHandler::Hit {
                role: role::STATIC, ..
            } => Some(kind::PROBE),
            handler if handler.is_for_tls() => Some(kind::PLAINTEXT),
            UprobeHandler::Hit { .. } => Some(kind::HEAP),
            _ => None,
        }
    }

    fn failure(&self) -> String {
        format!("cannot probe {}", self.name)
    }
}

impl ProbeSet {
    /// A set that no process has yet. It is inherited by `heirs` only if its files can be kept from
    /// changing.
    pub fn new(breakpoints: Vec<Breakpoint>, heirs: Heirs, is_batched: bool) -> Self {
        let files = breakpoints.iter().map(|it| it.place.file.clone());
        let mut files = Vec::from_iter(files.filter(|_| heirs != Heirs::None));
        files.dedup_by(|one, other| Arc::ptr_eq(one, other));
        let leases: Option<Vec<_>> = files.into_iter().map(Lease::take).collect();
        let leases = leases.unwrap_or_default();
        Self {
            breakpoints,
            heirs: if leases.is_empty() {
                Heirs::None
            } else {
                heirs
            },
            bequeathed: Vec::new(),
            links: Vec::new(),
            batches: Vec::new(),
            is_batched,
            leases,
        }
    }

    /// Defines the probes in tracefs. Perf events can be opened for them only after this.
    pub fn define(&mut self, events: &mut UprobeEvents) -> Result<()> {
        for breakpoint in &mut self.breakpoints {
            let defined = events.define(&breakpoint.place);
            breakpoint.definition = Some(defined.with_context(|| breakpoint.failure())?);
        }
        Ok(())
    }

    /// Gives the probes to a process, with one link for each file.
    pub fn batch(&mut self, pid: Pid, uprobes: &Uprobes) -> Result<()> {
        let is_same_file =
            |one: &Breakpoint, other: &Breakpoint| Arc::ptr_eq(&one.place.file, &other.place.file);
        for in_file in self.breakpoints.chunk_by(is_same_file) {
            let (mut plain, mut tls, mut session) = (Vec::new(), Vec::new(), Vec::new());
            for it in in_file {
                match (it.is_in_session && uprobes.has_sessions(), it.handler) {
                    (_, handler) if handler.is_for_tls() => tls.push((&it.place, handler)),
                    (false, _) => plain.push((&it.place, it.handler)),
                    (true, UprobeHandler::Hit { role, .. }) if role >= role::ALLOCATED => {}
                    (true, _) => session.push((&it.place, it.handler)),
                }
            }
            // The session is last, so that no allocation is seen before its release can be.
            for (places, is_session) in [(plain, false), (tls, false), (session, true)] {
                let link = uprobes.link_batch(&places, pid, is_session);
                self.batches
                    .extend(link.with_context(|| in_file[0].failure())?);
            }
        }
        Ok(())
    }

    pub fn is_inherited(&self) -> bool {
        self.heirs != Heirs::None
    }

    /// How many perf events each new task gets from this set.
    pub fn inherited_events(&self) -> usize {
        if self.is_inherited() {
            self.perf_breakpoints()
        } else {
            0
        }
    }

    pub fn breakpoint_count(&self) -> usize {
        self.breakpoints.len()
    }

    /// How many breakpoints need a perf event, and so are slow to remove.
    pub fn perf_breakpoints(&self) -> usize {
        let is_slow = |it: &&Breakpoint| !self.is_batched || it.definition.is_some();
        self.breakpoints.iter().filter(is_slow).count()
    }

    /// Takes the links, which are to be removed from the last to the first.
    pub fn take_links(&mut self) -> impl DoubleEndedIterator<Item = OwnedFd> {
        self.links.drain(..).chain(self.batches.drain(..))
    }

    pub fn kinds(&self) -> impl Iterator<Item = u16> {
        self.breakpoints.iter().filter_map(Breakpoint::kind)
    }

    /// Links the breakpoints that are defined in tracefs to their program, unless that is done.
    /// Returns false if the thread has exited.
    fn link(&mut self, tid: Tid, uprobes: &Uprobes) -> Result<bool> {
        for breakpoint in &self.breakpoints[self.links.len()..] {
            let Some(definition) = breakpoint.definition else {
                break;
            };
            // The link keeps this event open to the last. It is not inherited, so that no traced
            // task has to wait, as it starts or ends, while the kernel removes the uprobe.
            let opened = unless_gone(definition.open(tid, Heirs::None));
            let Some(event) = opened.with_context(|| breakpoint.failure())? else {
                return Ok(false);
            };
            let audience = match self.is_batched {
                true => Audience::AllButBatched,
                false => Audience::All,
            };
            let link = uprobes.link(&event, breakpoint.handler, audience);
            self.links.push(link.with_context(|| breakpoint.failure())?);
        }
        Ok(true)
    }

    /// Gives the probes to thread `tid` and to its future heirs. Returns false if it has exited.
    pub fn bequeath(&mut self, tid: Tid, uprobes: &Uprobes) -> Result<bool> {
        if !self.link(tid, uprobes)? {
            return Ok(false);
        }
        for breakpoint in &self.breakpoints {
            let Some(definition) = breakpoint.definition else {
                continue;
            };
            let opened = unless_gone(definition.open(tid, self.heirs));
            let Some(event) = opened.with_context(|| breakpoint.failure())? else {
                return Ok(false);
            };
            self.bequeathed.push(event);
        }
        Ok(true)
    }

    /// Gives the probes to a process for as long as its thread `tid` lives. Returns false if that
    /// thread has exited. What was opened is added to `own` even after a failure.
    pub fn give(
        &mut self,
        (pid, tid): (Pid, Tid),
        opener: &Opener,
        uprobes: &Uprobes,
        own: &mut OwnEvents,
    ) -> Result<bool> {
        let mut is_alive = self.link(tid, uprobes)?;
        for breakpoint in &self.breakpoints {
            let mut open = || {
                if let Some(definition) = breakpoint.definition {
                    let event = unless_gone(definition.open(tid, Heirs::None))?;
                    return Ok(event.map(|it| own.events.push(it)).is_some());
                }
                let Opener::Pmu(pmu) = opener else {
                    return Ok(false);
                };
                let Some(event) = unless_gone(pmu.open(tid, &breakpoint.place))? else {
                    return Ok(false);
                };
                own.links
                    .push(uprobes.link(&event, breakpoint.handler, Audience::Process(pid))?);
                anyhow::Ok(true)
            };
            is_alive = is_alive && open().with_context(|| breakpoint.failure())?;
        }
        Ok(is_alive)
    }
}
