//! The queue of ptrace stops that `wait` has reported and that are not yet handled.

use std::{collections::VecDeque, iter};

use rustc_hash::FxHashSet;

use super::traced::{Tasks, interrupt_awake_threads};
use rtrace_kernel::{
    clock, ptrace,
    ptrace::{Stop, Waited},
    status::TaskStatus,
};
use rtrace_model::{Nanos, Pid, Tid};

pub struct StopQueue {
    /// The stops, each with the time at which it was seen.
    pub seen: VecDeque<(Tid, Stop, Nanos)>,
    /// Tasks do not stop at every syscall, so one can return from a syscall unseen.
    has_unseen_calls: bool,
}

impl StopQueue {
    pub fn new(has_unseen_calls: bool) -> Self {
        Self {
            seen: VecDeque::new(),
            has_unseen_calls,
        }
    }

    /// Adds stops until the queue holds `most`, or none is ready. With `blocks`, waits for the
    /// first stop or the alarm. Returns whether any task or stop is left.
    pub fn fill(&mut self, tasks: &Tasks, most: usize, blocks: bool) -> bool {
        while self.seen.len() < most {
            match ptrace::wait(blocks && self.seen.is_empty(), |tid| {
                _ = self.prepare_parent(tid, tasks)
            }) {
                Waited::Task(tid, Stop::Signal(_)) => {
                    self.fill_one_by_one(tid, tasks);
                    break;
                }
                Waited::Task(tid, stop) => self.seen.push_back((tid, stop, clock::now())),
                Waited::NoTasks => return !self.seen.is_empty(),
                Waited::Nothing => break,
            }
        }
        true
    }

    /// Polls each task in turn. [`ptrace::wait`] does not consume a signal stop, so that stop hides
    /// the others from a wait for any task.
    fn fill_one_by_one(&mut self, signalled: Tid, tasks: &Tasks) {
        let queued = FxHashSet::from_iter(self.seen.iter().map(|(tid, ..)| *tid));
        let others = tasks.keys().copied().filter(|tid| *tid != signalled);
        for tid in iter::once(signalled).chain(others) {
            if !queued.contains(&tid)
                && let Waited::Task(_, stop) =
                    ptrace::poll(tid, |tid| _ = self.prepare_parent(tid, tasks))
            {
                self.seen.push_back((tid, stop, clock::now()));
            }
        }
    }

    /// Interrupts the running threads of `child`'s parent, before reaping `child` sends it SIGCHLD.
    /// Otherwise the signal could wake one thread and be dequeued by another that is leaving a
    /// stop, and the first thread would return from its syscall unseen.
    fn prepare_parent(&self, child: Tid, tasks: &Tasks) -> Option<()> {
        (self.has_unseen_calls && tasks.get(&child)?.identity.pid().0 == child.0).then_some(())?;
        let parent = TaskStatus::of(child).numbers("PPid").next()?;
        tasks.get(&Tid(parent))?;
        let threads = TaskStatus::of(Tid(parent)).numbers("Threads").next()?;
        (threads > 1).then(|| interrupt_awake_threads(tasks, Pid(parent)))
    }

    /// Consumes the signal stop of a task that is to stay stopped. Otherwise every `wait` would
    /// return that stop at once.
    pub fn dismiss(&mut self, tid: Tid) {
        // SIGKILL may have moved the task to another stop meanwhile.
        if let Some(stop) = ptrace::take(tid).filter(|stop| !matches!(stop, Stop::Signal(_))) {
            self.seen.push_back((tid, stop, clock::now()));
        }
    }
}
