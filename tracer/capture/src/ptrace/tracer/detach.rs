//! Brings the tracees to a state in which detaching does not disturb them.
//!
//! A task that is detached from a stop has a signal flagged as pending, so a blocking syscall that
//! it was entering would fail with `EINTR`. So would the syscall of a task that an ignored signal
//! has woken, and that has not yet stopped. Each task that is awake is therefore run to a stop
//! between syscalls, and held there. A sleeping task is left alone, unless its process has been
//! getting signals, since one could wake it at the last moment.

use std::{thread, time::Duration};

use rustc_hash::FxHashSet;

use super::Tracer;
use rtrace_kernel::{
    clock,
    ptrace::{Resumption, Stop, StoppedTask},
    status::TaskStatus,
};
use rtrace_model::{Nanos, Tid};

/// How long to wait for tasks to stop. A task that is still busy in the kernel is detached as it
/// is.
const STOP_TIMEOUT: Nanos = Nanos(200_000_000);
/// For how long a task in uninterruptible sleep counts as awake. A `vfork` parent stays in one.
const BRIEF_SLEEP: Nanos = Nanos(20_000_000);
const PAUSE: Duration = Duration::from_micros(200);

impl Tracer {
    /// Stops the tasks that are awake. The thread must then exit, which detaches all tasks at once.
    pub fn prepare_to_detach(&mut self) {
        let start = clock::now();
        self.held = Some(FxHashSet::default());
        let exposed = self
            .tasks
            .iter()
            .filter(|(_, task)| self.gets_signals(task.identity.pid(), start));
        Vec::from_iter(exposed.map(|(tid, _)| *tid))
            .into_iter()
            .for_each(|tid| self.interrupt(tid));
        while self.handle_stops(false) && clock::now() - start < STOP_TIMEOUT {
            let awake: &[char] = if clock::now() - start < BRIEF_SLEEP {
                &['R', 't', 'D']
            } else {
                &['R', 't']
            };
            let running = self.tasks.keys().filter(|tid| {
                self.held.as_ref().is_some_and(|held| !held.contains(tid))
                    && TaskStatus::of(**tid).text("State").starts_with(awake)
            });
            let running = Vec::from_iter(running.copied());
            // Reap any child that has just exited, since that sends its parent SIGCHLD.
            if running.is_empty()
                && self.stops.fill(&self.tasks, 1, false)
                && self.stops.seen.is_empty()
            {
                break;
            }
            running.into_iter().for_each(|tid| self.interrupt(tid));
            thread::sleep(PAUSE);
        }
        // If a signal handler is about to run, it would have interrupted an untraced syscall too.
        for tid in self.held.take().into_iter().flatten() {
            let task = self.tasks.get(&tid).filter(|task| task.resumed.is_some());
            if task.is_some_and(|task| task.identity.pending_signals().waking != 0) {
                self.let_call_end(tid);
            }
        }
    }

    /// Resumes a task from `stop`, unless rtrace is detaching and holds the task there.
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
