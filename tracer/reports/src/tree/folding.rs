//! Folds a tree to fit a screen.
//!
//! Siblings that run one program share a row, and their children are then siblings too. Failures
//! never share a row with successes, nor the critical path with the rest.

use std::{cmp::Reverse, mem};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    forest::Forest,
    process::{ProcessLife, ProcessOutcome, ProcessTotals, TreeRow},
};
use rtrace_model::Nanos;

const SCREEN: usize = 40;
/// So many failures may have a row to themselves. A script's probes fail by the hundred.
const SINGLE_FAILURES: usize = 5;
/// So may a process that lived for one part in this many of the run.
const NOTABLE_PART: u64 = 20;
/// Below this depth, all of a folded row's descendants are taken for its children.
const DEEPEST: usize = 10;

/// A row's depth, and its processes.
type Group = (usize, Vec<usize>);

struct Folding<'a> {
    forest: &'a Forest,
    /// Each has a row to itself.
    singles: FxHashSet<usize>,
    /// Programs that took less time than this in all share a row with each other.
    minor: Nanos,
    deepest: usize,
}

pub fn rows(forest: &Forest, is_whole: bool) -> Vec<TreeRow> {
    let mut folding = Folding {
        forest,
        singles: FxHashSet::default(),
        minor: Nanos(0),
        deepest: DEEPEST,
    };
    if is_whole || forest.lives.len() <= SCREEN {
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
        // Some of the screen is kept for single processes.
        let minors = [run / 256, run / 64, run / 16, run / 4, u64::MAX];
        for minor in minors {
            if self.fits(SCREEN * 3 / 4) {
                break;
            }
            self.minor = Nanos(minor);
        }
        while self.deepest > 1 && !self.fits(SCREEN) {
            self.deepest -= 1;
        }

        // What made a build fail is on its critical path, or came late.
        let mut failed = Vec::from_iter((0..lives.len()).filter(|&it| lives[it].has_failed()));
        failed.sort_by_key(|&it| Reverse((lives[it].is_critical, lives[it].ended)));
        let is_long = |it: &usize| lives[*it].lifetime().0 >= run / NOTABLE_PART;
        let mut long = Vec::from_iter((0..lives.len()).filter(is_long));
        long.sort_by_key(|&it| Reverse((lives[it].is_critical, lives[it].lifetime())));
        let failed = failed.into_iter().take(SINGLE_FAILURES);
        for index in failed.chain(long.into_iter().take(SCREEN)) {
            let lineage = std::iter::successors(Some(index), |&it| self.forest.parents[it]);
            let new = lineage.take_while(|it| !self.singles.contains(it));
            let new = Vec::from_iter(new.take(self.deepest + 2));
            if new.is_empty() || new.len() > self.deepest + 1 {
                continue;
            }
            self.singles.extend(&new);
            if !self.fits(SCREEN) {
                self.singles.retain(|it| !new.contains(it));
            }
        }
    }

    /// The first `most` rows, from the top.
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

    /// Their rows, the last first.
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
                    .entry((program(life), standing(life)))
                    .or_default()
                    .push(index),
            }
        }
        let mut minor = FxHashMap::<_, Vec<usize>>::default();
        for ((_, standing), members) in alike {
            let time = members
                .iter()
                .fold(Nanos(0), |sum, &it| sum + lives[it].lifetime());
            match time < self.minor {
                true => minor.entry(standing).or_default().extend(members),
                false => groups.push(members),
            }
        }
        groups.extend(minor.into_values());
        groups.sort_by_cached_key(|members| Reverse(members.iter().min().copied()));
        groups.into_iter().map(|members| (depth, members)).collect()
    }
}

/// A thread's name is that of its program's file, or of its script's.
fn program(life: &ProcessLife) -> (&[u8], bool) {
    (life.task.comm.bytes(), life.execs == 0)
}

/// What all processes of a row must have in common.
fn standing(life: &ProcessLife) -> impl Eq + std::hash::Hash + use<> {
    (
        life.is_critical,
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
