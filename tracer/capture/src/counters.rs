//! Counts perf events on a command, on threads or on CPUs.
//!
//! An event that cannot be counted on every target is not counted at all, and the reason is
//! reported: a partial count must not look like a total.

use std::{collections::BTreeSet, mem};

use anyhow::Result;

use super::{estimate::estimate, targets::Targets};
use rtrace_kernel::{
    inspect::identify,
    launch::Usage,
    perf::{EventSpec, PerfEvent, PerfEventBuilder, Reading, Refusal, RunTime, bindings as sys},
    processes,
};
use rtrace_model::{Count, CountUnit, Measured, Nanos, Notice, Pid, Task, Tid, Uncounted};

/// Where an event is opened. Future children of a thread or a command inherit the event.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum CounterScope {
    /// A command that is held before its exec, and is counted from the exec on.
    Command(Pid),
    Thread(Tid),
    /// A thread, only while it runs on this CPU.
    ThreadOn(Tid, u32),
    Cpu(u32),
}

impl CounterScope {
    pub fn task(self) -> Option<Tid> {
        match self {
            Self::Command(pid) => Some(Tid(pid.0)),
            Self::Thread(tid) | Self::ThreadOn(tid, _) => Some(tid),
            Self::Cpu(_) => None,
        }
    }
}

pub struct Counters {
    pub places: Vec<CounterScope>,
    all: Vec<Counter>,
    /// The threads to report separately. Empty for one total.
    threads: Vec<Task>,
}

struct Counter {
    spec: EventSpec,
    slots: Result<Vec<CounterSlot>, Uncounted>,
}

/// One event in one [`CounterScope`].
struct CounterSlot {
    place: CounterScope,
    /// One perf event for each kind of core on a hybrid CPU.
    events: Vec<PerfEvent>,
    last: Reading,
}

impl Counters {
    pub fn open(groups: &[Vec<EventSpec>], places: &[CounterScope]) -> Self {
        let mut counters: Vec<Counter> = Vec::new();
        for group in groups {
            let first = counters.len();
            for spec in group {
                let leader = counters[first..]
                    .iter()
                    .find_map(|it| it.slots.as_deref().ok());
                counters.push(Counter::open(spec, places, leader.unwrap_or_default()));
            }
        }
        Self {
            places: places.to_vec(),
            all: counters,
            threads: Vec::new(),
        }
    }

    /// Opens the events on all the threads of these processes.
    ///
    /// A thread that starts meanwhile may or may not have inherited the events, and adding it could
    /// count it twice. So all events are opened again until no new thread has appeared.
    pub fn on_processes(
        groups: &[Vec<EventSpec>],
        targets: &Targets,
        by_thread: bool,
    ) -> Result<Self> {
        const TRIES: usize = 5;
        let set = targets.processes()?;
        let threads = || -> Result<BTreeSet<Tid>> {
            let lists = set.list().into_iter().map(processes::threads_of);
            Ok(lists
                .collect::<Result<Vec<_>, _>>()?
                .into_iter()
                .flatten()
                .filter(|tid| targets.threads.is_empty() || targets.threads.contains(tid))
                .collect())
        };
        let places = |tid: &Tid| match &targets.cpus[..] {
            [] => vec![CounterScope::Thread(*tid)],
            cpus => cpus
                .iter()
                .map(|cpu| CounterScope::ThreadOn(*tid, *cpu))
                .collect(),
        };
        let open = |tids: &BTreeSet<Tid>| Self {
            threads: tids
                .iter()
                .filter(|_| by_thread)
                .filter_map(|tid| Some(Task::from(&identify(*tid)?)))
                .collect(),
            ..Self::open(groups, &Vec::from_iter(tids.iter().flat_map(places)))
        };
        for _ in 0..TRIES {
            let before = threads()?;
            let counters = open(&before);
            if threads()?.is_subset(&before) {
                return Ok(counters);
            }
        }
        Notice::new(
            "counts_too_low",
            "threads keep starting, so those that start during the set-up may go uncounted",
        )
        .raise();
        Ok(open(&threads()?))
    }

    /// Starts the counters that do not start by themselves at an exec.
    pub fn start(&self) -> Result<()> {
        let slots = self
            .all
            .iter()
            .flat_map(|counter| counter.slots.iter().flatten());
        slots
            .filter(|slot| !matches!(slot.place, CounterScope::Command(_)))
            .flat_map(|slot| &slot.events)
            .try_for_each(PerfEvent::enable)
    }

    /// Whether the tasks used clearly more CPU time than the counters were enabled for. Some gap is
    /// normal: a task is not counted before its exec or late in its exit, and the exit takes longer
    /// for each page that the task faulted in.
    pub fn has_missed(&self, usage: &Usage) -> bool {
        let Some(enabled) = self.enabled_time() else {
            return false;
        };
        // On a slow machine the gap is longer, so rtrace's own CPU time is part of the slack.
        let slack = 20_000_000
            + rtrace_kernel::clock::own_cpu_time().0
            + enabled / 4
            + usage.minor_faults * 2_000;
        (usage.user + usage.system).0 > enabled + slack
    }

    /// Whether the counters saw clearly more CPU time than `usage` has. Some gap is normal, since
    /// they also see the time that a hypervisor or an interrupt takes.
    pub fn has_seen_more_than(&self, usage: &Usage) -> bool {
        let used = (usage.user + usage.system).0;
        self.enabled_time()
            .is_some_and(|enabled| enabled > used + used / 2 + 20_000_000)
    }

    /// The nanoseconds for which the counted tasks ran. `None` if no counter works.
    pub fn enabled_time(&self) -> Option<u64> {
        let slots = self.all.iter().find_map(|it| it.slots.as_ref().ok())?;
        let events = slots.iter().filter_map(|slot| slot.events.first());
        Some(events.filter_map(|it| Some(it.read().ok()?.enabled)).sum())
    }

    /// Marks every event as not counted, for the reason `why`.
    pub fn invalidate(&mut self, why: &Uncounted) {
        for counter in self.all.iter_mut().filter(|counter| counter.slots.is_ok()) {
            counter.slots = Err(why.clone());
        }
    }

    /// If no event at all is being counted, the first event and the reason.
    pub fn all_refused(&self) -> Option<(&str, &Uncounted)> {
        let first = self.all.first()?;
        let none_works = self
            .all
            .iter()
            .all(|counter| counter.slots.is_err() && counter.spec.run_time().is_none());
        Some((
            &first.spec.name,
            first.slots.as_ref().err().filter(|_| none_works)?,
        ))
    }

    /// The counts since the last call. `usage` must cover the same time, and supplies the values of
    /// counters that could not be opened.
    pub fn take(&mut self, usage: Option<&Usage>, elapsed: Nanos) -> Result<Vec<Count>> {
        let mut counts = Vec::new();
        for counter in &mut self.all {
            if self.threads.is_empty() || counter.spec.run_time().is_some() {
                counts.push(counter.take(None, usage, elapsed)?);
                continue;
            }
            for thread in &self.threads {
                counts.push(counter.take(Some(thread), usage, elapsed)?);
            }
        }
        Ok(counts)
    }
}

/// The name under which an event can be counted here, or why it cannot.
pub fn try_out(spec: &EventSpec) -> Result<String, Uncounted> {
    let place = match spec.cpus.as_deref() {
        Some(&[cpu, ..]) => CounterScope::Cpu(cpu),
        _ => CounterScope::Thread(Tid(std::process::id())),
    };
    let counter = Counter::open(spec, &[place], &[]);
    counter.slots.map(|_| counter.spec.name)
}

impl Counter {
    fn open(spec: &EventSpec, places: &[CounterScope], leader: &[CounterSlot]) -> Self {
        let mut spec = spec.clone();
        if spec.run_time().is_some() {
            let slots = Err(Uncounted::new(
                "it is known only once a command has ended",
                "-e task-clock",
            ));
            return Self { spec, slots };
        }
        let user_mode_only = spec.modes.is_some_and(|modes| !modes.kernel);
        if user_mode_only && spec.kind == sys::PERF_TYPE_SOFTWARE && spec.occurs_only_in_kernel() {
            let slots = Err(Uncounted::new(
                "it occurs only in the kernel",
                "the event without :u",
            ));
            return Self { spec, slots };
        }
        let mut slots = open_slots(&spec, places, leader);
        let forbidden = slots.as_ref().is_err_and(Refusal::is_forbidden);
        if forbidden && spec.modes.is_none() && !spec.occurs_only_in_kernel() {
            let narrower = spec.user_only();
            let second_try = open_slots(&narrower, places, leader);
            // A clock counts time in all modes, whatever it is asked for, so it keeps its name.
            if second_try.is_ok() && !spec.is_clock() {
                spec = narrower;
            }
            // If a PMU rejects user-only counting, report the first error, which is the permission.
            if second_try.is_ok() || spec.is_hardware() || spec.kind == sys::PERF_TYPE_SOFTWARE {
                slots = second_try;
            }
        }
        let slots = match slots {
            Ok(slots) if slots.is_empty() => Err(Uncounted::new(
                "it ended before it could be counted",
                "a running process",
            )),
            slots => slots.map_err(|refusal| Uncounted {
                unsupported: refusal.is_unsupported(),
                reason: refusal.reason,
                remedy: refusal.remedy,
            }),
        };
        Self { spec, slots }
    }

    fn take(
        &mut self,
        thread: Option<&Task>,
        usage: Option<&Usage>,
        elapsed: Nanos,
    ) -> Result<Count> {
        let spec = &self.spec;
        let is_its = |slot: &&mut CounterSlot| {
            thread.is_none_or(|task| matches!(slot.place, CounterScope::Thread(tid) | CounterScope::ThreadOn(tid, _) if tid == task.tid))
        };
        let time = spec.run_time().and_then(|time| match time {
            RunTime::Elapsed => Some(elapsed),
            RunTime::User => Some(usage?.user),
            RunTime::System => Some(usage?.system),
        });
        let outcome = match &mut self.slots {
            _ if time.is_some() => Ok(Measured {
                value: time.unwrap_or_default().0,
                enabled: elapsed,
                running: elapsed,
                from_usage: false,
            }),
            Ok(slots) => estimate(
                &slots
                    .iter_mut()
                    .filter(is_its)
                    .map(CounterSlot::take)
                    .collect::<Result<Vec<_>>>()?,
            ),
            Err(why) => {
                (usage.and_then(|usage| from_usage(spec, usage))).ok_or_else(|| why.clone())
            }
        };
        let unit = match &spec.unit {
            _ if spec.is_clock() => CountUnit::Nanoseconds,
            None if spec.scale == 1.0 => CountUnit::Events,
            name => CountUnit::Named {
                name: name.clone().unwrap_or_default(),
                scale: spec.scale,
            },
        };
        Ok(Count {
            event: spec.name.clone(),
            thread: thread.cloned(),
            unit,
            outcome,
        })
    }
}

fn open_slots(
    spec: &EventSpec,
    places: &[CounterScope],
    leader: &[CounterSlot],
) -> Result<Vec<CounterSlot>, Refusal> {
    let mut slots = Vec::new();
    for &place in places {
        let kinds = match place {
            CounterScope::Cpu(cpu) | CounterScope::ThreadOn(_, cpu)
                if spec.cpus.as_ref().is_some_and(|cpus| !cpus.contains(&cpu)) =>
            {
                continue;
            }
            CounterScope::Cpu(_) | CounterScope::ThreadOn(..) => vec![spec.clone()],
            _ => spec.on_each_kind_of_core(),
        };
        let leaders = leader.iter().find(|slot| slot.place == place);
        let open = |(index, spec): (usize, &EventSpec)| {
            let request = match place {
                CounterScope::Command(pid) => PerfEventBuilder::new(spec)
                    .task(Tid(pid.0))
                    .inherit()
                    .enable_on_exec(),
                CounterScope::Thread(tid) => PerfEventBuilder::new(spec).task(tid).inherit(),
                CounterScope::ThreadOn(tid, cpu) => {
                    PerfEventBuilder::new(spec).task(tid).cpu(cpu).inherit()
                }
                CounterScope::Cpu(cpu) => PerfEventBuilder::new(spec).cpu(cpu),
            };
            match leaders.filter(|slot| slot.events.len() == kinds.len()) {
                Some(slot) => request.group(&slot.events[index]).open(),
                None => request.open(),
            }
        };
        match kinds.iter().enumerate().map(open).collect() {
            Ok(events) => slots.push(CounterSlot {
                place,
                events,
                last: Reading::default(),
            }),
            Err(refusal) if refusal.is_gone() => {}
            Err(refusal) => return Err(refusal),
        }
    }
    Ok(slots)
}

impl CounterSlot {
    fn take(&mut self) -> Result<Reading> {
        let mut now = Reading::default();
        for event in &self.events {
            // The events for the kinds of core share one enabled time, and only one runs at a time.
            let reading = event.read()?;
            now.count += reading.count;
            now.running += reading.running;
            now.enabled = now.enabled.max(reading.enabled);
        }
        if let CounterScope::ThreadOn(..) = self.place {
            // The thread's time on other CPUs must not be mistaken for multiplexing.
            now.enabled = now.running;
        }
        let before = mem::replace(&mut self.last, now);
        Ok(Reading {
            count: now.count.saturating_sub(before.count),
            enabled: now.enabled.saturating_sub(before.enabled),
            running: now.running.saturating_sub(before.running),
        })
    }
}

fn from_usage(spec: &EventSpec, usage: &Usage) -> Option<Measured> {
    if spec.kind != sys::PERF_TYPE_SOFTWARE || spec.modes.is_some() {
        return None;
    }
    let cpu = usage.user + usage.system;
    let value = match u32::try_from(spec.config[0]).ok()? {
        sys::PERF_COUNT_SW_TASK_CLOCK | sys::PERF_COUNT_SW_CPU_CLOCK => cpu.0,
        sys::PERF_COUNT_SW_CONTEXT_SWITCHES => usage.context_switches,
        sys::PERF_COUNT_SW_PAGE_FAULTS => usage.minor_faults + usage.major_faults,
        sys::PERF_COUNT_SW_PAGE_FAULTS_MIN => usage.minor_faults,
        sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ => usage.major_faults,
        _ => return None,
    };
    Some(Measured {
        value,
        enabled: cpu,
        running: cpu,
        from_usage: true,
    })
}
