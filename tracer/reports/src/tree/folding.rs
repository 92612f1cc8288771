//! Folds a tree to fit a screen.
//!
//! Siblings that run the same program share a row, and all their children are then treated as
//! siblings. Failed processes never share a row with successful ones, nor processes on the critical
//! path with those off it.

use std::{cmp::Reverse, mem};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    forest::Forest,
    process::{ProcessLife, ProcessOutcome, ProcessTotals, TreeRow},
};
use rtrace_model::Nanos;

const SCREEN_ROWS: usize = 40;
/// At most this many failed processes get their own row. Configure scripts run hundreds of checks
/// that fail.
const SINGLE_FAILURES: usize = 5;
/// A process may get its own row if its lifetime is at least the run's length divided by this.
const NOTABLE_PART: u64 = 20;
/// The maximum depth of a folded tree. Deeper processes are shown at this depth.
const MAX_DEPTH: usize = 10;

/// A row's depth, and the indices of its processes.
type Group = (usize, Vec<usize>);

struct Folding<'a> {
    forest: &'a Forest,
    /// The processes that each get their own row.
    singles: FxHashSet<usize>,
    /// Sibling programs whose total lifetime is below this are merged into one row.
    minor: Nanos,
    deepest: usize,
}

pub fn rows(forest: &Forest, is_whole: bool) -> Vec<TreeRow> {
    let mut folding = Folding {
        forest,
        singles: FxHashSet::default(),
        minor: Nanos(0),
        deepest: MAX_DEPTH,
    };
    if is_whole || forest.lives.len() <= SCREEN_ROWS {
        folding.singles.extend(0..forest.lives.len());
        folding.deepest = usize::MAX;
    } else {
        folding.fit();
    }
    let groups = folding.groups(usize::MAX).into_iter();
    groups.filter_map(|group| row(forest, group)).collect()
}

impl Folding<'_> {
    fn fits(&self, rows: usize) -> bool {
        self.groups(rows + 1).len() <= rows
    }

    fn fit(&mut self) {
        let lives = &self.forest.lives;
        let run = lives.iter().map(ProcessLife::lifetime).max();
        let run = run.unwrap_or_default().0;
        // Aim for three quarters of the screen, to leave rows for individual processes.
        let minors = [run / 256, run / 64, run / 16, run / 4, u64::MAX];
        for minor in minors {
            if self.fits(SCREEN_ROWS * 3 / 4) {
                break;
            }
            self.minor = Nanos(minor);
        }
        while self.deepest > 1 && !self.fits(SCREEN_ROWS) {
            self.deepest -= 1;
        }

        // The failure that broke a build is usually on the critical path, or among the last.
        let mut failed = Vec::from_iter((0..lives.len()).filter(|&it| lives[it].has_failed()));
        failed.sort_by_key(|&it| Reverse((lives[it].is_critical, lives[it].ended)));
        let is_long = |it: &usize| lives[*it].lifetime().0 >= run / NOTABLE_PART;
        let mut long = Vec::from_iter((0..lives.len()).filter(is_long));
        long.sort_by_key(|&it| Reverse((lives[it].is_critical, lives[it].lifetime())));
        let failed = failed.into_iter().take(SINGLE_FAILURES);
        for index in failed.chain(long.into_iter().take(SCREEN_ROWS)) {
            let lineage = std::iter::successors(Some(index), |&it| self.forest.parents[it]);
            let new = lineage.take_while(|it| !self.singles.contains(it));
            let new = Vec::from_iter(new.take(self.deepest + 2));
            if new.is_empty() || new.len() > self.deepest + 1 {
                continue;
            }
            self.singles.extend(&new);
            if !self.fits(SCREEN_ROWS) {
                self.singles.retain(|it| !new.contains(it));
            }
        }
    }

    /// The first `most` rows, in display order.
    fn groups(&self, most: usize) -> Vec<Group> {
        let (mut done, mut left) = (Vec::new(), self.siblings(0, self.forest.roots.clone()));
        while let Some((depth, members)) = left.pop().filter(|_| done.len() < most) {
            if depth < self.deepest {
                let children = members.iter().flat_map(|&it| &self.forest.children[it]);
                left.extend(self.siblings(depth + 1, children.copied().collect()));
            }
            done.push((depth, members));
        }
        done
    }

    /// Groups sibling processes into rows, and returns the rows in reverse display order.
    fn siblings(&self, depth: usize, mut members: Vec<usize>) -> Vec<Group> {
        let Forest {
            lives, children, ..
        } = self.forest;
        let mut next = 0;
        while let Some(&member) = members.get(next).filter(|_| depth == self.deepest) {
            next += 1;
            members.extend(&children[member]);
        }
        members.sort_unstable();
        let (mut groups, mut alike) = (Vec::new(), FxHashMap::<_, Vec<usize>>::default());
        for index in members {
            let life = &lives[index];
            match self.singles.contains(&index) {
                true => groups.push(vec![index]),
                false => alike
                    .entry((program(life), row_class(life)))
                    .or_default()
                    .push(index),
            }
        }
        let mut minor = FxHashMap::<_, Vec<usize>>::default();
        for ((_, row_class), members) in alike {
            let time = members
                .iter()
                .map(|&it| lives[it].lifetime())
                .sum::<Nanos>();
            match time < self.minor {
                true => minor.entry(row_class).or_default().extend(members),
                false => groups.push(members),
            }
        }
        groups.extend(minor.into_values());
        groups.sort_by_cached_key(|members| Reverse(members.iter().min().copied()));
        groups.into_iter().map(|members| (depth, members)).collect()
    }
}

/// Identifies a process's program: its `comm`, which is the name of the executable or script, and
/// whether it is a fork that never called exec.
fn program(life: &ProcessLife) -> (&[u8], bool) {
    (life.task.comm.bytes(), life.execs == 0)
}

/// The properties that all processes in a row must share.
fn row_class(life: &ProcessLife) -> impl Eq + std::hash::Hash + use<> {
    (
        life.is_critical.map(|it| (it, life.is_guessed)),
        life.has_failed(),
        mem::discriminant::<ProcessOutcome>(&life.outcome),
    )
}

fn row(forest: &Forest, (depth, members): Group) -> Option<TreeRow> {
    let lives = members.iter().map(|&index| &forest.lives[index]);
    let longest = lives.clone().max_by_key(|life| life.lifetime())?;
    let mut totals = ProcessTotals::default();
    lives.clone().for_each(|life| totals.add(life));
    let mut spans = Vec::from_iter(lives.clone().map(|life| (life.began, life.ended)));
    spans.sort_unstable();
    Some(TreeRow {
        depth,
        totals,
        spans,
        is_mixed: lives.clone().any(|life| program(life) != program(longest)),
        has_mixed_outcomes: lives.clone().any(|life| life.outcome != longest.outcome),
        longest: longest.clone(),
    })
}
