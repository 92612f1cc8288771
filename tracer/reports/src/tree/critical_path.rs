//! Finds the critical path: the processes that determined when the run ended.
//!
//! The path starts at the root that ended last, and goes backwards through the life of each process
//! on it: to the last process that it waited for, then to the last that it waited for before that
//! one began, and so on.
//!
//! A wait is certain if the exit woke the waiter from a syscall that waits for children. Build tools
//! often sleep in `poll` instead, and ptrace shows no wake-ups. Then the wait is a guess, which is
//! made only if the waiter forked or exited right after the exit.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{forest::Forest, process::ProcessOutcome};
use rtrace_model::Nanos;

/// How soon after an exit the waiter must act, for a wait to be guessed. After a long process, it
/// may take up to `1 / PROMPT_PART` of that process's lifetime instead.
const PROMPT: Nanos = Nanos(25_000_000);
const PROMPT_PART: u64 = 100;

/// A process that another waited for.
#[derive(Clone, Copy)]
struct Wait {
    index: usize,
    is_guess: bool,
}

pub fn mark(forest: &mut Forest) {
    for life in &mut forest.lives {
        life.is_critical = Some(false);
    }
    let known = forest.roots.iter().filter(|&&it| has_end(forest, it));
    let last = known.max_by_key(|&&it| forest.lives[it].ended);
    let is_guess = false;
    let mut left = Vec::from_iter(last.map(|&index| Wait { index, is_guess }));
    while let Some(Wait { index, is_guess }) = left.pop() {
        let life = &mut forest.lives[index];
        // Several processes can wait for one. It is visited again only if it proves to be certain.
        if life.is_critical == Some(true) && (is_guess || !life.is_guessed) {
            continue;
        }
        (life.is_critical, life.is_guessed) = (Some(true), is_guess);
        left.extend(chain(forest, index).map(|wait| Wait {
            is_guess: wait.is_guess || is_guess,
            ..wait
        }));
    }
}

fn has_end(forest: &Forest, index: usize) -> bool {
    forest.lives[index].outcome != ProcessOutcome::Unknown
}

/// The processes that `waiter` waited for, one after another.
fn chain(forest: &Forest, waiter: usize) -> impl Iterator<Item = Wait> {
    let (lives, children) = (&forest.lives, &forest.children[waiter]);
    let is_prompt = |index: usize, ended: Nanos| {
        let later = &children[children.partition_point(|&it| lives[it].began < ended)..];
        let exit = matches!(lives[waiter].outcome, ProcessOutcome::Ended(_));
        let next = later.first().map(|&it| lives[it].began);
        let allowed = PROMPT.max(Nanos(lives[index].lifetime().0 / PROMPT_PART));
        next.or(exit.then_some(lives[waiter].ended))
            .is_some_and(|next| next - ended <= allowed)
    };
    let mut wakers = Vec::from_iter(forest.wakers[waiter].iter().filter_map(|&(index, wakeup)| {
        let is_guess = !wakeup.was_waiting_for_child;
        (!is_guess || is_prompt(index, wakeup.time)).then_some(Wait { index, is_guess })
    }));
    let prompt = children
        .iter()
        .filter(|&&it| is_prompt(it, lives[it].ended));
    let is_guess = true;
    let mut others = Vec::from_iter(prompt.map(|&index| Wait { index, is_guess }));
    for waits in [&mut wakers, &mut others] {
        waits.sort_by_key(|it| (Reverse(lives[it.index].ended), it.is_guess));
    }
    // A shell is woken by any child, also while it waits for another. So if the waiter was cut off
    // with a child still running, only the waits after which it forked are known to be over.
    let has_exited =
        matches!(lives[waiter].outcome, ProcessOutcome::Ended(it) if it.code().is_some());
    let outlives = |&it: &usize| lives[it].ended >= lives[waiter].ended;
    let until = match children.last() {
        Some(&last) if !has_exited && children.iter().any(outlives) => lives[last].began,
        _ => lives[waiter].ended,
    };
    // The chain by end time. A child that woke nobody can only fill a gap between those that did.
    let mut chain = BTreeMap::<(Nanos, usize), Wait>::new();
    for wait in wakers.into_iter().chain(others) {
        let life = &lives[wait.index];
        if !matches!(life.outcome, ProcessOutcome::Ended(_)) || life.ended > until {
            continue;
        }
        let next = chain.range_mut((life.began, usize::MAX)..).next();
        match next.filter(|(_, it)| lives[it.index].began < life.ended) {
            None => _ = chain.entry((life.ended, wait.index)).or_insert(wait),
            // This child ended just after the other had woken the waiter, which may have been
            // waiting for either.
            Some((&(ended, _), other)) => {
                other.is_guess |= ended < life.ended && life.ended - ended <= PROMPT;
            }
        }
    }
    chain.into_values()
}
