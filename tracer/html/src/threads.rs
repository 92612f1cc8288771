//! The threads that get a lane: their names, their command lines and when they lived.

use std::ops::Range;

use serde_json::{Value, json};

use rtrace_analysis::command_lines::CommandLines;
use rtrace_export::lives::Lives;
use rtrace_format::command_line;
use rtrace_model::{CommandLine, Event, Fact, Kind, Nanos, Task};

/// About as many characters as fit under a lane's name.
const BRIEF: usize = 38;

#[derive(Default)]
pub struct Threads {
    lives: Lives,
    command_lines: CommandLines,
    /// By the thread's number. `None` for a thread that only woke others.
    seen: Vec<Option<SeenThread>>,
}

struct SeenThread {
    time: Range<Nanos>,
    has_exited: bool,
    command: Option<CommandLine>,
}

impl Threads {
    /// Returns the number of the event's thread, unless the event is a loss or a fact.
    pub fn observe(&mut self, event: &Event<'_>) -> Option<u32> {
        self.command_lines.observe(event);
        let is_listed = event.kind.event_type().is_some();
        if !is_listed && !matches!(event.kind, Kind::Fact(Fact::TaskExists)) {
            return None;
        }
        // A tracepoint that was hit in an interrupt has no task.
        let nobody = Task::default();
        let task = event.task.unwrap_or(&nobody);
        let number = self.lives.observe(task, event);
        if self.seen.len() <= number {
            self.seen.resize_with(number + 1, || None);
        }
        let seen = self.seen[number].get_or_insert(SeenThread {
            time: event.began..event.ended,
            has_exited: false,
            command: None,
        });
        // A request can begin in the kernel's queues, before its thread does.
        if !matches!(event.kind, Kind::Request(_)) {
            seen.time = seen.time.start.min(event.began)..seen.time.end.max(event.ended);
            seen.has_exited = matches!(event.kind, Kind::Exit(_)) || seen.has_exited;
            seen.command = self
                .command_lines
                .of(task.pid)
                .cloned()
                .or(seen.command.take());
        }
        is_listed.then_some(number as u32)
    }

    pub fn number_of(&mut self, task: &Task, time: Nanos) -> u32 {
        self.lives.thread(task, time) as u32
    }

    pub fn len(&self) -> usize {
        self.lives.threads.len()
    }

    /// Describes each thread. If `end` is given, a thread that did not exit lived until then.
    pub fn json(&self, began: Nanos, end: Option<Nanos>, has_commands: bool) -> Vec<Value> {
        let lives = self.lives.threads.iter().enumerate();
        let threads = lives.map(|(number, life)| {
            let seen = self.seen.get(number).and_then(Option::as_ref);
            let span = seen.map(|it| {
                let end = end.filter(|_| !it.has_exited).unwrap_or(it.time.end);
                [it.time.start, end].map(|time| (time - began).0)
            });
            let command = seen.and_then(|it| it.command.as_ref().filter(|_| has_commands));
            json!({
                "pid": life.pid.0,
                "tid": life.tid.0,
                "process": life.process,
                "name": life.name(),
                "command": command.map(command_line::whole).unwrap_or_default(),
                "brief": command.map(|it| command_line::brief(it, BRIEF)).unwrap_or_default(),
                "span": span,
            })
        });
        threads.collect()
    }
}
