//! The tracks of threads and processes, with their names, command lines and parents.
//!
//! Perfetto finds a task by its id at the time of each packet, and keeps the first name that it
//! reads. So a track is described without a name when it is first needed. At the end it is
//! described in full, with a time just before its first event.

use std::io::Write;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    messages::{
        Packet, ProcessDescriptor, ProcessEntry, ProcessTree, ThreadDescriptor, TrackDescriptor,
    },
    packets::Packets,
};
use crate::lives::Lives;
use rtrace_analysis::command_lines::CommandLines;
use rtrace_format::{command_line, mark::Mark};
use rtrace_model::{
    CommandLine, Event, Fact, Kind, Nanos, Pid, ProcessFact, Task, failure::printable,
};

/// The bits that mark the UUIDs of tasks' tracks. The rest is the task's index in [`Lives`].
const PROCESS: u64 = 1 << 62;
const THREAD: u64 = 1 << 63;
/// Set in the UUID of an empty track that precedes the track of a task with a reused id. Perfetto
/// starts a new task when an id gets a second track, but then forgets that track. Without the empty
/// one, it would merge every other pair of tasks.
const SEPARATOR: u64 = 1 << 61;
/// The width of the command line under a process's name, where Perfetto has little room, and of the
/// one that names the slice of its life.
const LABEL_WIDTH: usize = 32;
const SLICE_WIDTH: usize = 120;

#[derive(Default)]
pub struct Tasks {
    pub lives: Lives,
    commands: CommandLines,
    /// The parents of the processes that have had no event yet.
    parents: FxHashMap<Pid, Parent>,
    /// When each thread in `lives` began its first event.
    threads: Vec<Nanos>,
    processes: Vec<ProcessDetails>,
}

struct ProcessDetails {
    /// When the first event of any of the process's threads began, and the last one ended.
    began: Nanos,
    ended: Nanos,
    parent: Option<Parent>,
    command: Option<CommandLine>,
}

#[derive(Clone, Copy)]
struct Parent {
    pid: Pid,
    /// The index in [`Lives::processes`], if the parent is traced.
    process: Option<usize>,
}

pub fn thread_track(thread: usize) -> u64 {
    THREAD | thread as u64
}

pub fn process_track(process: usize) -> u64 {
    PROCESS | process as u64
}

impl Tasks {
    /// Notes an event that `task` has a track for, and returns the index of its thread.
    pub fn thread(
        &mut self,
        task: &Task,
        event: &Event<'_>,
        out: &mut Packets<impl Write>,
    ) -> Result<usize> {
        let (thread, began) = (self.lives.observe(task, event), event.began);
        let process = self.lives.threads[thread].process;
        if process == self.processes.len() {
            self.processes.push(ProcessDetails {
                began,
                ended: event.ended,
                parent: self.parents.remove(&task.pid),
                command: self.commands.of(task.pid).cloned(),
            });
            out.describe(began, self.unnamed_process(process))?;
        }
        if thread == self.threads.len() {
            self.threads.push(began);
            out.describe(began, self.described_thread(thread, String::new()))?;
        }
        let details = &mut self.processes[process];
        details.began = details.began.min(began);
        details.ended = details.ended.max(event.ended);
        self.threads[thread] = self.threads[thread].min(began);
        Ok(thread)
    }

    /// Learns command lines and parents. Call this for every event, after [`Self::thread`].
    pub fn observe(&mut self, event: &Event<'_>) {
        self.commands.observe(event);
        let own = event.task.map(|task| task.pid);
        if let (Kind::Fork { pid, tid }, Some(parent)) = (event.kind, own) {
            if pid.0 == tid.0 {
                self.set_parent(pid, parent);
                self.update_command(pid, false);
            }
        } else if let (Kind::Exec { .. } | Kind::Exit(_), Some(pid)) = (event.kind, own) {
            self.update_command(pid, true);
        } else if let Kind::Fact(Fact::Process(ProcessFact::Runs { pid, .. })) = event.kind {
            self.update_command(pid, false);
        } else if let Kind::Fact(Fact::Process(ProcessFact::Found { pid, parent, .. })) = event.kind
        {
            parent.inspect(|parent| self.set_parent(pid, *parent));
            self.update_command(pid, false);
        }
    }

    fn set_parent(&mut self, child: Pid, pid: Pid) {
        let process = self.lives.present_process(pid);
        let parent = Parent { pid, process };
        match self.lives.present_process(child) {
            Some(child) => self.processes[child].parent = Some(parent),
            None => _ = self.parents.insert(child, parent),
        }
    }

    /// A fact can be about an exec that `--time` has left out, so only an event `replaces` a
    /// command line.
    fn update_command(&mut self, pid: Pid, replaces: bool) {
        if let Some(process) = self.lives.present_process(pid) {
            let command = &mut self.processes[process].command;
            if replaces || command.is_none() {
                *command = self.commands.of(pid).cloned();
            }
        }
    }

    pub fn process_began(&self, process: usize) -> Nanos {
        self.processes[process].began
    }

    pub fn finish(&self, out: &mut Packets<impl Write>) -> Result<()> {
        let separator = |track: TrackDescriptor| TrackDescriptor {
            uuid: track.uuid | SEPARATOR,
            ..track
        };
        let mut pids = FxHashSet::default();
        for (index, details) in self.processes.iter().enumerate() {
            let time = details.began - Nanos(1);
            if !pids.insert(self.lives.processes[index].pid) {
                out.describe(time, separator(self.unnamed_process(index)))?;
            }
            self.name_process(index, time, out)?;
            if let Some(command) = &details.command {
                let life = Mark {
                    category: "process",
                    name: command_line::brief(command, SLICE_WIDTH),
                    detail: command_line::whole(command),
                    began: details.began,
                    ended: details.ended,
                    is_asynchronous: false,
                    caused_by: None,
                };
                out.slice(process_track(index), life, None, None)?;
            }
        }
        let mut tids = FxHashSet::default();
        for (index, life) in self.lives.threads.iter().enumerate() {
            let time = self.threads[index] - Nanos(1);
            if !tids.insert((life.process, life.tid)) {
                out.describe(time, separator(self.described_thread(index, String::new())))?;
            }
            out.describe(time, self.described_thread(index, life.name()))?;
        }
        Ok(())
    }

    fn name_process(&self, index: usize, time: Nanos, out: &mut Packets<impl Write>) -> Result<()> {
        let ProcessDetails {
            parent, command, ..
        } = &self.processes[index];
        let (pid, name) = (
            self.lives.processes[index].pid.0,
            self.lives.process_name(index),
        );
        let started_by = parent.map(|Parent { pid, process }| {
            match process.and_then(|it| self.lives.process_name(it)) {
                Some(name) => format!("child of {name} {pid}"),
                None => format!("child of {pid}"),
            }
        });
        let brief = command
            .as_ref()
            .map(|it| command_line::brief(it, LABEL_WIDTH));
        let label = Vec::from_iter(brief.into_iter().chain(started_by)).join(", ");
        let process = ProcessDescriptor {
            pid: Some(pid),
            name: name.clone().unwrap_or_default(),
            labels: Vec::from_iter((!label.is_empty()).then_some(label)),
        };
        let track = TrackDescriptor {
            process: Some(process),
            ..self.unnamed_process(index)
        };
        out.describe(time, track)?;
        // Perfetto takes a parent only from an entry that has a command line. The first word then
        // replaces the process's name.
        let words = match command {
            Some(command) => words(command),
            None if parent.is_some() => Vec::from_iter(name),
            None => return Ok(()),
        };
        let entry = ProcessEntry {
            pid,
            parent: parent.map(|it| it.pid.0),
            words,
            is_only_name: command.is_none(),
        };
        out.write(Packet {
            timestamp: Some(time.0),
            processes: Some(ProcessTree {
                entries: vec![entry],
            }),
            ..Packet::default()
        })
    }

    fn unnamed_process(&self, index: usize) -> TrackDescriptor {
        TrackDescriptor {
            uuid: process_track(index),
            name: "Command line".into(),
            process: Some(ProcessDescriptor {
                pid: Some(self.lives.processes[index].pid.0),
                ..ProcessDescriptor::default()
            }),
            ..TrackDescriptor::default()
        }
    }

    fn described_thread(&self, index: usize, name: String) -> TrackDescriptor {
        let life = &self.lives.threads[index];
        let (pid, tid) = (Some(life.pid.0), Some(life.tid.0));
        TrackDescriptor {
            uuid: thread_track(index),
            parent: Some(process_track(life.process)),
            thread: Some(ThreadDescriptor { pid, tid, name }),
            ..TrackDescriptor::default()
        }
    }
}

fn words(command: &CommandLine) -> Vec<String> {
    let words = command.words();
    let words = words.map(|word| printable(&String::from_utf8_lossy(word)));
    words.chain(command.is_cut.then(|| "…".into())).collect()
}
