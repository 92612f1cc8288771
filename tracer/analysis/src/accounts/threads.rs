//! What is remembered about each thread and process, to explain the waits of others.
//!
//! Everything here is keyed by tid, because the kernel blocks and wakes threads.

mod row_waits;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use self::row_waits::RowWaits;
use super::{history::ThreadHistory, stretches::Stretches};
use rtrace_model::{Event, Kind, Nanos, Pid, Stack, Task, Tid};

/// How many threads that have exited, or were never traced, are remembered.
const MOST_EXPIRING: usize = 256;

/// Prefixes of the names of threads that switch between tasks without a syscall: those of Java's
/// virtual threads, tokio, async-std, Erlang and .NET.
const TASK_THREADS: [&str; 6] = [
    "ForkJoinPool-",
    "tokio-",
    "async-std/",
    "erts_sched_",
    ".NET TP Worker",
    ".NET ThreadPool",
];

#[derive(Default)]
pub struct KnownThreads {
    threads: FxHashMap<Tid, KnownThread>,
    expiring: VecDeque<Tid>,
    processes: FxHashMap<Pid, KnownProcess>,
}

#[derive(Default)]
pub struct KnownThread {
    pub task: Task,
    pub history: ThreadHistory,
    pub stretches: Stretches,
    /// The stack of the syscall that the thread is blocked in.
    pub stack: Option<Stack>,
    /// The address of the monitor that the thread was seen to wait for, in its current syscall.
    pub monitor: Option<u64>,
    pub row_waits: RowWaits,
    /// The thread works on several things at once, and its stretches do not show when it switches.
    pub interleaves: bool,
    is_expiring: bool,
}

#[derive(Clone, Copy, Default)]
pub struct KnownProcess {
    /// The process listens for clients, or has one.
    pub serves: bool,
    /// Its runtime schedules tasks of its own on all of its threads, as Go does.
    pub runs_tasks: bool,
}

impl KnownThreads {
    /// The thread of an event in the trace. Call this once for each such event.
    #[inline]
    pub fn observe(&mut self, event: &Event<'_>, task: &Task) -> &mut KnownThread {
        if let Kind::Exit(_) = event.kind {
            self.mark_expiring(task.tid);
        }
        if matches!(event.kind, Kind::Exec { .. })
            || matches!(event.kind, Kind::Exit(exit) if exit.ends_process)
        {
            self.processes.remove(&task.pid);
        }
        let thread = self.threads.entry(task.tid).or_default();
        if thread.is_expiring && event.kind.event_type().is_none() {
            *thread = KnownThread::default();
        }
        if thread.task != *task {
            thread.task = task.clone();
        }
        thread.history.since.get_or_insert(event.began);
        thread
    }

    /// A thread that was seen in `/proc`, and need not be traced.
    pub fn found(&mut self, task: &Task) -> &mut KnownThread {
        if !self.threads.contains_key(&task.tid) {
            self.mark_expiring(task.tid);
        }
        let thread = self.threads.entry(task.tid).or_default();
        if thread.history.since.is_none() {
            thread.task = task.clone();
        }
        thread
    }

    fn mark_expiring(&mut self, tid: Tid) {
        self.threads.entry(tid).or_default().is_expiring = true;
        self.expiring.push_back(tid);
        if self.expiring.len() > MOST_EXPIRING
            && let Some(oldest) = self.expiring.pop_front()
            && self.threads.get(&oldest).is_some_and(|it| it.is_expiring)
        {
            self.threads.remove(&oldest);
        }
    }

    /// Starts each history again at `now`, since waits that were lost would count as running.
    pub fn forget_histories(&mut self, now: Nanos) {
        for history in self.threads.values_mut().map(|it| &mut it.history) {
            (history.since, history.current) = (history.since.and(Some(now)), None);
        }
    }

    pub fn get(&self, tid: Tid) -> Option<&KnownThread> {
        self.threads.get(&tid)
    }

    pub fn get_mut(&mut self, tid: Tid) -> Option<&mut KnownThread> {
        self.threads.get_mut(&tid)
    }

    pub fn process(&self, pid: Pid) -> KnownProcess {
        self.processes.get(&pid).copied().unwrap_or_default()
    }

    pub fn process_mut(&mut self, pid: Pid) -> &mut KnownProcess {
        self.processes.entry(pid).or_default()
    }

    /// Whether a thread may switch between jobs unseen, so that none of its time is sure to belong
    /// to any one of them.
    pub fn interleaves(&self, task: &Task) -> bool {
        let is_named = |name: &&str| task.comm.bytes().starts_with(name.as_bytes());
        self.process(task.pid).runs_tasks
            || self.get(task.tid).is_some_and(|it| it.interleaves)
            || TASK_THREADS.iter().any(is_named)
    }
}
