//! The stops that have been waited for, and not yet served.

use std::collections::VecDeque;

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
    pub fn fill(&mut self, most: usize, blocks: bool) -> bool {
        while self.0.len() < most {
            match ptrace::wait(blocks && self.0.is_empty()) {
                Waited::Task(tid, stop) => self.0.push_back((tid, stop, clock::now())),
                Waited::NoTasks => return !self.0.is_empty(),
                Waited::Nothing => break,
            }
        }
        true
    }
}
