//! Lists the waiting tasks of a running process, whatever its runtimes.

use super::{
    groups::{TaskGroups, TaskVisitor},
    interface::TaskLister,
    list::RUNTIMES,
    memory::{Interruption, ProcessMemory},
};
use crate::live::LiveThread;
use rtrace_kernel::{clock, mappings::mappings_of, processes};
use rtrace_model::{Pid, Stack, TaskRuntime, Tid};

/// Reads processes' tasks. It remembers what it learnt from their binaries.
pub struct SuspendedTasks(Vec<Box<dyn TaskLister>>);

/// The waiting tasks of one runtime in one process.
pub struct WaitingTasks {
    pub runtime: TaskRuntime,
    /// Each stack with its count, the largest first; or why the tasks cannot be read.
    pub groups: Result<Vec<(Stack, u64)>, String>,
}

impl Default for SuspendedTasks {
    fn default() -> Self {
        Self(RUNTIMES.iter().filter_map(|it| it.task_lister()).collect())
    }
}

impl SuspendedTasks {
    /// One entry for each runtime that the process has. `None` if the process exited meanwhile, or
    /// `should_stop` returned true.
    pub fn of(&mut self, pid: Pid, should_stop: &dyn Fn() -> bool) -> Option<Vec<WaitingTasks>> {
        self.read(pid, should_stop, None)
    }

    /// Like [`Self::of`], but reads only the tasks that `visitor` wants, and shows it each of those.
    pub fn visit(
        &mut self,
        pid: Pid,
        should_stop: &dyn Fn() -> bool,
        visitor: &mut dyn TaskVisitor,
    ) -> Option<Vec<WaitingTasks>> {
        self.read(pid, should_stop, Some(visitor))
    }

    fn read(
        &mut self,
        pid: Pid,
        should_stop: &dyn Fn() -> bool,
        mut visitor: Option<&mut dyn TaskVisitor>,
    ) -> Option<Vec<WaitingTasks>> {
        let with_mappings = |tid| Some((tid, mappings_of(pid, tid))).filter(|it| !it.1.is_empty());
        // The leader may have ended before the other threads.
        let (tid, mappings) = with_mappings(Tid(pid.0)).or_else(|| {
            let threads = processes::threads_of(pid).ok()?;
            threads.into_iter().find_map(with_mappings)
        })?;
        let time = clock::now();
        let memory = ProcessMemory::new(LiveThread { pid, tid, time }, should_stop);
        let mut all = Vec::new();
        for lister in &mut self.0 {
            let mut groups = TaskGroups::new(visitor.as_mut().map(|it| &mut **it as _));
            let listed = lister.list(&memory, &mappings, &mut groups);
            let groups = match (listed, memory.interruption()) {
                (_, Some(Interruption::Exited | Interruption::Stopped)) => return None,
                (Ok(false), _) => continue,
                (_, Some(Interruption::Forbidden)) => {
                    Err("reading its memory needs its own user, or CAP_SYS_PTRACE".to_owned())
                }
                (listed, None) => listed.map(|_| groups.finish()),
            };
            let runtime = lister.runtime();
            all.push(WaitingTasks { runtime, groups });
        }
        Some(all)
    }
}
