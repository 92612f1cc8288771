//! A Perfetto trace: each thread's samples, states and events, an arrow for each wake-up, and each
//! process's counters.

mod counters;
mod messages;
mod packets;
mod samples;
mod states;
mod tasks;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, io::Write};

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::{
    counters::Counters,
    messages::{Packet, TrackDescriptor},
    packets::Packets,
    samples::Samples,
    states::States,
    tasks::{Tasks, thread_track},
};
use crate::marks::marks;
use rtrace_analysis::selection::Selection;
use rtrace_format::mark::Mark;
use rtrace_model::{Event, EventSink, Kind, Nanos, Run};

pub struct Perfetto<W> {
    out: Packets<W>,
    /// The track for events that belong to no thread.
    own_track: u64,
    tasks: Tasks,
    samples: Samples,
    states: States,
    counters: Counters,
    /// When the last syscall of each thread ended.
    last_calls: FxHashMap<usize, Nanos>,
    /// The tracks for asynchronous marks, by thread and category. Each entry is the end time of the
    /// track's last slice, and the track's UUID.
    lanes: FxHashMap<(u64, &'static str), BTreeSet<(Nanos, u64)>>,
}

impl<W: Write> Perfetto<W> {
    /// `selection` is the part of the run whose events will be given.
    pub fn new(run: &Run, selection: &Selection, out: W) -> Result<Self> {
        let first = Packet {
            defaults: samples::defaults(run),
            ..Packet::default()
        };
        let mut out = Packets::new(out, first)?;
        let own_track = TrackDescriptor {
            name: "rtrace".into(),
            ..TrackDescriptor::default()
        };
        let has_every_wait = run.sources.is_some_and(|it| it.waits)
            && selection.spans.len() <= 1
            && selection.comms.is_empty()
            && selection.modules.is_empty();
        Ok(Self {
            own_track: out.new_track(run.began, own_track)?,
            out,
            tasks: Tasks::default(),
            samples: Samples::default(),
            states: States::new(has_every_wait),
            counters: Counters::new(run.began),
            last_calls: FxHashMap::default(),
            lanes: FxHashMap::default(),
        })
    }

    /// Picks a track for an asynchronous mark. Slices on one track must nest, so the mark gets a
    /// child track of its thread that is free for its whole duration. Viewers merge tracks with the
    /// same name into one track with several rows.
    fn lane(&mut self, thread: u64, mark: &Mark) -> Result<u64> {
        let lanes = self.lanes.entry((thread, mark.category)).or_default();
        let lane = match lanes.range(..(mark.began, 0)).next_back().copied() {
            Some(free) => {
                lanes.remove(&free);
                free.1
            }
            None => {
                let track = TrackDescriptor {
                    parent: Some(thread),
                    name: mark.category.into(),
                    ..TrackDescriptor::default()
                };
                self.out.new_track(mark.began, track)?
            }
        };
        lanes.insert((mark.ended, lane));
        Ok(lane)
    }

    fn write(&mut self, thread: usize, event: &Event<'_>, mut mark: Mark) -> Result<()> {
        let mut track = thread_track(thread);
        if let (Kind::Sample(sample), Some(task)) = (event.kind, event.task) {
            return (self.samples).add((task, track), (event, sample), mark, &mut self.out);
        } else if let Kind::Wait(_) = event.kind {
            // A waker that is not traced is named in the detail, but has no track for an arrow.
            let waker = mark.caused_by.as_ref();
            let waker = waker.and_then(|it| self.tasks.lives.present_thread(it, mark.began));
            let flow = waker.map(|it| self.out.wake(thread_track(it), mark.began));
            self.states
                .add(thread, mark, event.stack, flow.transpose()?);
            return Ok(());
        } else if let Kind::Syscall(_) = event.kind {
            // Slices must nest, but an execve by a non-leader thread ends on the leader's track,
            // where it could overlap the leader's last syscall.
            let last = self.last_calls.insert(thread, mark.ended);
            mark.began = mark.began.max(last.unwrap_or_default()).min(mark.ended);
        } else if mark.is_asynchronous {
            track = self.lane(track, &mark)?;
        }
        self.out.slice(track, mark, event.stack, None)
    }
}

impl<W: Write> EventSink for Perfetto<W> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let marks = marks(event);
        // Freeing memory has no mark, but changes a counter.
        let is_shown = !marks.is_empty() || matches!(event.kind, Kind::Heap(_));
        let task = event.task.filter(|_| is_shown);
        let thread = task.map(|task| self.tasks.thread(task, event, &mut self.out));
        let thread = thread.transpose()?;
        self.tasks.observe(event);
        self.states.observe(thread, event, &mut self.out)?;
        let Some(thread) = thread else {
            let mut marks = marks.into_iter();
            return marks.try_for_each(|it| self.out.slice(self.own_track, it, None, None));
        };
        let process = self.tasks.lives.threads[thread].process;
        (self.counters).observe(process, event, &self.tasks, &mut self.out)?;
        let mut marks = marks.into_iter();
        marks.try_for_each(|mark| self.write(thread, event, mark))
    }

    fn finish(&mut self, now: Nanos, _wall: Nanos) -> Result<()> {
        self.samples.write(&mut self.out)?;
        self.states.finish(&mut self.out)?;
        self.counters.finish(now, &self.tasks, &mut self.out)?;
        self.tasks.finish(&mut self.out)?;
        for mark in Mark::of_notices(now) {
            self.out.slice(self.own_track, mark, None, None)?;
        }
        self.out.flush()
    }
}
