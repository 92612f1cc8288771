//! The command line of each process.

use rustc_hash::FxHashMap;

use rtrace_model::{CommandLine, Event, EventType, Fact, Kind, Pid, ProcessFact};

/// At least this many of the processes that exited last are still remembered.
const RECENT: usize = 1024;
/// If exits are lost, processes would stay for ever. Beyond this many, all are forgotten.
const MOST: usize = 1 << 16;

/// Keeps each process's command line: from its last exec, from its parent, or from `/proc` when
/// rtrace attached. Nothing is known unless the run's sources include `command_lines`.
#[derive(Default)]
pub struct CommandLines {
    known: FxHashMap<Pid, KnownCommand>,
    /// The number of exits so far.
    exits: usize,
}

struct KnownCommand {
    line: CommandLine,
    is_inherited: bool,
    /// The value of `exits` when the process exited.
    exit: Option<usize>,
}

impl CommandLines {
    /// Call this for every event, including those that have no task.
    #[inline]
    pub fn observe(&mut self, event: &Event<'_>) {
        let process = event.task.map(|task| task.pid);
        if let Kind::Fact(Fact::Process(
            ProcessFact::Runs { pid, words } | ProcessFact::Found { pid, words, .. },
        )) = event.kind
        {
            self.set(pid, CommandLine::new(words), false);
        } else if let (Kind::Fork { pid, tid }, Some(parent)) = (event.kind, process) {
            if pid.0 == tid.0 {
                self.set(pid, self.of(parent).cloned(), true);
            }
        } else if let (Kind::Exec { .. }, Some(pid)) = (event.kind, process) {
            self.set(pid, None, false);
        } else if let (Kind::Exit(exit), Some(pid)) = (event.kind, process) {
            if exit.ends_process {
                self.end(pid);
            }
        } else if let Kind::Lost(lost) = event.kind
            && lost.kind == EventType::Exec
        {
            // Most children exec at once, so any inherited command line may be out of date.
            self.known.retain(|_, known| !known.is_inherited);
        }
    }

    /// A process's command line, which stays known for a while after the process has exited.
    pub fn of(&self, pid: Pid) -> Option<&CommandLine> {
        self.known.get(&pid).map(|known| &known.line)
    }

    fn set(&mut self, pid: Pid, line: Option<CommandLine>, is_inherited: bool) {
        let Some(line) = line else {
            self.known.remove(&pid);
            return;
        };
        if self.known.len() >= MOST {
            self.known.clear();
        }
        let known = KnownCommand {
            line,
            is_inherited,
            exit: None,
        };
        self.known.insert(pid, known);
    }

    fn end(&mut self, pid: Pid) {
        let Some(known) = self.known.get_mut(&pid) else {
            return;
        };
        self.exits += 1;
        known.exit = Some(self.exits);
        if self.exits.is_multiple_of(RECENT) {
            let oldest = self.exits - RECENT;
            self.known
                .retain(|_, known| known.exit.is_none_or(|exit| exit > oldest));
        }
    }
}
