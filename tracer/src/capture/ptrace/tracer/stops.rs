//! The stops that have been waited for, and not yet served.

use std::{collections::VecDeque, iter};

use rustc_hash::FxHashSet;

use super::traced::Tasks;
use crate::{
    kernel::{
        clock,
        ptrace::{self, Stop, Waited},
    },
    model::{Nanos, Tid},
};

/// Each with the time at which it was seen.
#[derive(Default)]
pub struct StopQueue(pub VecDeque<(Tid, Stop, Nanos)>);

impl StopQueue {
    /// Adds stops until it holds `most`, or no more have come. With `blocks` it waits for a first
    /// one, or for the alarm. Returns whether any task or stop is left.
    pub fn fill(&mut self, tasks: &Tasks, most: usize, blocks: bool) -> bool {
        while self.0.len() < most {
            match ptrace::wait(blocks && self.0.is_empty()) {
                Waited::Task(tid, Stop::Signal(_)) => {
                    self.fill_one_by_one(tid, tasks);
                    break;
                }
                Waited::Task(tid, stop) => self.0.push_back((tid, stop, clock::now())),
                Waited::NoTasks => return !self.0.is_empty(),
                Waited::Nothing => break,
            }
        }
        true
    }

    /// A stop for a signal [stands](ptrace::wait), and hides the others from a wait for any task.
    fn fill_one_by_one(&mut self, signalled: Tid, tasks: &Tasks) {
        let queued = FxHashSet::from_iter(self.0.iter().map(|(tid, ..)| *tid));
        let others = tasks.keys().copied().filter(|tid| *tid != signalled);
        for tid in iter::once(signalled).chain(others) {
            if !queued.contains(&tid)
                && let Waited::Task(_, stop) = ptrace::poll(tid)
            {
                self.0.push_back((tid, stop, clock::now()));
            }
        }
    }

    /// For a task that is to stay in its stop for a signal, which would end every wait at once.
    pub fn dismiss(&mut self, tid: Tid) {
        // SIGKILL may have moved it on meanwhile.
        if let Some(stop) = ptrace::take(tid).filter(|stop| !matches!(stop, Stop::Signal(_))) {
            self.0.push_back((tid, stop, clock::now()));
        }
    }
}
