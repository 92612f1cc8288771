//! Decides which forks, execs and exits a filtered timeline shows.

use std::os::unix::process::ExitStatusExt;

use rustc_hash::FxHashSet;

use rtrace_model::{Event, Kind, Pid};

/// More children than this are remembered only if their exits were lost.
const MOST_CHILDREN: usize = 1 << 17;

/// Keeps the command's start, the end of each target, and the death of any process by a signal.
pub struct LifecycleFilter {
    awaits_command: bool,
    /// `--no-follow`: the exit of a process's last thread may not be seen.
    leaves_threads: bool,
    /// The processes that began during the trace, and so are not its targets.
    children: FxHashSet<Pid>,
}

impl LifecycleFilter {
    pub fn new(shows_command: bool, leaves_threads: bool) -> Self {
        Self {
            awaits_command: shows_command,
            leaves_threads,
            children: FxHashSet::default(),
        }
    }

    /// Must see every fork, exec and exit, in order.
    pub fn shows(&mut self, event: &Event<'_>) -> bool {
        if let Kind::Fork { pid, tid } = event.kind {
            if pid.0 == tid.0 && self.children.len() < MOST_CHILDREN {
                self.children.insert(pid);
            }
            false
        } else if let Kind::Exec { .. } = event.kind {
            std::mem::take(&mut self.awaits_command)
        } else if let (Kind::Exit(exit), Some(task)) = (event.kind, event.task) {
            let is_end = exit.ends_process || self.leaves_threads && task.is_main();
            is_end && (!self.children.remove(&task.pid) || exit.status.signal().is_some())
        } else {
            true
        }
    }
}
