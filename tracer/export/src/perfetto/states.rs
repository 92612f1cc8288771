//! A track for each thread that says whether it was running, runnable or asleep.
//!
//! The states are slices, and not rows of Perfetto's `thread_state` table. That table needs the CPU
//! and the priority of each run, which a recording does not have.

use std::{collections::VecDeque, io::Write};

use anyhow::Result;

use super::{messages::TrackDescriptor, packets::Packets, tasks::thread_track};
use crate::lost_waits::{LOSS_DELAY, may_hide_waits};
use rtrace_format::mark::Mark;
use rtrace_model::{Event, EventType, Kind, Nanos, Stack};

const MOST_QUEUED: usize = 1 << 18;
const RUNNING: &str = "running";

pub struct States {
    /// Whether no wait was left out on purpose. Only then was a thread running between two waits.
    has_every_wait: bool,
    threads: Vec<ThreadState>,
    /// A run is held back, because a report of lost waits may yet cast doubt on it. Waits are held
    /// back with it: Perfetto pairs starts and ends that have one time in the order of the file.
    queue: VecDeque<QueuedState>,
    now: Nanos,
    last_loss: Option<Nanos>,
}

#[derive(Clone, Default)]
struct ThreadState {
    track: Option<u64>,
    /// The first and last times at which the thread was seen running since its last wait.
    running: Option<(Nanos, Nanos)>,
    /// The end of the thread's last state. Slices must not overlap, but a thread that calls exec
    /// brings its own wait to the leader's track.
    known_until: Nanos,
    has_ended: bool,
}

struct QueuedState {
    queued: Nanos,
    thread: usize,
    mark: Mark,
    stack: Option<Stack>,
    flow: Option<u64>,
}

impl States {
    pub fn new(has_every_wait: bool) -> Self {
        Self {
            has_every_wait,
            threads: Vec::new(),
            queue: VecDeque::new(),
            now: Nanos(0),
            last_loss: None,
        }
    }

    fn state(&mut self, thread: usize) -> &mut ThreadState {
        if thread >= self.threads.len() {
            self.threads.resize(thread + 1, ThreadState::default());
        }
        &mut self.threads[thread]
    }

    /// Adds a thread's next state. `flow` is an arrow that ends at it.
    pub fn add(&mut self, thread: usize, mut mark: Mark, stack: Option<&Stack>, flow: Option<u64>) {
        let state = self.state(thread);
        mark.began = mark.began.max(state.known_until).min(mark.ended);
        state.known_until = state.known_until.max(mark.ended);
        if mark.began < mark.ended || flow.is_some() {
            self.queue.push_back(QueuedState {
                queued: self.now,
                thread,
                mark,
                stack: stack.cloned(),
                flow,
            });
        }
    }

    /// Finds the times on a CPU. Call this for every event, before adding the marks of a wait.
    pub fn observe(
        &mut self,
        thread: Option<usize>,
        event: &Event<'_>,
        out: &mut Packets<impl Write>,
    ) -> Result<()> {
        self.now = self.now.max(event.ended);
        if may_hide_waits(event) {
            self.last_loss = Some(self.now);
        }
        if let Some(thread) = thread.filter(|_| self.has_every_wait) {
            self.follow(thread, event);
        }
        while let Some(oldest) = self.queue.front()
            && (self.now - oldest.queued > LOSS_DELAY || self.queue.len() > MOST_QUEUED)
        {
            self.write_oldest(out)?;
        }
        Ok(())
    }

    fn follow(&mut self, thread: usize, event: &Event<'_>) {
        let Event { began, ended, .. } = *event;
        if let Kind::Wait(wait) = event.kind {
            self.end_run(thread, began);
            let state = self.state(thread);
            state.has_ended |= wait.is_unfinished;
            state.running = (!state.has_ended).then_some((ended, ended));
        } else if let Kind::Exit(exit) = event.kind {
            self.end_run(thread, ended);
            self.state(thread).has_ended = exit.successor.is_none();
        } else if begins_on_cpu(event) && !self.state(thread).has_ended {
            let (_, last) = self.state(thread).running.get_or_insert((began, began));
            *last = began.max(*last);
        }
    }

    fn end_run(&mut self, thread: usize, ended: Nanos) {
        if let Some((began, _)) = self.state(thread).running.take() {
            let mark = Mark {
                category: EventType::Wait.name(),
                name: RUNNING.into(),
                detail: String::new(),
                began,
                ended,
                is_asynchronous: false,
                caused_by: None,
            };
            self.add(thread, mark, None, None);
        }
    }

    /// Writes the oldest state, unless it is a run that a lost wait may have been inside.
    fn write_oldest(&mut self, out: &mut Packets<impl Write>) -> Result<()> {
        let is_true =
            |it: &QueuedState| it.mark.name != RUNNING || Some(it.mark.began) > self.last_loss;
        let Some(state) = self.queue.pop_front().filter(is_true) else {
            return Ok(());
        };
        let track = match &mut self.threads[state.thread].track {
            Some(known) => *known,
            none => {
                let track = TrackDescriptor {
                    parent: Some(thread_track(state.thread)),
                    name: "state".into(),
                    ..TrackDescriptor::default()
                };
                *none.insert(out.new_track(state.mark.began, track)?)
            }
        };
        out.slice(track, state.mark, state.stack.as_ref(), state.flow)
    }

    /// A thread's last run ends with its last event, since `--time` may have left out what followed.
    pub fn finish(&mut self, out: &mut Packets<impl Write>) -> Result<()> {
        for thread in 0..self.threads.len() {
            if let Some((_, last)) = self.threads[thread].running {
                self.end_run(thread, last);
            }
        }
        while !self.queue.is_empty() {
            self.write_oldest(out)?;
        }
        Ok(())
    }
}

/// Whether the event's thread was certainly running when the event began.
fn begins_on_cpu(event: &Event<'_>) -> bool {
    matches!(event.kind, Kind::Syscall(syscall) if syscall.took.is_some())
        || matches!(
            event.kind,
            Kind::Sample(_) | Kind::Fault(_) | Kind::Fork { .. } | Kind::Exec { .. }
        )
}
