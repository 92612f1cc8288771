//! A process's command line and CPU time.

use std::sync::Arc;

use super::{Nanos, Pid, Tid};

/// What a process runs, as `ps` shows it. The bytes are the traced program's, so any at all.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct CommandLine {
    /// Each is ended by NUL, unless it is cut.
    words: Arc<[u8]>,
    pub is_cut: bool,
}

/// What a record says of a process. Its event has no task, since it may come after the task's exit.
#[derive(Clone, Copy, Debug)]
pub enum ProcessFact<'a> {
    /// It has just made an exec.
    Runs { pid: Pid, words: Words<'a> },
    /// It was running before it was followed.
    Found {
        pid: Pid,
        parent: Option<Pid>,
        words: Words<'a>,
    },
    /// All that one of its threads has had.
    CpuTime {
        pid: Pid,
        tid: Tid,
        total: Nanos,
        when: CpuReading,
    },
}

/// A [`CommandLine`] that is still in its record. It is empty if it could not be read.
#[derive(Clone, Copy, Debug)]
pub struct Words<'a> {
    pub bytes: &'a [u8],
    pub is_cut: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum CpuReading {
    /// As the thread began to be followed.
    First,
    /// At its exit, or at the end of the run.
    Last,
    /// After its exit. It corrects the last.
    Settled,
}

impl CommandLine {
    /// `None` if it could not be read.
    pub fn new(Words { bytes, is_cut }: Words<'_>) -> Option<Self> {
        (!bytes.is_empty()).then(|| Self {
            words: bytes.into(),
            is_cut,
        })
    }

    pub fn words(&self) -> impl Iterator<Item = &[u8]> + Clone {
        let words = self.words.strip_suffix(&[0]).unwrap_or(&self.words);
        words.split(|byte| *byte == 0)
    }

    pub fn size(&self) -> usize {
        self.words.len()
    }
}
