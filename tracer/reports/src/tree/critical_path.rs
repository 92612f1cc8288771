//! Finds the critical path: the processes that determined when the run ended.
//!
//! A trace does not show the dependencies between a build's steps, so they are inferred from times.
//! A process is assumed to have waited for the last child that ended before it did. That child is
//! assumed to have waited for the last sibling that ended before it started, and so on.

use std::cmp::Reverse;

use super::{forest::Forest, process::ProcessOutcome};
use rtrace_model::Nanos;

pub fn mark(forest: &mut Forest) {
    forest
        .lives
        .iter_mut()
        .for_each(|life| life.is_critical = Some(false));
    let mut left = chain(forest, &forest.roots, Nanos(u64::MAX));
    while let Some(index) = left.pop() {
        forest.lives[index].is_critical = Some(true);
        let (children, ended) = (&forest.children[index], forest.lives[index].ended);
        left.extend(chain(forest, children, ended));
    }
}

fn chain(forest: &Forest, siblings: &[usize], mut until: Nanos) -> Vec<usize> {
    let mut chain = siblings.to_vec();
    chain.sort_by_key(|&index| Reverse(forest.lives[index].ended));
    chain.retain(|&index| {
        let life = &forest.lives[index];
        let is_next = life.ended <= until && life.outcome != ProcessOutcome::Unknown;
        if is_next {
            until = life.began;
        }
        is_next
    });
    chain
}
