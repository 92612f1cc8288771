//! Walks the frames of a thread's interpreter and reads its task, while the thread is stopped or in a syscall.

mod python;
mod tasks;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rtrace_ebpf::{
    record::Header,
    runtimes::{InterpreterProcess, python::PythonProcess},
};
use rustc_hash::FxHashMap;

use self::tasks::{SchedulingProcess, TaskReader};
use super::record_queue::RecordQueue;
use rtrace_model::Pid;

/// Clones share one table of processes.
#[derive(Clone, Default)]
pub struct InterpreterWalker {
    processes: Arc<Mutex<FxHashMap<Pid, PythonProcess>>>,
    python: python::PythonWalker,
    pub tasks: TaskReader,
}

impl InterpreterWalker {
    fn processes(&self) -> MutexGuard<'_, FxHashMap<Pid, PythonProcess>> {
        self.processes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, pid: Pid, process: InterpreterProcess) {
        match process {
            InterpreterProcess::Python(process) => _ = self.processes().insert(pid, process),
            InterpreterProcess::Asyncio(it) => self.tasks.add(pid, SchedulingProcess::Asyncio(it)),
            InterpreterProcess::Go { program, .. } => {
                self.tasks.add(pid, SchedulingProcess::Go(program))
            }
        }
    }

    pub fn inherit(&self, parent: Pid, child: Pid) {
        let mut processes = self.processes();
        if let Some(&process) = processes.get(&parent) {
            processes.insert(child, process);
        }
    }

    pub fn forget(&self, pid: Pid) {
        self.processes().remove(&pid);
        self.tasks.forget(pid);
    }

    /// Sends the interpreter's records that must precede the stack snapshot with this header.
    pub fn walk(&self, snapshot: Header, thread_pointer: u64, queue: &RecordQueue) {
        // Sending may wait for the drain thread, which calls `add`, so the lock is released first.
        let process = self.processes().get(&Pid(snapshot.task.pid)).copied();
        if let Some(process) = process {
            self.python.walk(&process, snapshot, thread_pointer, queue);
        }
    }
}
