//! Holds a mapped file from the moment that its record is drained until the record's turn comes.
//!
//! The pipeline may run seconds behind, and by then a test program has been deleted or a container
//! is gone. Whoever takes a pin still verifies the file.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use rustc_hash::FxHashMap;

use super::mapped::{FileIdentity, MappedCode, open_place, under};
use crate::model::Pid;

const LIMIT: usize = 256;

type Watcher = Box<dyn Fn(Pid, &MappedCode) + Send + Sync>;
type PinTable = FxHashMap<(PathBuf, FileIdentity), Arc<File>>;

/// The pins of one run. Clones share them.
#[derive(Clone, Default)]
pub struct Pins(Arc<Mutex<PinTable>>, Arc<OnceLock<Watcher>>);

fn key(mapped: &MappedCode) -> (PathBuf, FileIdentity) {
    (mapped.path.clone(), mapped.identity.clone())
}

impl Pins {
    fn table(&self) -> MutexGuard<'_, PinTable> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For what cannot wait for a mapping's turn: `watcher` is shown each as soon as it is drained.
    pub fn watch(&self, watcher: Watcher) {
        _ = self.1.set(watcher);
    }

    pub fn pin(&self, pid: Pid, mapped: &MappedCode) {
        if let Some(watcher) = self.1.get() {
            watcher(pid, mapped);
        }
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
