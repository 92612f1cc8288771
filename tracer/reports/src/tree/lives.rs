//! Follows each process from its fork to its exit, in bounded memory.

use std::{collections::BTreeMap, mem};

use rustc_hash::FxHashMap;

use super::{
    cpu::ProcessCpu,
    process::{ProcessLife, ProcessOutcome},
};
use rtrace_analysis::command_lines::CommandLines;
use rtrace_model::{
    CommandLine, CpuReading, Event, EventType, Exit, Fact, Kind, Nanos, Pid, ProcessFact, Task, Tid,
};

/// The event types whose loss makes the tree incomplete.
pub const AFFECTED_BY: [EventType; 4] = [
    EventType::Fork,
    EventType::Exec,
    EventType::Exit,
    EventType::Task,
];
/// The memory budget for exited processes, in bytes: about 200,000 with short command lines.
const MEMORY_BUDGET: usize = 64 << 20;
/// The estimated bytes that one process uses, not counting its command line.
const BYTES_PER_PROCESS: usize = 300;
/// The maximum number of exited threads that wait for their final CPU time reading.
const MAX_EXITING_THREADS: usize = 4096;
/// How long after a thread's exit its final CPU time reading may still arrive.
const FINAL_READING_DELAY: Nanos = Nanos(1_000_000_000);
/// A limit on tracked processes. This and the limit on a process's threads are reached only if
/// exits are missing.
const MAX_PROCESSES: usize = 1 << 19;
const MAX_THREADS: usize = 1 << 17;
/// How many of an exit's wake-ups are kept. The last are kept, as the parent is woken last.
const MAX_WAKEUPS: usize = 4;

/// A process's sequence number, which unlike a pid is never reused. A child's is greater than its
/// parent's, unless both were already running when tracing began.
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Serial(u64);

#[derive(Clone, Copy)]
pub struct Wakeup {
    pub time: Nanos,
    pub was_waiting_for_child: bool,
}

pub struct TrackedProcess {
    pub life: ProcessLife,
    /// The nearest ancestor that has not been evicted.
    pub ancestor: Option<Serial>,
    /// The processes that this one woke as it exited.
    pub woke: Vec<(Serial, Wakeup)>,
    cpu: ProcessCpu,
    /// The process has had an event of its own, which shows that it is being traced.
    is_seen: bool,
    /// The process has exited, or its exit is assumed to be lost. It may be evicted.
    is_over: bool,
}

#[derive(Default)]
pub struct ProcessTracker {
    all: BTreeMap<Serial, TrackedProcess>,
    next: u64,
    /// The latest process with each pid. Exited processes stay, because their threads' exits arrive
    /// in any order.
    by_pid: FxHashMap<Pid, Serial>,
    /// Exited threads that wait for a final CPU time reading, each with its process and last
    /// reading.
    exiting: FxHashMap<(Pid, Tid), (Serial, Nanos)>,
    /// `None` if command lines are hidden.
    commands: Option<CommandLines>,
    /// The bytes of [`MEMORY_BUDGET`] in use.
    used: usize,
    lost: Vec<EventType>,
}

impl TrackedProcess {
    fn size(&self) -> usize {
        BYTES_PER_PROCESS + self.life.command.as_ref().map_or(0, CommandLine::size)
    }

    /// Marks the process as ended with an unknown outcome, because its exit will not be seen.
    /// Returns its size in bytes.
    fn give_up(&mut self) -> usize {
        (self.is_over, self.life.outcome) = (true, ProcessOutcome::Unknown);
        self.cpu.give_up();
        self.size()
    }
}

impl ProcessTracker {
    pub fn new(has_commands: bool) -> Self {
        Self {
            commands: has_commands.then(CommandLines::default),
            ..Self::default()
        }
    }

    pub fn has_gaps(&self) -> bool {
        !self.lost.is_empty()
    }

    pub fn observe(&mut self, event: &Event<'_>) {
        self.commands.iter_mut().for_each(|it| it.observe(event));
        let now = event.ended;
        if let Kind::Lost(lost) = event.kind {
            if AFFECTED_BY.contains(&lost.kind) && !self.lost.contains(&lost.kind) {
                self.lost.push(lost.kind);
            }
        } else if let Kind::Fact(Fact::Process(fact)) = event.kind {
            self.add_fact(fact, now);
        } else if let Some(task) = event.task {
            if let Kind::Fork { pid, tid } = event.kind {
                self.fork(task, pid, tid, now);
            } else if let Kind::Exec { former, .. } = event.kind {
                self.exec(task, former, now);
            } else if let Kind::Exit(exit) = event.kind {
                self.exit(task, exit, now);
            } else if let Kind::Fact(Fact::TaskExists) = event.kind {
                self.alive(task, now).1.cpu.see(task.tid);
            }
        }
    }

    fn command_of(&self, pid: Pid) -> Option<CommandLine> {
        self.commands.as_ref()?.of(pid).cloned()
    }

    fn latest(&mut self, pid: Pid) -> Option<(Serial, &mut TrackedProcess)> {
        let serial = *self.by_pid.get(&pid)?;
        Some((serial, self.all.get_mut(&serial)?))
    }

    fn begin(&mut self, task: Task, now: Nanos) -> &mut TrackedProcess {
        // If the pid's previous process has not ended, its exit was lost.
        if let Some((_, earlier)) = self.latest(task.pid).filter(|(_, it)| !it.is_over) {
            let size = earlier.give_up();
            self.used += size;
        }
        let serial = Serial(self.next);
        self.next += 1;
        self.by_pid.insert(task.pid, serial);
        let life = ProcessLife {
            parent: None,
            command: None,
            execs: 0,
            is_found: false,
            began: now,
            ended: now,
            cpu: None,
            outcome: ProcessOutcome::Running,
            is_critical: None,
            is_guessed: false,
            task,
        };
        self.all.entry(serial).or_insert(TrackedProcess {
            life,
            ancestor: None,
            woke: Vec::new(),
            cpu: ProcessCpu::default(),
            is_seen: false,
            is_over: false,
        })
    }

    /// Finds the running process of `task`, and starts tracking a new one if there is none.
    fn alive(&mut self, task: &Task, now: Nanos) -> (Serial, &mut TrackedProcess) {
        if self.latest(task.pid).is_none_or(|(_, it)| it.is_over) {
            self.begin(leader_of(task), now);
        }
        self.seen(task, now)
    }

    fn seen(&mut self, task: &Task, now: Nanos) -> (Serial, &mut TrackedProcess) {
        if self.latest(task.pid).is_none() {
            self.begin(leader_of(task), now);
        }
        let (serial, process) = self.latest(task.pid).expect("it has just been added");
        if task.tid.0 == task.pid.0 {
            process.life.task.clone_from(task);
        }
        process.is_seen = true;
        process.life.ended = process.life.ended.max(now);
        if process.cpu.threads() > MAX_THREADS {
            process.cpu.give_up();
        }
        (serial, process)
    }

    fn fork(&mut self, parent: &Task, pid: Pid, tid: Tid, now: Nanos) {
        let command = self.command_of(pid);
        let (ancestor, process) = self.alive(parent, now);
        if pid.0 != tid.0 {
            return process.cpu.begin(tid, Nanos(0));
        }
        let task = Task {
            pid,
            tid,
            comm: parent.comm,
            ..Task::default()
        };
        let child = self.begin(task, now);
        (child.ancestor, child.life.parent) = (Some(ancestor), Some(parent.pid));
        child.life.command = command;
        child.cpu.begin(tid, Nanos(0));
    }

    fn exec(&mut self, task: &Task, former: Option<Tid>, now: Nanos) {
        let (_, process) = self.alive(task, now);
        process.life.execs = process.life.execs.saturating_add(1);
        process.life.command = None;
        match former {
            Some(former) => process.cpu.rename(former, task.tid),
            None => process.cpu.see(task.tid),
        }
    }

    fn exit(&mut self, task: &Task, exit: Exit, now: Nanos) {
        let (serial, process) = self.seen(task, now);
        let last = process.cpu.end(task.tid);
        // Threads that exit at the same time can each be flagged as the last.
        if exit.ends_process && !process.life.has_failed() {
            process.life.outcome = ProcessOutcome::Ended(exit.status);
            if !mem::replace(&mut process.is_over, true) {
                let size = process.size();
                self.used += size;
            }
        }
        if self.exiting.len() >= MAX_EXITING_THREADS {
            self.exiting.clear();
        }
        self.exiting
            .extend(last.map(|last| ((task.pid, task.tid), (serial, last))));
    }

    fn add_fact(&mut self, fact: ProcessFact<'_>, time: Nanos) -> Option<()> {
        match fact {
            ProcessFact::ExitWoke {
                pid,
                waiter,
                was_waiting_for_child,
            } => {
                let waiter = self.latest(waiter)?.0;
                // A thread's exit does not count while the rest of its process runs on.
                let woke = &mut self.latest(pid).filter(|(_, it)| it.is_over)?.1.woke;
                if woke.len() == MAX_WAKEUPS {
                    woke.remove(0);
                }
                woke.reserve_exact(1);
                woke.push((
                    waiter,
                    Wakeup {
                        time,
                        was_waiting_for_child,
                    },
                ));
            }
            ProcessFact::Runs { pid, .. } | ProcessFact::Found { pid, .. } => {
                let command = self.command_of(pid);
                let (_, process) = self.latest(pid).filter(|(_, it)| !it.is_over)?;
                process.life.command = command;
                if let ProcessFact::Found { parent, .. } = fact {
                    (process.life.is_found, process.life.parent) = (true, parent);
                }
            }
            ProcessFact::CpuTime {
                pid,
                tid,
                total,
                when,
            } => match when {
                CpuReading::First => self.latest(pid)?.1.cpu.begin(tid, total),
                CpuReading::Last => self.latest(pid)?.1.cpu.read(tid, total),
                CpuReading::Settled => {
                    let (serial, last) = self.exiting.remove(&(pid, tid))?;
                    self.all.get_mut(&serial)?.cpu.add(total - last);
                }
            },
        }
        Some(())
    }

    /// If memory is over budget, evicts exited processes until half of the budget is free, and
    /// returns them. Successful processes go before failed ones, and the shortest first.
    pub fn evict(&mut self) -> Vec<ProcessLife> {
        if self.all.len() > MAX_PROCESSES {
            let unended = self.all.values_mut().filter(|it| !it.is_over);
            let oldest = unended.take(MAX_PROCESSES / 2);
            self.used += oldest.map(TrackedProcess::give_up).sum::<usize>();
        }
        if self.used <= MEMORY_BUDGET {
            return Vec::new();
        }
        // Evict recently exited processes last: their threads may still send exits and readings.
        let latest = self.all.values().map(|it| it.life.ended).max();
        let over = self.all.iter().filter(|(_, it)| it.is_over);
        let mut ranked = Vec::from_iter(over.map(|(serial, it)| {
            let is_recent = latest.unwrap_or_default() - it.life.ended < FINAL_READING_DELAY;
            (is_recent, it.life.has_failed(), it.life.lifetime(), *serial)
        }));
        ranked.sort_unstable();
        let mut gone = BTreeMap::new();
        for (.., serial) in ranked {
            if self.used <= MEMORY_BUDGET / 2 {
                break;
            }
            if let Some(process) = self.all.remove(&serial) {
                self.used = self.used.saturating_sub(process.size());
                gone.insert(serial, process);
            }
        }
        // Map each evicted process to its nearest kept ancestor. Serial order handles parents
        // before their children.
        let (mut kept_ancestors, mut lives) = (FxHashMap::default(), Vec::new());
        let kept = |kept_ancestors: &FxHashMap<Serial, Option<Serial>>,
                    ancestor: Option<Serial>| {
            ancestor.and_then(|ancestor| {
                kept_ancestors
                    .get(&ancestor)
                    .copied()
                    .unwrap_or(Some(ancestor))
            })
        };
        for (serial, process) in gone {
            kept_ancestors.insert(serial, kept(&kept_ancestors, process.ancestor));
            lives.push(self.finalise(process).life);
        }
        for process in self.all.values_mut() {
            process.ancestor = kept(&kept_ancestors, process.ancestor);
        }
        self.by_pid
            .retain(|_, serial| !kept_ancestors.contains_key(serial));
        lives
    }

    fn finalise(&self, mut process: TrackedProcess) -> TrackedProcess {
        let life = &mut process.life;
        life.cpu = process.cpu.total().filter(|_| process.is_seen);
        // An exec that was not seen may have replaced the command line inherited from the parent.
        if life.execs == 0
            && !life.is_found
            && (!process.is_seen || self.lost.contains(&EventType::Exec))
        {
            life.command = None;
        }
        process
    }

    /// Ends tracking, and returns all processes that were not evicted, in serial order.
    pub fn close(mut self, now: Nanos) -> Vec<(Serial, TrackedProcess)> {
        let may_have_ended = [EventType::Exit, EventType::Task]
            .iter()
            .any(|kind| self.lost.contains(kind));
        let mut all = Vec::new();
        for (serial, process) in mem::take(&mut self.all) {
            let mut process = self.finalise(process);
            let life = &mut process.life;
            if !process.is_over {
                // Skip a process forked after the trace ended, while the eBPF programs were being
                // detached.
                if life.began >= now && life.parent.is_none_or(|_| life.is_found) {
                    continue;
                }
                match process.is_seen && !may_have_ended {
                    true => life.ended = now.max(life.began),
                    false => life.outcome = ProcessOutcome::Unknown,
                }
            }
            all.push((serial, process));
        }
        all
    }
}

fn leader_of(task: &Task) -> Task {
    Task {
        tid: Tid(task.pid.0),
        inner: task.inner.map(|(pid, _)| (pid, Tid(pid.0))),
        ..task.clone()
    }
}
