//! Keeps a mapped file open from when its record is drained until that record is processed.
//!
//! Processing may lag by seconds, and by then a test program may have been deleted or a container
//! removed. The code that takes a pinned file must still check that it is the right one.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rustc_hash::FxHashMap;

use super::mapped::{FileIdentity, MappedCode, open_place, under};
use rtrace_model::Pid;

const LIMIT: usize = 256;

/// A change to an address space, which watchers receive as soon as its record is drained.
#[derive(Clone, Copy)]
pub enum AddressSpaceChange<'a> {
    Mapped(Pid, &'a MappedCode),
    Forked { parent: Pid, child: Pid },
    Ended(Pid),
}

type Watcher = Box<dyn FnMut(AddressSpaceChange<'_>) + Send>;
type PinTable = FxHashMap<(PathBuf, FileIdentity), Arc<File>>;

/// The mapped files that one run is keeping open. Clones share the same table.
#[derive(Clone, Default)]
pub struct Pins(Arc<Mutex<PinTable>>, Arc<Mutex<Vec<Watcher>>>);

fn key(mapped: &MappedCode) -> (PathBuf, FileIdentity) {
    (mapped.path.clone(), mapped.identity.clone())
}

impl Pins {
    fn table(&self) -> MutexGuard<'_, PinTable> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watchers(&self) -> MutexGuard<'_, Vec<Watcher>> {
        self.1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Registers a callback, for work that cannot wait until a mapping's record is processed.
    pub fn watch(&self, watcher: Watcher) {
        self.watchers().push(watcher);
    }

    pub fn tell(&self, change: AddressSpaceChange<'_>) {
        self.watchers()
            .iter_mut()
            .for_each(|watcher| watcher(change));
    }

    pub fn pin(&self, pid: Pid, mapped: &MappedCode) {
        self.tell(AddressSpaceChange::Mapped(pid, mapped));
        let key = key(mapped);
        let has_room = |table: &PinTable| table.len() < LIMIT && !table.contains_key(&key);
        if mapped.identity == FileIdentity::default() || !has_room(&self.table()) {
            return;
        }
        let (start, end) = (mapped.range.start, mapped.range.end);
        let places = [
            format!("/proc/{pid}/map_files/{start:x}-{end:x}").into(),
            under(Path::new(&format!("/proc/{pid}/root")), &mapped.path),
            mapped.path.clone(),
        ];
        if let Some(file) = places.iter().find_map(|place| open_place(place)) {
            self.table().insert(key, Arc::new(file));
        }
    }

    pub fn take(&self, mapped: &MappedCode) -> Option<Arc<File>> {
        self.table().remove(&key(mapped))
    }
}
