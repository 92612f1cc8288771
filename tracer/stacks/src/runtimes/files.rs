//! A cache of what a runtime has learnt from each mapped file.

use std::{collections::hash_map::Entry, path::PathBuf};

use rustc_hash::FxHashMap;

use crate::elf::{file::Elf, find::open_elf};
use rtrace_kernel::mappings::{FileIdentity, MappedCode};
use rtrace_model::Pid;

const FILES_LIMIT: usize = 4096;

pub struct KnownFiles<T>(FxHashMap<(PathBuf, FileIdentity), Option<T>>);

impl<T> Default for KnownFiles<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T> KnownFiles<T> {
    /// What `learn` made of the file, which it is given only once. `None` for a file that cannot be
    /// opened.
    pub fn of(
        &mut self,
        pid: Pid,
        mapped: &MappedCode,
        learn: impl FnOnce(Elf) -> Option<T>,
    ) -> Option<&T> {
        if mapped.identity.inode == 0 {
            return None;
        }
        if self.0.len() == FILES_LIMIT {
            self.0.clear();
        }
        match self.0.entry((mapped.path.clone(), mapped.identity.clone())) {
            Entry::Occupied(known) => known.into_mut().as_ref(),
            Entry::Vacant(new) => new.insert(learn(open_elf(mapped, &[pid])?)).as_ref(),
        }
    }

    /// Forgets the files that gave a value, if there are more than `most`.
    pub fn shrink_to(&mut self, most: usize) {
        if self.0.values().flatten().count() > most {
            self.0.retain(|_, value| value.is_none());
        }
    }
}
