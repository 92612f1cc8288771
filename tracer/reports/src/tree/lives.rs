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

/// The losses that take from a tree.
pub const AFFECTED_BY: [EventType; 4] = [
    EventType::Fork,
    EventType::Exec,
    EventType::Exit,
    EventType::Task,
];
/// For processes that have ended: some 200,000 with short command lines.
const ROOM: usize = 64 << 20;
/// What one takes of it, besides its command line.
const OVERHEAD: usize = 300;
/// No more threads than this are between their exit and their last instruction.
const MOST_DYING: usize = 4096;
/// How long that may take.
const SETTLING: Nanos = Nanos(1_000_000_000);
/// Only where exits are missing can there be more of these.
const MOST_PROCESSES: usize = 1 << 19;
const MOST_THREADS: usize = 1 << 17;

/// Unlike a pid it is never used again. A child's is above its parent's, unless both were found.
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Serial(u64);

pub struct TrackedProcess {
    pub life: ProcessLife,
    /// The nearest ancestor that is kept.
    pub above: Option<Serial>,
    cpu: ProcessCpu,
    /// It has had an event of its own, so it is followed.
    is_seen: bool,
    /// No more can come of it.
    is_over: bool,
}

#[derive(Default)]
pub struct Lives {
    all: BTreeMap<Serial, TrackedProcess>,
    next: u64,
    /// The latest with each pid. It may have ended: the exits of its threads come in any order.
    by_pid: FxHashMap<Pid, Serial>,
    /// Each with its last reading of CPU time.
    dying: FxHashMap<(Pid, Tid), (Serial, Nanos)>,
    /// `None` if they are not wanted.
    commands: Option<CommandLines>,
    /// Of [`ROOM`].
    used: usize,
    lost: Vec<EventType>,
}

impl TrackedProcess {
    fn size(&self) -> usize {
        OVERHEAD + self.life.command.as_ref().map_or(0, CommandLine::size)
    }

    /// Its exit will not be seen. Returns its size.
    fn give_up(&mut self) -> usize {
        (self.is_over, self.life.outcome) = (true, ProcessOutcome::Unknown);
        self.cpu.give_up();
        self.size()
    }
}

impl Lives {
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
            self.learn(fact);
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
        // The pid is used again, so the exit of its last holder was lost.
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
            task,
        };
        self.all.entry(serial).or_insert(TrackedProcess {
            life,
            above: None,
            cpu: ProcessCpu::default(),
            is_seen: false,
            is_over: false,
        })
    }

    /// The process of a task that is alive.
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
        if process.cpu.threads() > MOST_THREADS {
            process.cpu.give_up();
        }
        (serial, process)
    }

    fn fork(&mut self, parent: &Task, pid: Pid, tid: Tid, now: Nanos) {
        let command = self.command_of(pid);
        let (above, process) = self.alive(parent, now);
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
        (child.above, child.life.parent) = (Some(above), Some(parent.pid));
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
        // Threads that end together can each take itself for the last.
        if exit.ends_process && !process.life.has_failed() {
            process.life.outcome = ProcessOutcome::Ended(exit.status);
            if !mem::replace(&mut process.is_over, true) {
                let size = process.size();
                self.used += size;
            }
        }
        if self.dying.len() >= MOST_DYING {
            self.dying.clear();
        }
        self.dying
            .extend(last.map(|last| ((task.pid, task.tid), (serial, last))));
    }

    fn learn(&mut self, fact: ProcessFact<'_>) -> Option<()> {
        match fact {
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
                    let (serial, last) = self.dying.remove(&(pid, tid))?;
                    self.all.get_mut(&serial)?.cpu.add(total - last);
                }
            },
        }
        Some(())
    }

    /// If there is no more room, takes out half of the processes that have ended: those that
    /// succeeded before those that failed, and the shortest first.
    pub fn make_room(&mut self) -> Vec<ProcessLife> {
        if self.all.len() > MOST_PROCESSES {
            let unended = self.all.values_mut().filter(|it| !it.is_over);
            let oldest = unended.take(MOST_PROCESSES / 2);
            self.used += oldest.map(TrackedProcess::give_up).sum::<usize>();
        }
        if self.used <= ROOM {
            return Vec::new();
        }
        // The threads of the very latest may have exits and readings still to come.
        let latest = self.all.values().map(|it| it.life.ended).max();
        let over = self.all.iter().filter(|(_, it)| it.is_over);
        let mut ranked = Vec::from_iter(over.map(|(serial, it)| {
            let is_recent = latest.unwrap_or_default() - it.life.ended < SETTLING;
            (is_recent, it.life.has_failed(), it.life.lifetime(), *serial)
        }));
        ranked.sort_unstable();
        let mut gone = BTreeMap::new();
        for (.., serial) in ranked {
            if self.used <= ROOM / 2 {
                break;
            }
            if let Some(process) = self.all.remove(&serial) {
                self.used = self.used.saturating_sub(process.size());
                gone.insert(serial, process);
            }
        }
        // In order of serial, a parent has its own place before any child asks for it.
        let (mut heirs, mut lives) = (FxHashMap::default(), Vec::new());
        let kept = |heirs: &FxHashMap<Serial, Option<Serial>>, above: Option<Serial>| {
            above.and_then(|above| heirs.get(&above).copied().unwrap_or(Some(above)))
        };
        for (serial, process) in gone {
            heirs.insert(serial, kept(&heirs, process.above));
            lives.push(self.settled(process).life);
        }
        for process in self.all.values_mut() {
            process.above = kept(&heirs, process.above);
        }
        self.by_pid.retain(|_, serial| !heirs.contains_key(serial));
        lives
    }

    fn settled(&self, mut process: TrackedProcess) -> TrackedProcess {
        let life = &mut process.life;
        life.cpu = process.cpu.total().filter(|_| process.is_seen);
        // What it has from its parent may have been replaced.
        if life.execs == 0
            && !life.is_found
            && (!process.is_seen || self.lost.contains(&EventType::Exec))
        {
            life.command = None;
        }
        process
    }

    /// All that are kept, in order.
    pub fn close(mut self, now: Nanos) -> Vec<(Serial, TrackedProcess)> {
        let may_have_ended = [EventType::Exit, EventType::Task]
            .iter()
            .any(|kind| self.lost.contains(kind));
        let mut all = Vec::new();
        for (serial, process) in mem::take(&mut self.all) {
            let mut process = self.settled(process);
            let life = &mut process.life;
            if !process.is_over {
                // It was forked after the end, while the programs were being detached.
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
