//! What `/proc` says of one task.

use std::{fs, path::PathBuf, sync::LazyLock};

use super::processes;
use crate::model::Tid;

/// `None` if `/proc` is missing, or is that of another pid namespace.
pub fn path_of(tid: Tid, name: &str) -> Option<PathBuf> {
    static IS_OURS: LazyLock<bool> = LazyLock::new(processes::is_ours);
    IS_OURS.then(|| format!("/proc/{tid}/{name}").into())
}

/// One of a task's files. It is empty if it cannot be read.
pub fn text_of(tid: Tid, name: &str) -> String {
    let bytes = path_of(tid, name).and_then(|path| fs::read(path).ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

/// Lines of the form `key: value`.
pub struct TaskStatus(String);

impl TaskStatus {
    pub fn of(tid: Tid) -> Self {
        Self(text_of(tid, "status"))
    }

    pub fn of_descriptor(tid: Tid, fd: i32) -> Self {
        Self(text_of(tid, &format!("fdinfo/{fd}")))
    }

    /// It is empty if there is no such line.
    pub fn text(&self, key: &str) -> &str {
        let value = self
            .0
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        value.unwrap_or_default().trim()
    }

    pub fn numbers(&self, key: &str) -> impl Iterator<Item = u32> {
        self.text(key)
            .split_whitespace()
            .map_while(|word| word.parse().ok())
    }

    pub fn hex(&self, key: &str) -> Option<u64> {
        u64::from_str_radix(self.text(key), 16).ok()
    }

    pub fn has_ended(&self) -> bool {
        self.text("State").starts_with(['Z', 'X'])
    }
}
