//! The processes that descend from others, as `/proc` has them at one moment.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{processes, status::TaskStatus};
use rtrace_model::{Pid, Tid};

/// How often a family is listed, for the children that were forked while their parents were being
/// attached to. A child forked after that is followed anyway, so a busy family never stops changing.
pub const LISTINGS: usize = 4;

/// Running processes that the user has named.
#[derive(Clone, Debug)]
pub struct ProcessSet {
    pub named: Vec<Pid>,
    pub has_descendants: bool,
}

impl ProcessSet {
    /// Those that are named, and then their descendants as they are now.
    pub fn list(&self) -> Vec<Pid> {
        [&self.named[..], &self.descendants(&[])].concat()
    }

    /// Parents come before their children. Never rtrace or one of `spared`, nor what descends from those.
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

/// Zombies do not count, nor does the `sudo` or the script by which one of `roots` has run rtrace.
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
