//! A process's command line, its CPU time, and who waited for it.

use std::sync::Arc;

use super::{Nanos, Pid, Tid};

/// A process's arguments, as `ps` shows them. The traced program controls them, so they may contain
/// any bytes.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct CommandLine {
    /// The arguments, each terminated by NUL. The last has no NUL if it was truncated.
    words: Arc<[u8]>,
    pub is_cut: bool,
}

/// Information about a process. The event that carries it has no task, because it may arrive after
/// the task's exit.
#[derive(Clone, Copy, Debug)]
pub enum ProcessFact<'a> {
    /// The process has just called exec, and has this command line.
    Runs { pid: Pid, words: Words<'a> },
    /// The process was already running when rtrace began to trace it.
    Found {
        pid: Pid,
        parent: Option<Pid>,
        words: Words<'a>,
    },
    /// The total CPU time that one thread has used since it started.
    CpuTime {
        pid: Pid,
        tid: Tid,
        total: Nanos,
        when: CpuReading,
    },
    /// The exit of one of the process's threads woke the process `waiter`.
    ExitWoke {
        pid: Pid,
        waiter: Pid,
        /// The waiter was asleep in a syscall that waits for a child, such as `wait4`.
        was_waiting_for_child: bool,
    },
}

/// A [`CommandLine`] borrowed from its record. Empty if the command line could not be read.
#[derive(Clone, Copy, Debug)]
pub struct Words<'a> {
    pub bytes: &'a [u8],
    pub is_cut: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum CpuReading {
    /// Read when rtrace began to trace the thread.
    First,
    /// Read at the thread's exit, or at the end of the run.
    Last,
    /// Read after the thread's exit, to correct [`Self::Last`].
    Settled,
}

impl CommandLine {
    /// Copies a command line from its record. Returns `None` if it could not be read.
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
