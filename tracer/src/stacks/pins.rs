//! Holds a mapped file from the moment that its record is drained until the record's turn comes.
//!
//! The pipeline may run seconds behind, and by then a test program has been deleted or a container
//! is gone. Whoever takes a pin still verifies the file, so all traces can share one table.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use super::find::{Identity, Mapped, open_place, under};
use crate::model::Pid;

const LIMIT: usize = 256;

type Pins = Vec<(PathBuf, Identity, File)>;

fn pins() -> MutexGuard<'static, Pins> {
    static PINS: Mutex<Pins> = Mutex::new(Vec::new());
    PINS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn position(pins: &Pins, mapped: &Mapped) -> Option<usize> {
    pins.iter()
        .position(|(path, identity, _)| (identity, path) == (&mapped.identity, &mapped.path))
}

pub fn pin(pid: Pid, mapped: &Mapped) {
    if mapped.identity == Identity::default() || position(&pins(), mapped).is_some() {
        return;
    }
    let (start, end) = (mapped.range.start, mapped.range.end);
    let places = [
        format!("/proc/{pid}/map_files/{start:x}-{end:x}").into(),
        under(Path::new(&format!("/proc/{pid}/root")), &mapped.path),
        mapped.path.clone(),
    ];
    if let Some(file) = places.iter().find_map(|place| open_place(place)) {
        let mut pins = pins();
        if pins.len() < LIMIT {
            pins.push((mapped.path.clone(), mapped.identity.clone(), file));
        }
    }
}

pub(super) fn take(mapped: &Mapped) -> Option<File> {
    let mut pins = pins();
    position(&pins, mapped).map(|index| pins.swap_remove(index).2)
}

/// For the end of a trace, when some records never get their turn.
pub fn unpin_all() {
    pins().clear();
}
