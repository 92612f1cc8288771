//! The stops that have been waited for, and not yet served.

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
    /// A task can return from a call without a stop.
    has_unseen_calls: bool,
}

impl StopQueue {
    pub fn new(has_unseen_calls: bool) -> Self {
        Self {
            seen: VecDeque::new(),
            has_unseen_calls,
        }
    }

    /// Adds stops until it holds `most`, or no more have come. With `blocks` it waits for a first
    /// one, or for the alarm. Returns whether any task or stop is left.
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

    /// A stop for a signal [stands](ptrace::wait), and hides the others from a wait for any task.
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

    /// Asks the running threads of `child`'s parent to stop, before `child`'s end sends it SIGCHLD.
    /// Otherwise the signal could wake one thread and be taken by another that is leaving a stop, and
    /// the first would return from its call unseen.
    fn prepare_parent(&self, child: Tid, tasks: &Tasks) -> Option<()> {
        (self.has_unseen_calls && tasks.get(&child)?.identity.pid().0 == child.0).then_some(())?;
        let parent = TaskStatus::of(child).numbers("PPid").next()?;
        tasks.get(&Tid(parent))?;
        let threads = TaskStatus::of(Tid(parent)).numbers("Threads").next()?;
        (threads > 1).then(|| interrupt_awake_threads(tasks, Pid(parent)))
    }

    /// For a task that is to stay in its stop for a signal, which would end every wait at once.
    pub fn dismiss(&mut self, tid: Tid) {
        // SIGKILL may have moved it on meanwhile.
        if let Some(stop) = ptrace::take(tid).filter(|stop| !matches!(stop, Stop::Signal(_))) {
            self.seen.push_back((tid, stop, clock::now()));
        }
    }
}
