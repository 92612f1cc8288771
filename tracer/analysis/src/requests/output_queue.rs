//! Requests that are over, and wait for their turn to be passed on.
//!
//! One that was made for another waits for that one, to come beneath it. And all wait a moment, as a
//! loss is told a little after it happens, and what was paired since then may be wrong.

use std::mem;

use rustc_hash::FxHashMap;

use rtrace_model::{Nanos, PairedRequest, Stack, Task};

/// Twice as long as the drain goes without counting losses.
pub const LOSS_DELAY: Nanos = Nanos(100_000_000);
const MOST_CHILDREN: usize = 64;
const MOST_HELD: usize = 1 << 14;

pub struct FinishedRequest {
    pub request: PairedRequest,
    pub task: Task,
    pub began: Nanos,
    pub ended: Nanos,
    pub stack: Option<Stack>,
}

#[derive(Default)]
pub struct OutputQueue {
    families: FxHashMap<u64, Family>,
    held: usize,
    /// Those since the last turn, and those of the one before.
    newer: Vec<FinishedRequest>,
    older: Vec<FinishedRequest>,
    turned: Nanos,
}

/// The requests that were made for one that is still open.
#[derive(Default)]
struct Family {
    finished: Vec<FinishedRequest>,
    /// The connections of the latest.
    connections: Vec<u64>,
}

impl OutputQueue {
    pub fn expect_child(&mut self, parent: u64, inode: u64) {
        let connections = &mut self.families.entry(parent).or_default().connections;
        connections.retain(|it| *it != inode);
        connections.truncate(MOST_CHILDREN);
        connections.insert(0, inode);
    }

    pub fn connections_of_children(&mut self, parent: u64) -> Vec<u64> {
        self.families
            .get_mut(&parent)
            .map(|family| mem::take(&mut family.connections))
            .unwrap_or_default()
    }

    /// For every request as it ends, with nothing if it is not to be shown.
    pub fn close(&mut self, id: u64, finished: Option<FinishedRequest>) {
        if let Some(finished) = finished {
            match finished
                .request
                .parent
                .and_then(|parent| self.families.get_mut(&parent))
            {
                Some(family) if family.finished.len() < MOST_CHILDREN && self.held < MOST_HELD => {
                    family.finished.push(finished);
                    self.held += 1;
                }
                _ => self.newer.push(finished),
            }
        }
        if let Some(family) = self.families.remove(&id) {
            self.held -= family.finished.len();
            self.newer.extend(family.finished);
        }
    }

    /// Drops those that a loss may have spoilt, and says how many they were.
    pub fn discard_recent(&mut self) -> u64 {
        (mem::take(&mut self.newer).len() + mem::take(&mut self.older).len()) as u64
    }

    #[inline]
    pub fn is_due(&self, now: Nanos) -> bool {
        now - self.turned >= LOSS_DELAY
    }

    /// Gives out those that are beyond doubt, if it [is due](Self::is_due).
    pub fn turn(&mut self, now: Nanos) -> std::vec::Drain<'_, FinishedRequest> {
        self.turned = now;
        mem::swap(&mut self.newer, &mut self.older);
        // What was the older is now the newer, and is emptied.
        self.newer.drain(..)
    }
}
