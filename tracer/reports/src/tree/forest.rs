//! Links processes to their parents and children.

use rustc_hash::FxHashMap;

use super::{
    lives::{Serial, TrackedProcess, Wakeup},
    process::ProcessLife,
};

/// Processes are identified by their index in `lives`. Each list is in order of start time.
pub struct Forest {
    pub lives: Vec<ProcessLife>,
    pub roots: Vec<usize>,
    pub children: Vec<Vec<usize>>,
    pub parents: Vec<Option<usize>>,
    /// For each process, those whose exits woke it. They need not be its own forks: it may have
    /// adopted them, or have been reading their output.
    pub wakers: Vec<Vec<(usize, Wakeup)>>,
}

impl Forest {
    pub fn new(processes: Vec<(Serial, TrackedProcess)>) -> Self {
        let found = processes
            .iter()
            .enumerate()
            .filter(|(_, it)| it.1.life.is_found);
        let found = FxHashMap::from_iter(found.map(|(index, it)| (it.1.life.task.pid, index)));
        let parent_of = |(_, process): &(Serial, TrackedProcess)| match process.ancestor {
            Some(ancestor) => processes.binary_search_by_key(&ancestor, |it| it.0).ok(),
            // Processes that were already running arrive in any order, so they are linked here,
            // once all are known.
            None if process.life.is_found => found.get(&process.life.parent?).copied(),
            None => None,
        };
        let mut parents = Vec::from_iter(processes.iter().map(parent_of));
        break_cycles(&mut parents);
        let (mut roots, mut children) = (Vec::new(), vec![Vec::new(); parents.len()]);
        for (index, parent) in parents.iter().enumerate() {
            parent
                .map_or(&mut roots, |it| &mut children[it])
                .push(index);
        }
        let mut wakers = vec![Vec::new(); parents.len()];
        for (index, (_, process)) in processes.iter().enumerate() {
            for &(waiter, wakeup) in &process.woke {
                if let Ok(waiter) = processes.binary_search_by_key(&waiter, |it| it.0) {
                    wakers[waiter].push((index, wakeup));
                }
            }
        }
        Self {
            wakers,
            lives: processes.into_iter().map(|(_, it)| it.life).collect(),
            roots,
            children,
            parents,
        }
    }
}

/// Removes cycles. A reused pid or a damaged file can make a process its own ancestor.
fn break_cycles(parents: &mut [Option<usize>]) {
    let mut reached_from = vec![None; parents.len()];
    for start in 0..parents.len() {
        let mut next = Some(start);
        while let Some(index) = next {
            if let Some(earlier) = reached_from[index] {
                parents[index].take_if(|_| earlier == start);
                break;
            }
            (reached_from[index], next) = (Some(start), parents[index]);
        }
    }
}
