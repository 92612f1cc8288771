//! Keeps a run's perf events open on every CPU, as CPUs come and go.

use std::{collections::BTreeMap, os::fd::OwnedFd};

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    plan::{EventOutput, EventPlan, PerfTarget},
    rings::RingMaker,
};
use crate::source::DrainWaker;
use rtrace_kernel::{
    perf::{EventSpec, PerfEvent, online_cpus, present_cpus},
    perf_ring::PerfRing,
    processes,
};
use rtrace_model::{Notice, Tid, failure::describe};

/// The most times that threads are listed, to catch those that start while events are opened.
const LISTINGS: usize = 4;

pub struct PerfEvents {
    plans: Vec<EventPlan>,
    idle: EventSpec,
    rings: Option<RingMaker>,
    cpus: BTreeMap<u32, CpuEvents>,
    /// Maps a perf event id to the index of its sampled event. Index 0 is left out.
    sources: FxHashMap<u64, u16>,
    /// Records lost by events that have been closed.
    lost_earlier: u64,
}

#[derive(Default)]
struct CpuEvents {
    ring: Option<PerfRing>,
    is_online: bool,
    /// This CPU has the per-task events. Those survive while the CPU is offline; the others do not.
    follows_tasks: bool,
    /// The open events, each with the index of its plan.
    open: Vec<(usize, PerfEvent)>,
    /// The links of programs that have a cookie. Only events for the whole machine have one.
    links: Vec<OwnedFd>,
}

impl PerfEvents {
    /// Opens all events disabled. A command's events enable themselves at its exec.
    pub fn open(plans: Vec<EventPlan>, buffer: Option<u64>) -> Result<Self> {
        let (online, idle) = (online_cpus()?, EventSpec::idle());
        // A target's tasks cannot be listed later, so per-task events are opened on offline CPUs
        // too.
        let follows_tasks = plans.iter().any(EventPlan::follows_tasks);
        let all = present_cpus()
            .filter(|_| follows_tasks)
            .unwrap_or_else(|| online.clone());
        let mut maker = RingMaker::for_plans(&plans, buffer, online.len());
        let rings = maker.as_mut().map(|maker| maker.make_all(&idle, &all));
        let mut rings = rings.transpose()?.into_iter().flatten();
        let state = |&cpu: &u32| {
            let (ring, is_online) = (rings.next(), online.contains(&cpu));
            (
                cpu,
                CpuEvents {
                    ring,
                    is_online,
                    follows_tasks: true,
                    ..CpuEvents::default()
                },
            )
        };
        let cpus = all.iter().map(state).collect();
        let mut events = Self {
            plans,
            idle,
            rings: maker,
            cpus,
            sources: FxHashMap::default(),
            lost_earlier: 0,
        };
        for plan in 0..events.plans.len() {
            let opened = events.open_plan(plan, &online);
            match events.plans[plan].output {
                _ if events.plans[plan].is_optional => {}
                EventOutput::Mappings => opened.unwrap_or_else(|error| warn_of_mappings(&error)),
                EventOutput::Program(..) | EventOutput::Samples { .. } => opened?,
            }
        }
        Ok(events)
    }

    fn open_plan(&mut self, plan: usize, online: &[u32]) -> Result<()> {
        match self.plans[plan].target.clone() {
            PerfTarget::Machine => online
                .iter()
                .try_for_each(|&cpu| self.open_one(plan, cpu, None)),
            PerfTarget::Command(pid) => self.follow(plan, Tid(pid.0)),
            PerfTarget::Processes(set) => {
                let mut seen = FxHashSet::default();
                for _ in 0..LISTINGS {
                    let lists = set.list().into_iter().map(processes::threads_of);
                    let mut new = lists.collect::<Result<Vec<_>, _>>()?.concat();
                    new.retain(|&tid| seen.insert(tid));
                    if new.is_empty() {
                        break;
                    }
                    new.into_iter().try_for_each(|tid| self.follow(plan, tid))?;
                }
                Ok(())
            }
        }
    }

    fn follow(&mut self, plan: usize, tid: Tid) -> Result<()> {
        for cpu in Vec::from_iter(self.cpus.keys().copied()) {
            let opened = self.open_one(plan, cpu, Some(tid));
            let state = self.cpus.entry(cpu).or_default();
            // Some PMUs refuse to open an event on an offline CPU.
            state.follows_tasks &= opened.is_ok();
            if state.is_online {
                opened?;
            }
        }
        Ok(())
    }

    fn open_one(&mut self, index: usize, cpu: u32, task: Option<Tid>) -> Result<()> {
        let (plan, state) = (&self.plans[index], self.cpus.entry(cpu).or_default());
        let stack_bytes = self.rings.as_ref().map_or(0, RingMaker::stack_bytes);
        let event = match plan
            .request(&self.idle, cpu, task, stack_bytes)
            .map(|it| it.open())
        {
            None => return Ok(()),
            Some(Err(refusal)) if refusal.is_gone() => return Ok(()),
            Some(event) => event?,
        };
        if let Some(ring) = state.ring.as_ref().filter(|_| plan.needs_ring()) {
            ring.receive(&event)
                .context("cannot connect an event to its buffer")?;
        }
        if let EventOutput::Program(_, program, cookie) = &plan.output {
            if *cookie == 0 {
                event.attach_program(program)?;
            } else {
                let link = program.link(&event, *cookie);
                (state.links).push(link.context("cannot attach an eBPF program to the event")?);
            }
        }
        if plan.source() != 0 {
            self.sources.insert(event.id()?, plan.source());
        }
        state.open.push((index, event));
        Ok(())
    }

    fn all(&self) -> impl Iterator<Item = (&EventPlan, &PerfEvent)> {
        let open = self.cpus.values().flat_map(|state| &state.open);
        open.map(|(plan, event)| (&self.plans[*plan], event))
    }

    pub fn enable(&self) -> Result<()> {
        let mut waiting = self
            .all()
            .filter(|(plan, _)| !matches!(plan.target, PerfTarget::Command(_)));
        waiting.try_for_each(|(_, event)| event.enable())
    }

    pub fn disable(&self) -> Result<()> {
        self.all().try_for_each(|(_, event)| event.disable())
    }

    /// How many samples and mappings were lost because their ring buffer was full.
    pub fn lost(&self) -> u64 {
        let writers = self.all().filter(|(plan, _)| plan.layout().is_some());
        self.lost_earlier + writers.map(|(_, event)| event.lost()).sum::<u64>()
    }

    /// Each ring buffer, with its CPU and the map from event id to the index of the sampled event.
    pub fn rings(&mut self) -> impl Iterator<Item = (u32, &mut PerfRing, &FxHashMap<u64, u16>)> {
        let sources = &self.sources;
        self.cpus
            .iter_mut()
            .filter_map(move |(cpu, state)| Some((*cpu, state.ring.as_mut()?, sources)))
    }

    /// Handles CPU hotplug: opens events on the CPUs that have come online, and raises a notice.
    pub fn follow_cpus(&mut self, waker: &DrainWaker) {
        let Ok(online) = online_cpus() else { return };
        for (cpu, state) in &mut self.cpus {
            if state.is_online && !online.contains(cpu) {
                state.is_online = false;
                state.links.clear();
                for (plan, event) in state
                    .open
                    .extract_if(.., |(plan, _)| !self.plans[*plan].follows_tasks())
                {
                    self.lost_earlier += self.plans[plan].layout().map_or(0, |_| event.lost());
                }
            }
        }
        for cpu in online {
            if !std::mem::replace(&mut self.cpus.entry(cpu).or_default().is_online, true)
                && let Err(error) = self.add_cpu(cpu, waker)
            {
                let error = error.context(format!("CPU {cpu} has come online, and is not watched"));
                Notice::of_error("cpus_changed", &error).raise();
            }
        }
    }

    fn add_cpu(&mut self, cpu: u32, waker: &DrainWaker) -> Result<()> {
        let state = self.cpus.entry(cpu).or_default();
        if let (None, Some(maker)) = (&state.ring, &self.rings) {
            waker.add(&*state.ring.insert(maker.make_one(&self.idle, cpu)?))?;
        }
        let (before, follows_tasks) = (state.open.len(), state.follows_tasks);
        for plan in 0..self.plans.len() {
            if !self.plans[plan].follows_tasks() {
                self.open_one(plan, cpu, None)?;
            }
        }
        let new = &self.cpus[&cpu].open[before..];
        new.iter().try_for_each(|(_, event)| event.enable())?;
        let is_missed = !follows_tasks && self.plans.iter().any(EventPlan::follows_tasks);
        anyhow::ensure!(!is_missed, "it was unavailable when the run began");
        if !new.is_empty() {
            Notice::new(
                "cpus_changed",
                format!("CPU {cpu} has come online, and is watched from now on"),
            )
            .raise();
        }
        Ok(())
    }
}

/// Warns that mappings are not reported. Stacks can still be unwound while their process is in
/// `/proc`.
pub fn warn_of_mappings(error: &anyhow::Error) {
    Notice::new(
        "mappings_missed",
        format!(
            "stacks will be missing for short-lived processes: {}",
            describe(error)
        ),
    )
    .raise();
}
