//! Brings the tasks to where they can be let go unharmed.
//!
//! A task that is let go from a stop finds a signal flagged, so one at the entry of a wait would fail
//! with `EINTR`. So would one that an ignored signal has woken, and that has not yet stopped. Each
//! task that is awake is therefore led on to a stop between calls, and held there. One that sleeps is
//! left alone, unless its process gets signals, since one of those could wake it at the last moment.

use std::{thread, time::Duration};

use rustc_hash::FxHashSet;

use super::Tracer;
use rtrace_kernel::{
    clock,
    ptrace::{Resumption, Stop, StoppedTask},
    status::TaskStatus,
};
use rtrace_model::{Nanos, Tid};

/// How long a task may take to stop. One that is busy in the kernel is let go as it is.
const PATIENCE: Nanos = Nanos(200_000_000);
/// For how long a task in an uninterruptible sleep counts as awake. After a `vfork` it stays in one.
const BRIEF_SLEEP: Nanos = Nanos(20_000_000);
const PAUSE: Duration = Duration::from_micros(200);

impl Tracer {
    /// After this the thread must end, which lets all tasks go at once.
    pub fn prepare_to_leave(&mut self) {
        let start = clock::now();
        self.held = Some(FxHashSet::default());
        let exposed = self
            .tasks
            .iter()
            .filter(|(_, task)| self.gets_signals(task.identity.pid(), start));
        Vec::from_iter(exposed.map(|(tid, _)| *tid))
            .into_iter()
            .for_each(|tid| self.interrupt(tid));
        while self.serve_round(false) && clock::now() - start < PATIENCE {
            let awake: &[char] = if clock::now() - start < BRIEF_SLEEP {
                &['R', 't', 'D']
            } else {
                &['R', 't']
            };
            let restless = self.tasks.keys().filter(|tid| {
                self.held.as_ref().is_some_and(|held| !held.contains(tid))
                    && TaskStatus::of(**tid).text("State").starts_with(awake)
            });
            let restless = Vec::from_iter(restless.copied());
            // A child that has just ended must be waited for: that sends its parent SIGCHLD.
            if restless.is_empty()
                && self.stops.fill(&self.tasks, 1, false)
                && self.stops.seen.is_empty()
            {
                break;
            }
            restless.into_iter().for_each(|tid| self.interrupt(tid));
            thread::sleep(PAUSE);
        }
        // A handler that is about to run would have interrupted the call.
        for tid in self.held.take().into_iter().flatten() {
            let task = self.tasks.get(&tid).filter(|task| task.resumed.is_some());
            if task.is_some_and(|task| task.identity.pending_signals().heeded != 0) {
                self.let_call_end(tid);
            }
        }
    }

    /// Lets a task go on from `stop`, unless it is to be held there until the thread ends.
    pub(super) fn release(&mut self, tid: Tid, stop: Stop, how: Resumption) {
        if let Some(held) = &mut self.held {
            if matches!(stop, Stop::Interrupted | Stop::Group(_)) {
                held.insert(tid);
                return;
            }
            held.remove(&tid);
            if self
                .tasks
                .get(&tid)
                .is_some_and(|task| !task.is_in_kernel())
            {
                self.interrupt(tid);
            }
        }
        self.catch_woken_threads(tid);
        StoppedTask(tid).resume(how);
    }
}
