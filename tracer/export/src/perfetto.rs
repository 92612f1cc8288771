//! A Perfetto trace: a track for each thread, and a flow arrow for each wake-up.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{
    lives::Lives,
    perfetto_messages::{
        DebugAnnotation, Interned, InternedString, Packet, ProcessDescriptor, ThreadDescriptor,
        TrackDescriptor, TrackEvent,
    },
};
use rtrace_analysis::identity::Functions;
use rtrace_format::{event::marks, mark::Mark};
use rtrace_model::{
    Event, EventSink, Kind, Nanos, Pid, Stack, StackId, Task, Tid, failure::printable,
};

const BEGIN: u32 = 1;
const END: u32 = 2;
const INSTANT: u32 = 3;
/// A packet's sequence flags: the packet resets the interned strings, or it depends on them.
const STATE_CLEARED: u32 = 1;
const NEEDS_STATE: u32 = 2;
/// The UUID of the track for events that belong to no thread. Asynchronous tracks count up from it.
/// Process and thread tracks set the `PROCESS` or `THREAD` bit.
const OWN_TRACK: u64 = 1;
const PROCESS: u64 = 1 << 62;
const THREAD: u64 = 1 << 63;
/// Set in the UUID of an empty track that precedes the track of a task with a reused id. Perfetto
/// starts a new task when an id gets a second track, but then forgets that track. Without the empty
/// one, it would merge every other pair of tasks.
const SEPARATOR: u64 = 1 << 61;
/// The most samples that wait to be written.
const SAMPLES_LIMIT: usize = 1 << 18;

/// Writes a Perfetto trace. Packets are written as events arrive, since viewers sort them by time.
pub struct Perfetto<W> {
    out: W,
    lives: Lives,
    /// When the last syscall of each thread in `lives` ended.
    last_calls: Vec<Nanos>,
    /// How many of the processes in `lives` have a track.
    described_processes: usize,
    /// The tasks in `lives` whose names are not written yet, by id. Each process has the indexes of
    /// its threads.
    unnamed_threads: BTreeMap<Tid, usize>,
    unnamed_processes: BTreeMap<Pid, (usize, Vec<usize>)>,
    /// Samples that are not written yet, each with its track. A sample is named for its function,
    /// whose label depends on the other functions of that name.
    samples: Vec<(u64, Mark, Stack)>,
    stacks: FxHashMap<StackId, u64>,
    /// The tracks for asynchronous marks, by thread and category. Each entry is the end time of the
    /// track's last slice, and the track's UUID.
    lanes: FxHashMap<(u64, &'static str), BTreeSet<(Nanos, u64)>>,
    last_lane: u64,
    flows: u64,
    buffer: Vec<u8>,
}

impl<W: Write> Perfetto<W> {
    pub fn new(out: W) -> Result<Self> {
        let mut trace = Self {
            out,
            lives: Lives::default(),
            last_calls: Vec::new(),
            described_processes: 0,
            unnamed_threads: BTreeMap::new(),
            unnamed_processes: BTreeMap::new(),
            samples: Vec::new(),
            stacks: FxHashMap::default(),
            lanes: FxHashMap::default(),
            last_lane: OWN_TRACK,
            flows: 0,
            buffer: Vec::new(),
        };
        trace.write(Packet {
            flags: STATE_CLEARED,
            track: Some(TrackDescriptor {
                uuid: OWN_TRACK,
                name: "rtrace".into(),
                ..TrackDescriptor::default()
            }),
            ..Packet::default()
        })?;
        Ok(trace)
    }

    /// Writes one packet. A `Trace` message is only a repeated field 1, so it can be streamed.
    fn write(&mut self, mut packet: Packet) -> Result<()> {
        packet.sequence = 1;
        self.buffer.clear();
        prost::encoding::message::encode(1, &packet, &mut self.buffer);
        Ok(self.out.write_all(&self.buffer)?)
    }

    fn describe(&mut self, track: TrackDescriptor) -> Result<()> {
        self.write(Packet {
            track: Some(track),
            ..Packet::default()
        })
    }

    /// Returns the UUID of the track of the thread at this index in `lives`.
    ///
    /// Perfetto keeps the first name that it reads for a process, so tracks are described without
    /// names here, and named as late as possible. It takes a second track with the same id for a new
    /// task, and gives later names to that one.
    fn track(&mut self, thread: usize) -> Result<u64> {
        let life = &self.lives.threads[thread];
        let (pid, tid, process) = (life.pid, life.tid, life.process);
        if thread == self.last_calls.len() {
            let earlier = self.unnamed_threads.get(&tid).copied();
            self.name_thread(tid)?;
            if process == self.described_processes {
                if self.unnamed_processes.contains_key(&pid) {
                    self.name_process(pid)?;
                    self.describe_process(process, SEPARATOR, String::new())?;
                }
                self.describe_process(process, 0, String::new())?;
                self.described_processes += 1;
            } else if earlier.is_some_and(|it| self.lives.threads[it].process == process) {
                self.describe_thread(thread, SEPARATOR, String::new())?;
            }
            self.last_calls.push(Nanos(0));
            self.describe_thread(thread, 0, String::new())?;
            self.unnamed_threads.insert(tid, thread);
            let unnamed = self.unnamed_processes.entry(pid);
            unnamed.or_insert((process, Vec::new())).1.push(thread);
        }
        Ok(THREAD | thread as u64)
    }

    fn name_thread(&mut self, tid: Tid) -> Result<()> {
        match self.unnamed_threads.remove(&tid) {
            Some(index) => self.describe_thread(index, 0, self.lives.threads[index].name()),
            None => Ok(()),
        }
    }

    /// Writes the names of the process that has this pid, and of its threads.
    fn name_process(&mut self, pid: Pid) -> Result<()> {
        let Some((process, threads)) = self.unnamed_processes.remove(&pid) else {
            return Ok(());
        };
        if let Some(name) = self.lives.process_name(process) {
            self.describe_process(process, 0, name)?;
        }
        for thread in threads {
            let tid = self.lives.threads[thread].tid;
            if self.unnamed_threads.get(&tid) == Some(&thread) {
                self.name_thread(tid)?;
            }
        }
        Ok(())
    }

    fn describe_process(&mut self, index: usize, bits: u64, name: String) -> Result<()> {
        let pid = Some(self.lives.processes[index].pid.0);
        self.describe(TrackDescriptor {
            uuid: PROCESS | bits | index as u64,
            process: Some(ProcessDescriptor { pid, name }),
            ..TrackDescriptor::default()
        })
    }

    fn describe_thread(&mut self, index: usize, bits: u64, name: String) -> Result<()> {
        let life = &self.lives.threads[index];
        let (pid, tid) = (Some(life.pid.0), Some(life.tid.0));
        self.describe(TrackDescriptor {
            uuid: THREAD | bits | index as u64,
            parent: Some(PROCESS | life.process as u64),
            thread: Some(ThreadDescriptor { pid, tid, name }),
            ..TrackDescriptor::default()
        })
    }

    fn write_samples(&mut self) -> Result<()> {
        let samples = std::mem::take(&mut self.samples);
        let distinct = FxHashMap::from_iter(samples.iter().map(|it| (it.2.id(), it.2.clone())));
        let functions = Functions::of_stacks(distinct.values());
        for (track, mut mark, stack) in samples {
            if let Some(frame) = distinct[&stack.id()].frames().first() {
                mark.name = printable(&functions.of(frame).label());
            }
            let stack = self.intern(&stack)?;
            self.slice(track, mark, Some(stack), None)?;
        }
        Ok(())
    }

    /// Picks a track for an asynchronous mark. Slices on one track must nest, so the mark gets a
    /// child track of its thread that is free for its whole duration. Viewers merge tracks with the
    /// same name into one track with several rows.
    fn lane(&mut self, thread: u64, mark: &Mark) -> Result<u64> {
        let lanes = self.lanes.entry((thread, mark.category)).or_default();
        let free = lanes.range(..(mark.began, 0)).next_back().copied();
        if let Some(free) = free {
            lanes.remove(&free);
            lanes.insert((mark.ended, free.1));
            return Ok(free.1);
        }
        self.last_lane += 1;
        lanes.insert((mark.ended, self.last_lane));
        self.describe(TrackDescriptor {
            uuid: self.last_lane,
            parent: Some(thread),
            name: mark.category.into(),
            ..TrackDescriptor::default()
        })?;
        Ok(self.last_lane)
    }

    /// Interns the stack's text, and returns its id.
    fn intern(&mut self, stack: &Stack) -> Result<u64> {
        if let Some(&known) = self.stacks.get(&stack.id()) {
            return Ok(known);
        }
        let number = self.stacks.len() as u64 + 1;
        self.stacks.insert(stack.id(), number);
        let lines = stack.frames().iter().map(|it| match (&it.file, it.line) {
            (Some(file), Some(line)) => printable(&format!("{} {file}:{line}", it.label())),
            _ => printable(&it.label().to_string()),
        });
        let lines = lines.chain(stack.cut().map(|_| "[truncated]".into()));
        let text = lines.collect::<Vec<_>>().join("\n");
        self.write(Packet {
            flags: NEEDS_STATE,
            interned: Some(Interned {
                strings: vec![InternedString { number, text }],
            }),
            ..Packet::default()
        })?;
        Ok(number)
    }

    fn at(&mut self, time: Nanos, event: TrackEvent) -> Result<()> {
        self.write(Packet {
            timestamp: Some(time.0),
            flags: NEEDS_STATE,
            event: Some(event),
            ..Packet::default()
        })
    }

    fn slice(
        &mut self,
        track: u64,
        mark: Mark,
        stack: Option<u64>,
        flow: Option<u64>,
    ) -> Result<()> {
        let note = |name: &str, text, number| DebugAnnotation {
            name: name.into(),
            text,
            number,
        };
        let detail = Some(mark.detail).filter(|text| !text.is_empty());
        let detail = detail.map(|text| note("detail", Some(text), None));
        let stack = stack.map(|number| note("stack", None, Some(number)));
        let is_instant = mark.began >= mark.ended;
        let first = TrackEvent {
            kind: if is_instant { INSTANT } else { BEGIN },
            track,
            categories: vec![mark.category.into()],
            name: mark.name,
            annotations: detail.into_iter().chain(stack).collect(),
            ending_flows: flow.into_iter().collect(),
            ..TrackEvent::default()
        };
        self.at(mark.began, first)?;
        if !is_instant {
            self.at(
                mark.ended,
                TrackEvent {
                    kind: END,
                    track,
                    ..TrackEvent::default()
                },
            )?;
        }
        Ok(())
    }

    /// Starts a flow arrow on the waker's track, and returns the flow's id.
    fn wake(&mut self, waker: &Task, time: Nanos) -> Result<u64> {
        self.flows += 1;
        let thread = self.lives.thread(waker, time);
        let event = TrackEvent {
            kind: INSTANT,
            track: self.track(thread)?,
            categories: vec!["sched".into()],
            name: "wake".into(),
            flows: vec![self.flows],
            ..TrackEvent::default()
        };
        self.at(time, event)?;
        Ok(self.flows)
    }
}

impl<W: Write> EventSink for Perfetto<W> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let marks = marks(event);
        let task = event.task.filter(|_| !marks.is_empty());
        let thread = task.map(|task| self.lives.observe(task, event));
        for mut mark in marks {
            let mut track = thread.map_or(Ok(OWN_TRACK), |thread| self.track(thread))?;
            // Slices must nest, but an execve by a non-leader thread ends on the leader's track,
            // where it could overlap the leader's last syscall.
            if let (Kind::Syscall(_), Some(thread)) = (event.kind, thread) {
                mark.began = mark.began.max(self.last_calls[thread]).min(mark.ended);
                self.last_calls[thread] = mark.ended;
            }
            if let (Kind::Sample(_), Some(stack)) = (event.kind, event.stack) {
                self.samples.push((track, mark, stack.clone()));
                continue;
            }
            if mark.is_asynchronous {
                track = self.lane(track, &mark)?;
            }
            let waker = mark.caused_by.as_ref();
            let flow = waker
                .map(|waker| self.wake(waker, mark.began))
                .transpose()?;
            let stack = event.stack.map(|stack| self.intern(stack)).transpose()?;
            self.slice(track, mark, stack, flow)?;
        }
        if self.samples.len() >= SAMPLES_LIMIT {
            self.write_samples()?;
        }
        Ok(())
    }

    fn finish(&mut self, now: Nanos, _wall: Nanos) -> Result<()> {
        self.write_samples()?;
        for pid in Vec::from_iter(self.unnamed_processes.keys().copied()) {
            self.name_process(pid)?;
        }
        for mark in Mark::of_notices(now) {
            self.slice(OWN_TRACK, mark, None, None)?;
        }
        Ok(self.out.flush()?)
    }
}
