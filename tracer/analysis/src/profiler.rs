//! Builds a profile from events: decides which events count, with what weight, and under which
//! stack.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{
    call_totals::UnknownCalls,
    evidence::{Need, affects},
    heap::{HeapProfiles, LiveAllocations},
    profile::{Measure, Owner, Profile, is_clock},
};
use rtrace_model::{
    Comm, Event, EventSink, EventType, Frame, Kind, Module, Nanos, Pid, Run, Stack, StackId, Task,
    TaskState, Tid,
};

/// The kernel functions at the top of every wait's stack, which say nothing about its cause.
const SCHEDULER: [&str; 3] = ["__schedule", "schedule", "schedule_timeout"];

/// The frames of a wait's stack, without the scheduler's own.
pub fn without_scheduler(frames: &[Arc<Frame>]) -> &[Arc<Frame>] {
    let is_scheduler = |frame: &&Arc<Frame>| {
        let symbol = frame.symbol.as_deref();
        frame.kernel && symbol.is_some_and(|it| SCHEDULER.contains(&it))
    };
    &frames[frames.iter().take_while(is_scheduler).count()..]
}

/// What a profile measures.
#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum ProfileKind {
    /// The samples: CPU time, unless another event was sampled
    #[value(alias = "samples")]
    Cpu,
    /// Time asleep
    Blocked,
    /// Page faults
    Faults,
    /// The number of syscalls
    Syscalls,
    /// The time spent in syscalls
    SyscallTime,
    /// Bytes that were allocated and not freed
    Heap,
    /// Bytes that were allocated
    Allocs,
}

impl ProfileKind {
    pub fn event_type(self) -> EventType {
        match self {
            Self::Cpu => EventType::Sample,
            Self::Blocked => EventType::Wait,
            Self::Faults => EventType::Fault,
            Self::Heap | Self::Allocs => EventType::Heap,
            Self::Syscalls | Self::SyscallTime => EventType::Syscall,
        }
    }

    pub fn need(self) -> Need {
        match self {
            Self::Cpu => Need::Samples,
            Self::Blocked => Need::Waits,
            Self::Faults => Need::Faults,
            Self::Heap | Self::Allocs => Need::Heap,
            Self::Syscalls | Self::SyscallTime => Need::Calls,
        }
    }

    fn measure(self, run: &Run, source: u16) -> Measure {
        let event = run
            .sampled
            .get(usize::from(source))
            .map_or("samples", |name| name);
        match self {
            Self::Cpu => Measure::Samples {
                event: event.into(),
                is_clock: is_clock(event),
            },
            Self::Blocked => Measure::Blocked,
            Self::Faults => Measure::Faults,
            Self::Heap => Measure::Held,
            Self::Allocs => Measure::Allocated,
            Self::Syscalls => Measure::Calls,
            Self::SyscallTime => Measure::CallTime,
        }
    }
}

pub struct Profiler {
    pub subject: ProfileKind,
    /// The index of the sampled perf event whose samples are counted.
    source: u16,
    profile: Profile,
    began: Nanos,
    by_thread: bool,
    owners: FxHashMap<(Comm, Pid, Tid), Owner>,
    /// A cache for [`Self::derive`], keyed by the original stack's id and then by the added leaf.
    derived: FxHashMap<Option<StackId>, FxHashMap<Vec<u8>, Stack>>,
    leaf: Vec<u8>,
    unknown: UnknownCalls,
    /// The allocations so far, for a heap profile that is not finished yet.
    heap: Option<LiveAllocations<HeapProfiles>>,
}

impl Profiler {
    /// Unless `by_thread`, threads are told apart by their names alone.
    pub fn new(run: &Run, subject: ProfileKind, by_thread: bool) -> Self {
        Self::of_source(run, subject, 0, by_thread)
    }

    pub(super) fn of_source(run: &Run, subject: ProfileKind, source: u16, by_thread: bool) -> Self {
        let mut profile = Profile::new(subject.measure(run, source));
        profile.began = run.wall;
        Self {
            subject,
            source,
            profile,
            began: run.began,
            by_thread,
            owners: FxHashMap::default(),
            derived: FxHashMap::default(),
            leaf: Vec::new(),
            unknown: UnknownCalls::default(),
            heap: (subject.need() == Need::Heap)
                .then(|| LiveAllocations::new(HeapProfiles::default())),
        }
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn into_profile(self) -> Profile {
        self.profile
    }

    /// Returns the event's weight, if it counts. If its stack alone would not identify the event,
    /// this also puts the name of an extra innermost frame in `leaf`.
    fn weigh(&mut self, event: &Event) -> Option<u64> {
        self.leaf.clear();
        let is_bare = event.stack.is_none_or(|stack| stack.frames().is_empty());
        match self.subject {
            ProfileKind::Cpu => {
                let Kind::Sample(sample) = event.kind else {
                    return None;
                };
                (sample.source == self.source).then_some(sample.period)
            }
            ProfileKind::Heap | ProfileKind::Allocs => None,
            ProfileKind::Blocked => {
                let Kind::Wait(wait) = event.kind else {
                    return None;
                };
                self.leaf
                    .extend(wait.state.name().bytes().filter(|_| is_bare));
                (wait.state != TaskState::Preempted).then_some(wait.blocked.0)
            }
            ProfileKind::Faults => {
                let Kind::Fault(fault) = event.kind else {
                    return None;
                };
                if let Some((mapping, _)) = fault.mapping.filter(|_| is_bare) {
                    mapping.write(&mut self.leaf);
                }
                Some(1)
            }
            ProfileKind::Syscalls | ProfileKind::SyscallTime => {
                let Kind::Syscall(syscall) = event.kind else {
                    return None;
                };
                self.leaf.extend(self.unknown.name(&syscall.call).bytes());
                let took = syscall.took.unwrap_or_default().0;
                Some(if self.subject == ProfileKind::Syscalls {
                    1
                } else {
                    took
                })
            }
        }
    }

    fn owner(&mut self, task: &Task) -> Owner {
        let (pid, tid) = if self.by_thread {
            (task.pid, task.tid)
        } else {
            Default::default()
        };
        let owner = self.owners.entry((task.comm, pid, tid)).or_insert_with(|| {
            let comm = String::from_utf8_lossy(task.comm.bytes());
            let comm = if comm.is_empty() {
                "[unknown]".into()
            } else {
                comm.into()
            };
            Owner { comm, pid, tid }
        });
        owner.clone()
    }

    fn derive(&mut self, stack: Option<&Stack>) -> Stack {
        let known = self.derived.entry(stack.map(Stack::id)).or_default();
        if let Some(known) = known.get(&self.leaf) {
            return known.clone();
        }
        let module = format!("[{}]", self.subject.event_type().name());
        let leaf = (!self.leaf.is_empty()).then(|| Frame {
            symbol: Some(String::from_utf8_lossy(&self.leaf).into()),
            module: Some(Arc::new(Module::new(module.into(), Vec::new()))),
            kernel: self.subject != ProfileKind::Faults,
            ..Frame::default()
        });
        let frames = stack.map_or(&[][..], Stack::frames);
        let frames = without_scheduler(frames).iter().cloned();
        let frames = leaf.map(Arc::new).into_iter().chain(frames);
        let derived = Stack::new(frames, stack.and_then(Stack::cut));
        known.insert(self.leaf.clone(), derived.clone());
        derived
    }
}

impl EventSink for Profiler {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        if let Kind::Lost(lost) = event.kind
            && affects(&lost, &[self.subject.need()])
        {
            self.profile.add_loss(lost);
        }
        if let Some((mut allocations, task)) =
            event.task.and_then(|task| Some((self.heap.take()?, task)))
        {
            allocations.observe(event, task, || self.owner(task));
            self.heap = Some(allocations);
        }
        let (Some(task), Some(value)) = (event.task, self.weigh(event)) else {
            return Ok(());
        };
        let derived;
        let stack = match event.stack {
            Some(stack) if self.subject == ProfileKind::Cpu => stack,
            other => {
                derived = self.derive(other);
                &derived
            }
        };
        let owner = self.owner(task);
        self.profile.add(&owner, stack, value);
        Ok(())
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.profile.duration = now - self.began;
        Ok(())
    }

    fn finish(&mut self, now: Nanos, _wall: Nanos) -> Result<()> {
        if let Some(mut allocations) = self.heap.take() {
            allocations.close();
            allocations.totals.fill(&mut self.profile);
        }
        self.pause(now)
    }
}
