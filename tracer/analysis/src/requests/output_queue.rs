//! Finished requests that are waiting to be passed on.
//!
//! A request that may have been sent for another waits for that parent, so that it is printed beneath
//! it. Every request also waits a short time, because a loss is reported a little after it happens,
//! and requests that were paired in between may be wrong.

use std::{
    mem,
    sync::{Arc, Weak},
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    joins::Loose,
    sent::{Sent, SentList},
};
use crate::accounts::Generations;
use rtrace_model::{CallOutcome, Nanos, PairedRequest, Stack, Task};

/// The least time that a request is held: twice the interval at which the drain counts losses.
pub const LOSS_DELAY: Nanos = Nanos(100_000_000);
/// A request whose parent is not certain waits this long for it at most.
const LONGEST_HOLD: Nanos = Nanos(10_000_000_000);
const MOST_CONNECTIONS: usize = 64;
const MOST_HELD: usize = 1 << 14;
const MOST_LATE: usize = 1 << 12;

pub struct FinishedRequest {
    pub request: PairedRequest,
    pub task: Task,
    pub began: Nanos,
    pub ended: Nanos,
    pub stack: Option<Stack>,
    pub loose: Loose,
}

#[derive(Default)]
pub struct OutputQueue {
    families: FxHashMap<u64, Family>,
    /// The sent requests that wait for a parent, by id. Once no list has one, it can have no parent.
    held: FxHashMap<u64, (Weak<Sent>, FinishedRequest)>,
    /// The parents of requests that had not ended when the parent did, and whether they are folded.
    late: Generations<u64, (u64, bool), MOST_LATE>,
    /// The requests that finished since the last [`Self::turn`]. `older` has those of the turn
    /// before.
    newer: Vec<FinishedRequest>,
    older: Vec<FinishedRequest>,
    turned: Nanos,
}

/// The requests that a thread has sent while it served nothing but one request that is still open.
#[derive(Default)]
struct Family {
    sent: SentList,
    /// The queues of the latest of them.
    connections: Vec<u64>,
}

impl OutputQueue {
    pub fn expect_child(&mut self, parent: u64, queue: u64) {
        let connections = &mut self.families.entry(parent).or_default().connections;
        connections.retain(|it| *it != queue);
        connections.truncate(MOST_CONNECTIONS);
        connections.insert(0, queue);
    }

    pub fn connections_of_children(&mut self, parent: u64) -> Vec<u64> {
        self.families
            .get_mut(&parent)
            .map(|family| mem::take(&mut family.connections))
            .unwrap_or_default()
    }

    pub fn add_child(&mut self, parent: u64, sent: &Arc<Sent>) {
        if let Some(family) = self.families.get_mut(&parent) {
            family.sent.push(sent.clone());
        }
    }

    /// Forgets the parents that are not `open`. A connection can be made for one that ends before it is used.
    pub fn sweep(&mut self, open: impl Iterator<Item = u64>) {
        if !self.families.is_empty() {
            let open = FxHashSet::from_iter(open);
            self.families.retain(|id, _| open.contains(id));
        }
    }

    /// Call this for every served request when it ends.
    pub fn take_children(&mut self, parent: u64) -> SentList {
        self.families.remove(&parent).unwrap_or_default().sent
    }

    /// Adds a sent request. `sent` stands for it in the lists of its possible parents.
    pub fn add_sent(&mut self, mut finished: FinishedRequest, sent: Weak<Sent>) {
        let request = &mut finished.request;
        if let Some((parent, is_folded)) = self.late.remove(&request.id) {
            (request.parent, request.is_folded) = (Some(parent), is_folded);
        } else if sent.strong_count() != 0 && self.held.len() < MOST_HELD {
            self.held.insert(request.id, (sent, finished));
            return;
        }
        self.newer.push(finished);
    }

    /// Adds a served request, unless it is not to be shown, and then the requests that were sent for it.
    pub fn add_served(&mut self, id: u64, mut finished: Option<FinishedRequest>, sent: &SentList) {
        let mut folded = Vec::new();
        if let Some(FinishedRequest {
            request,
            began,
            ended,
            ..
        }) = &mut finished
        {
            // A filter may hide a parent that has failed, and show the children that have not.
            let keeps_lines = request.outcome() != CallOutcome::Succeeded;
            (request.folded, folded) = sent.fold(*ended - *began, keeps_lines);
            folded.sort_unstable();
        }
        self.newer.extend(finished);
        let mut children = Vec::from_iter(sent.iter().filter(|it| it.is_shown));
        children.sort_by_key(|it| it.ended);
        for child in children.into_iter().filter_map(|it| it.id) {
            let is_folded = folded.binary_search(&child).is_ok();
            match self.held.remove(&child) {
                Some((_, mut child)) => {
                    (child.request.parent, child.request.is_folded) = (Some(id), is_folded);
                    self.newer.push(child);
                }
                None => *self.late.entry(child) = (id, is_folded),
            }
        }
    }

    /// Drops the requests that a loss at `now` may have corrupted, and returns their number.
    pub fn discard_recent(&mut self, now: Nanos) -> u64 {
        let is_recent = |it: &FinishedRequest| now - it.ended <= LOSS_DELAY + LOSS_DELAY;
        let held = self.held.extract_if(|_, (_, it)| is_recent(it)).count();
        (held + mem::take(&mut self.newer).len() + mem::take(&mut self.older).len()) as u64
    }

    #[inline]
    pub fn is_due(&self, now: Nanos) -> bool {
        now - self.turned >= LOSS_DELAY
    }

    /// Stops holding the requests that can have no parent any more, or all of them if `is_last`.
    pub fn release(&mut self, now: Nanos, is_last: bool) {
        let orphans = self.held.extract_if(|_, (sent, it)| {
            let is_overdue = it.request.parent.is_none() && now - it.ended >= LONGEST_HOLD;
            is_last || is_overdue || sent.strong_count() == 0
        });
        let mut orphans = Vec::from_iter(orphans.map(|(_, (_, it))| it));
        orphans.sort_by_key(|it| (it.ended, it.request.id));
        for FinishedRequest { request, .. } in &mut orphans {
            // Its parent is still open, and has so many children that it has only counted this one.
            request.is_folded = request.outcome() == CallOutcome::Succeeded
                && request
                    .parent
                    .is_some_and(|it| self.families.contains_key(&it));
        }
        self.newer.extend(orphans);
    }

    /// Returns the requests that have been held long enough. Call this when it [is
    /// due](Self::is_due).
    pub fn turn(&mut self, now: Nanos) -> std::vec::Drain<'_, FinishedRequest> {
        self.release(now, false);
        self.turned = now;
        mem::swap(&mut self.newer, &mut self.older);
        // After the swap, `newer` holds the older requests. Draining it makes room for new ones.
        self.newer.drain(..)
    }
}
