//! Keeps a mapped file open from when its record is drained until that record is processed.
//!
//! Processing may lag by seconds, and by then a test program may have been deleted or a container
//! removed. The code that takes a pinned file must still check that it is the right one.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use rustc_hash::FxHashMap;

use super::{
    changes::TaskChanges,
    mapped::{FileIdentity, MappedCode, open_place, under},
};
use rtrace_model::Pid;

const LIMIT: usize = 256;

type MappingWatcher = Box<dyn FnMut(Pid, &MappedCode) + Send>;
type TaskWatcher = Box<dyn Fn(TaskChanges) + Send + Sync>;
type PinTable = FxHashMap<(PathBuf, FileIdentity), Arc<File>>;

/// The mapped files that one run is keeping open. Clones share the same table.
#[derive(Clone, Default)]
pub struct Pins {
    table: Arc<Mutex<PinTable>>,
    watchers: Arc<Mutex<Vec<MappingWatcher>>>,
    task_watcher: Arc<OnceLock<TaskWatcher>>,
}

fn key(mapped: &MappedCode) -> (PathBuf, FileIdentity) {
    (mapped.path.clone(), mapped.identity.clone())
}

impl Pins {
    fn table(&self) -> MutexGuard<'_, PinTable> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watchers(&self) -> MutexGuard<'_, Vec<MappingWatcher>> {
        self.watchers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Registers a callback, for work that cannot wait until a mapping's record is processed.
    pub fn watch(&self, watcher: MappingWatcher) {
        self.watchers().push(watcher);
    }

    /// Registers the one callback that gets the tasks' changes after each pass of the drain.
    pub fn watch_tasks(&self, watcher: TaskWatcher) {
        _ = self.task_watcher.set(watcher);
    }

    pub fn task_watcher(&self) -> Option<&TaskWatcher> {
        self.task_watcher.get()
    }

    pub fn pin(&self, pid: Pid, mapped: &MappedCode) {
        self.watchers()
            .iter_mut()
            .for_each(|watcher| watcher(pid, mapped));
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
