//! Reads the task that a runtime is running on a stopped thread.

use std::{
    cell::RefCell,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rtrace_ebpf::runtimes::{
    asyncio::{AsyncioProcess, AsyncioSearch, AsyncioThread},
    go::{self, GoProgram, GoThread},
    tasks::{CurrentTask, TaskSearch, UserMemory},
};
use rustc_hash::FxHashMap;
use zerocopy::{FromZeros, IntoBytes};

use crate::ptrace::{reader::TaskMemory, task::TaskIdentity};
use rtrace_kernel::ptrace::stack_registers;
use rtrace_model::Pid;

#[derive(Clone, Copy)]
pub enum SchedulingProcess {
    Go(GoProgram),
    Asyncio(AsyncioProcess),
}

/// Clones share one table of processes.
#[derive(Clone, Default)]
pub struct TaskReader(Arc<Mutex<FxHashMap<Pid, SchedulingProcess>>>);

impl TaskReader {
    fn processes(&self) -> MutexGuard<'_, FxHashMap<Pid, SchedulingProcess>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, pid: Pid, mut process: SchedulingProcess) {
        let mut processes = self.processes();
        // The mappings that a child inherits are reported as new ones.
        if let (SchedulingProcess::Asyncio(new), Some(SchedulingProcess::Asyncio(old))) =
            (&mut process, processes.get(&pid))
        {
            new.forked_by = old.forked_by;
        }
        processes.insert(pid, process);
    }

    /// Call this when a process exits or calls exec.
    pub fn forget(&self, pid: Pid) {
        self.processes().remove(&pid);
    }

    /// Gives a new process the interpreter of `parent`, which is stopped.
    pub fn inherit(&self, parent: &TaskIdentity, child: Pid) {
        let forking = (child != parent.pid()).then(|| self.current(parent));
        let mut processes = self.processes();
        if let Some(forking) = forking
            && let Some(&SchedulingProcess::Asyncio(mut process)) = processes.get(&parent.pid())
        {
            process.forked_by = forking.map_or(process.forked_by, |it| it.address);
            processes.insert(child, SchedulingProcess::Asyncio(process));
        }
    }

    pub fn current(&self, thread: &TaskIdentity) -> Option<CurrentTask> {
        let mut processes = self.processes();
        let process = processes.get_mut(&thread.pid())?;
        let registers = stack_registers(thread.stopped()).filter(|it| !it.is_compat)?;
        let memory = StoppedMemory(TaskMemory::new(thread.stopped()).into());
        let mut at = TaskSearch::new_zeroed();
        let is_found = match process {
            SchedulingProcess::Go(program) => {
                let thread = GoThread {
                    thread_pointer: registers.thread_pointer,
                    task_register: registers.task_register,
                    id: thread.inner_tid,
                };
                go::find(&memory, program, &thread, &mut at.found)
            }
            SchedulingProcess::Asyncio(process) => {
                let search = AsyncioSearch {
                    memory,
                    process,
                    thread: &mut AsyncioThread::default(),
                    thread_pointer: registers.thread_pointer,
                    at: &mut at,
                };
                search.run()
            }
        };
        is_found.then_some(at.found)
    }
}

struct StoppedMemory(RefCell<TaskMemory>);

impl UserMemory for StoppedMemory {
    fn read<const WORDS: usize>(&self, address: u64, to: &mut [u64; WORDS], len: u16) -> bool {
        let to = &mut to.as_mut_bytes()[..usize::from(len).min(8 * WORDS)];
        let bytes = self.0.borrow_mut().read(address, to.len(), false);
        to.fill(0);
        bytes.map(|bytes| to.copy_from_slice(&bytes)).is_some()
    }
}
