//! Finished requests that are waiting to be passed on.
//!
//! A request that was sent while serving another waits for that parent, so that it is printed
//! beneath it. Every request also waits a short time, because a loss is reported a little after it
//! happens, and requests that were paired in between may be wrong.

use std::mem;

use rustc_hash::FxHashMap;

use rtrace_model::{Nanos, PairedRequest, Stack, Task};

/// The least time that a request is held: twice the interval at which the drain counts losses.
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
    /// The requests that finished since the last [`Self::turn`]. `older` has those of the turn
    /// before.
    newer: Vec<FinishedRequest>,
    older: Vec<FinishedRequest>,
    turned: Nanos,
}

/// The children of one request that is still open.
#[derive(Default)]
struct Family {
    finished: Vec<FinishedRequest>,
    /// The inodes of the connections that the latest children used.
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

    /// Call this for every request when it ends, with `None` if it is not to be shown.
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

    /// Drops the requests that a loss may have corrupted, and returns their number.
    pub fn discard_recent(&mut self) -> u64 {
        (mem::take(&mut self.newer).len() + mem::take(&mut self.older).len()) as u64
    }

    #[inline]
    pub fn is_due(&self, now: Nanos) -> bool {
        now - self.turned >= LOSS_DELAY
    }

    /// Returns the requests that have been held long enough. Call this when it [is
    /// due](Self::is_due).
    pub fn turn(&mut self, now: Nanos) -> std::vec::Drain<'_, FinishedRequest> {
        self.turned = now;
        mem::swap(&mut self.newer, &mut self.older);
        // After the swap, `newer` holds the older requests. Draining it makes room for new ones.
        self.newer.drain(..)
    }
}
