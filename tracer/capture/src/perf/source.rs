//! A run's perf events as an engine, and their rings as a source.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use linux_perf_data::linux_perf_event_reader::EventRecord;
use rtrace_ebpf::record::{cause, kind};
use rustc_hash::FxHashMap;

use super::{
    events::{PerfEvents, warn_of_mappings},
    live::{self, LiveConverter},
    parse::{PerfRecord, RecordLayout, mapping_in},
    plan::{EventOutput, EventPlan, PerfTarget},
    throttle::Throttling,
};
use crate::{
    losses::Losses,
    source::{DrainWaker, Engine, Source},
};
use rtrace_kernel::{
    clock,
    mappings::{Pins, TaskChange, TaskChangeKind, TaskChanges},
    perf::most_samples_a_second,
    pidfd::Pidfd,
};
use rtrace_model::{Nanos, Notice, Pid, Tid};

/// How often to look for CPUs that have come online.
const CPU_PERIOD: Nanos = Nanos(100_000_000);

pub struct PerfEngine {
    shared: Arc<Mutex<SwitchedEvents>>,
    /// The target whose samples or mappings are written, and the record layout of each event.
    recorded: Option<(PerfTarget, Vec<RecordLayout>)>,
    /// A sampling event is per-task, so the kernel can remove it at a set-uid exec.
    samples_follow_tasks: bool,
    /// Missed mappings are a reason for a notice.
    tells_of_mappings: bool,
    processes: Vec<Pidfd>,
}

struct SwitchedEvents {
    events: PerfEvents,
    is_on: bool,
    has_begun: bool,
}

fn lock(shared: &Mutex<SwitchedEvents>) -> MutexGuard<'_, SwitchedEvents> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl PerfEngine {
    /// `None` if `plans` is empty, or if it asks only for mappings and those cannot be opened.
    pub fn open(
        plans: Vec<EventPlan>,
        buffer: Option<u64>,
        pins: Option<Pins>,
    ) -> Result<Option<(Self, Box<dyn Source>)>> {
        if plans.is_empty() {
            return Ok(None);
        }
        let layouts = Vec::from_iter(plans.iter().filter_map(EventPlan::layout));
        let recorded = plans
            .iter()
            .find(|plan| plan.layout().is_some())
            .map(|plan| (plan.target.clone(), layouts));
        let has_samples = plans
            .iter()
            .any(|plan| matches!(plan.output, EventOutput::Samples { .. }));
        let processes = match &recorded {
            Some((PerfTarget::Processes(set), _)) if has_samples => Pidfd::of_set(set)?,
            _ => Vec::new(),
        };
        let mut sampled = plans.iter().filter(|plan| plan.sampling().is_some());
        let (is_needed, samples_follow_tasks) = (
            sampled.clone().any(|plan| !plan.is_optional),
            sampled.any(EventPlan::follows_tasks),
        );
        let tells_of_mappings = plans
            .iter()
            .any(|plan| plan.layout().is_some() && !plan.is_optional);
        let mut throttling = FxHashMap::default();
        for (source, sampling) in plans
            .iter()
            .filter(|plan| !plan.is_optional)
            .filter_map(|plan| Some((plan.source(), plan.sampling()?)))
            .filter(|it| it.1.can_be_throttled())
        {
            throttling.entry(source).or_insert_with(|| {
                Throttling::new(sampling.rate, sampling.event.is_clock(), clock::tick())
            });
        }
        let events = match PerfEvents::open(plans, buffer) {
            Err(error) if !is_needed => {
                if tells_of_mappings {
                    warn_of_mappings(&error);
                }
                return Ok(None);
            }
            events => events?,
        };
        let shared = Arc::new(Mutex::new(SwitchedEvents {
            events,
            is_on: false,
            has_begun: false,
        }));
        let source = PerfSource {
            shared: Arc::clone(&shared),
            waker: None,
            cpus_listed: clock::now(),
            reader: RingReader {
                layouts: recorded
                    .as_ref()
                    .map_or(vec![RecordLayout::live(None, false)], |it| it.1.clone()),
                pins,
                throttling,
                lost: 0,
                changes: None,
            },
            has_samples,
            has_warned: !tells_of_mappings,
        };
        Ok(Some((
            Self {
                shared,
                recorded,
                samples_follow_tasks,
                tells_of_mappings,
                processes,
            },
            Box::new(source),
        )))
    }

    /// The converter that this engine's records must pass through. Call it after `begin`, since it
    /// reads the earlier mappings from `/proc`.
    pub fn converter(&self) -> Option<LiveConverter> {
        let (target, layouts) = self.recorded.as_ref()?;
        Some(LiveConverter::new(
            target,
            layouts.clone(),
            self.samples_follow_tasks,
            self.tells_of_mappings,
        ))
    }
}

impl Engine for PerfEngine {
    fn begin(&mut self) -> Result<()> {
        let mut shared = lock(&self.shared);
        (shared.is_on, shared.has_begun) = (true, true);
        shared.events.enable()
    }

    /// Perf events cannot tell whether a command has left processes behind, so those do not count.
    fn has_targets(&mut self) -> Result<bool> {
        let is_endless = matches!(self.recorded, Some((PerfTarget::Machine, _)));
        Ok(is_endless || self.processes.iter().any(|process| !process.has_ended()))
    }

    fn end(&mut self, _: Duration) -> Result<()> {
        let mut shared = lock(&self.shared);
        shared.is_on = false;
        shared.events.disable()
    }
}

struct PerfSource {
    shared: Arc<Mutex<SwitchedEvents>>,
    waker: Option<DrainWaker>,
    cpus_listed: Nanos,
    reader: RingReader,
    /// If false, the rings hold only mappings, and a lost record costs only symbol names.
    has_samples: bool,
    has_warned: bool,
}

struct RingReader {
    layouts: Vec<RecordLayout>,
    pins: Option<Pins>,
    throttling: FxHashMap<u16, Throttling>,
    /// The sum of the rings' `PERF_RECORD_LOST` counts.
    lost: u64,
    /// The changes that this pass has read. `None` if nobody watches them, or the run has not begun.
    changes: Option<TaskChanges>,
}

impl RingReader {
    fn take(
        &mut self,
        cpu: u32,
        bytes: &[u8],
        sources: &FxHashMap<u64, u16>,
        frames: &mut Vec<u8>,
    ) -> Option<()> {
        let record = PerfRecord::with_header(bytes)?;
        let source = self.layouts[0]
            .id(record)
            .and_then(|id| sources.get(&id).copied())
            .unwrap_or(0);
        let layout = self.layouts.get(usize::from(source))?;
        match layout.parse(record)? {
            EventRecord::Lost(lost) => {
                self.lost += lost.count;
                self.changes.as_mut()?.has_missed = true;
            }
            EventRecord::Throttle(at) => self
                .throttling
                .get_mut(&source)?
                .stop(cpu.into(), Nanos(at.timestamp)),
            EventRecord::Unthrottle(at) => self.throttling.get_mut(&source)?.resume(
                cpu.into(),
                Nanos(at.timestamp),
                most_samples_a_second,
            ),
            parsed => {
                if let Some((pins, (pid, mapped))) = self.pins.as_ref().zip(mapping_in(&parsed)) {
                    pins.pin(pid, &mapped);
                }
                let time = layout.time(record)?;
                if let Some(read) = &mut self.changes {
                    read.changes.extend(change_in(&parsed, time));
                }
                live::push(frames, time, source, bytes, &parsed);
            }
        }
        Some(())
    }
}

fn change_in(record: &EventRecord<'_>, time: Nanos) -> Option<TaskChange> {
    let ids = |pid: i32, tid: i32| (Pid(pid.cast_unsigned()), Tid(tid.cast_unsigned()));
    let ((pid, tid), kind) = match record {
        EventRecord::Fork(it) => {
            let (pid, tid) = ids(it.ppid, it.ptid);
            (ids(it.pid, it.tid), TaskChangeKind::StartedBy(pid, tid))
        }
        EventRecord::Comm(it) if it.is_execve => (ids(it.pid, it.tid), TaskChangeKind::Executed),
        EventRecord::Exit(it) => (ids(it.pid, it.tid), TaskChangeKind::Ended),
        EventRecord::Mmap2(it) => (
            ids(it.pid, it.tid),
            TaskChangeKind::Mapped(mapping_in(record)?.1),
        ),
        _ => return None,
    };
    Some(TaskChange {
        time,
        pid,
        tid,
        kind,
    })
}

impl Source for PerfSource {
    fn watch(&mut self, waker: &DrainWaker) -> io::Result<()> {
        self.waker = Some(waker.clone());
        lock(&self.shared)
            .events
            .rings()
            .try_for_each(|(_, ring, _)| waker.add(&*ring))
    }

    fn read(&mut self, now: Nanos, frames: &mut Vec<u8>) -> Result<bool> {
        let mut shared = lock(&self.shared);
        if let Some(waker) = self.waker.as_ref().filter(|_| shared.is_on)
            && now - self.cpus_listed >= CPU_PERIOD
        {
            self.cpus_listed = now;
            shared.events.follow_cpus(waker);
        }
        let is_watched = self
            .reader
            .pins
            .as_ref()
            .and_then(Pins::task_watcher)
            .is_some();
        // Without a ring buffer no change would be seen, and the watcher must not think that none came.
        if is_watched && shared.has_begun && shared.events.rings().next().is_some() {
            self.reader.changes.get_or_insert_default();
        }
        for (cpu, ring, sources) in shared.events.rings() {
            ring.drain(|bytes| _ = self.reader.take(cpu, bytes, sources, frames));
        }
        let watcher = self.reader.pins.as_ref().and_then(Pins::task_watcher);
        if let Some((watcher, read)) = watcher.zip(self.reader.changes.as_mut()) {
            read.until = now;
            watcher(std::mem::take(read));
        }
        Ok(true)
    }

    fn count_losses(&mut self, losses: &mut Losses) -> Result<()> {
        let shared = lock(&self.shared);
        // A ring reports a loss only before the next record that fits, so at the end read the
        // events' own counts.
        let counted_by_events = if shared.is_on {
            0
        } else {
            shared.events.lost()
        };
        let (lost, sample) = (
            self.reader.lost.max(counted_by_events),
            usize::from(kind::SAMPLE),
        );
        if self.has_samples {
            losses[cause::FULL][sample] += lost;
        } else if lost != 0 && !std::mem::replace(&mut self.has_warned, true) {
            Notice::new(
                "mappings_missed",
                "code was mapped faster than rtrace could track it, so some frames may lack names",
            )
            .raise();
        }
        losses[cause::THROTTLED][sample] += self
            .reader
            .throttling
            .values()
            .map(Throttling::withheld)
            .sum::<u64>();
        Ok(())
    }
}
