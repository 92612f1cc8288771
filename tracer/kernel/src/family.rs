//! Lists the descendants of processes, from a snapshot of `/proc`.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{processes, status::TaskStatus};
use rtrace_model::{Pid, Tid};

/// How many times to list the descendants when attaching, to catch children that were forked before
/// their parent was attached to. Later children are followed anyway. The number is fixed because
/// the list of a busy process tree never stops changing.
pub const LISTINGS: usize = 4;

/// Running processes that the user has named.
#[derive(Clone, Debug)]
pub struct ProcessSet {
    pub named: Vec<Pid>,
    pub has_descendants: bool,
}

impl ProcessSet {
    /// The named processes, followed by their current descendants if those are wanted.
    pub fn list(&self) -> Vec<Pid> {
        [&self.named[..], &self.descendants(&[])].concat()
    }

    /// The current descendants, if those are wanted, with parents before their children. Leaves out
    /// rtrace, the processes in `spared`, and the descendants of either.
    pub fn descendants(&self, spared: &[Pid]) -> Vec<Pid> {
        match self.has_descendants {
            true => descendants_of(&self.named, spared),
            false => Vec::new(),
        }
    }
}

fn descendants_of(roots: &[Pid], spared: &[Pid]) -> Vec<Pid> {
    if roots.is_empty() {
        return Vec::new();
    }
    let own = Pid(std::process::id());
    let mut children = FxHashMap::<Pid, Vec<Pid>>::default();
    for pid in processes::all().filter(|pid| *pid != own) {
        if let Some(parent) = processes::parent_of(&pid)
            && !roots.contains(&pid)
            && !spared.contains(&pid)
        {
            children.entry(parent).or_default().push(pid);
        }
    }
    let (mut family, mut next) = (roots.to_vec(), 0);
    while let Some(member) = family.get(next) {
        next += 1;
        family.extend(children.remove(member).into_iter().flatten());
    }
    family.split_off(roots.len())
}

/// Counts the live descendants of `roots`. Zombies do not count, nor do rtrace's own ancestors,
/// such as the `sudo` or the script through which one of `roots` started rtrace.
pub fn count_working_descendants(roots: &[Pid]) -> usize {
    let mut others = descendants_of(roots, &[]);
    let (mut ancestors, mut next) = (FxHashSet::default(), Some(Pid(std::process::id())));
    while let Some(pid) = next.filter(|pid| ancestors.insert(*pid)) {
        next = processes::parent_of(&pid);
    }
    others.retain(|pid| {
        let status = TaskStatus::of(Tid(pid.0));
        let threads = status.numbers("Threads").next().unwrap_or(0);
        !ancestors.contains(pid) && threads > u32::from(status.has_ended())
    });
    others.len()
}
