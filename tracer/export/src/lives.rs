//! Tells apart the threads and processes that had the same id at different times, and chooses the
//! one name that a viewer can show for each.

use rustc_hash::FxHashMap;

use rtrace_model::{Comm, Event, Kind, Nanos, Pid, Task, Tid, failure::printable};

/// A former name is shown if the thread had it for this long. A forked child has its parent's name
/// for much less, as does a thread that names itself when it starts.
const LASTING: Nanos = Nanos(100_000_000);
/// The most former names that are shown for one thread.
const FORMER_NAMES: usize = 3;
/// A thread's events can arrive somewhat before its fork or after its exit, but not by this much.
const SETTLED: Nanos = Nanos(1_000_000_000);

/// One thread, from its creation to its exit.
pub struct Life {
    pub pid: Pid,
    pub tid: Tid,
    /// The index of the thread's process in [`Lives::processes`].
    pub process: usize,
    comm: Comm,
    /// When the thread was first seen with its present name.
    named: Nanos,
    seen: Nanos,
    has_exited: bool,
    former: Vec<Comm>,
}

pub struct ProcessLife {
    pub pid: Pid,
    /// The index of the main thread in [`Lives::threads`], if it has had any event.
    pub leader: Option<usize>,
}

/// Every thread and process so far, in order of appearance.
#[derive(Default)]
pub struct Lives {
    pub threads: Vec<Life>,
    pub processes: Vec<ProcessLife>,
    present_threads: FxHashMap<(Pid, Tid), usize>,
    present_processes: FxHashMap<Pid, usize>,
}

impl Life {
    /// The thread's last name, and any others that it had for long: `sleep (was python3)`.
    pub fn name(&self) -> String {
        let text = |comm: &Comm| printable(&String::from_utf8_lossy(comm.bytes()));
        let former = self.former.iter().filter(|it| **it != self.comm);
        match &Vec::from_iter(former.map(text))[..] {
            [] => text(&self.comm),
            former => format!("{} (was {})", text(&self.comm), former.join(", ")),
        }
    }

    fn observe(&mut self, comm: Comm, time: Nanos) {
        if comm.bytes() != self.comm.bytes() && !comm.bytes().is_empty() {
            if self.seen - self.named >= LASTING
                && self.former.len() < FORMER_NAMES
                && !self.former.contains(&self.comm)
                && !self.comm.bytes().is_empty()
            {
                self.former.push(self.comm);
            }
            (self.comm, self.named) = (comm, time);
        }
        self.seen = self.seen.max(time);
    }
}

impl Lives {
    /// Notes an event of `task`, and returns the index of its thread.
    pub fn observe(&mut self, task: &Task, event: &Event<'_>) -> usize {
        let now = event.ended;
        if let Kind::Fork { pid, tid } = event.kind {
            self.retire(pid, tid, |it| it.has_exited || now - it.seen > SETTLED);
        }
        self.retire(task.pid, task.tid, |it| {
            it.has_exited && event.began - it.seen > SETTLED
        });
        let index = self.thread(task, event.began);
        let life = &mut self.threads[index];
        life.observe(task.comm, now);
        life.has_exited |= matches!(event.kind, Kind::Exit(exit) if exit.successor.is_none());
        index
    }

    /// The index of the thread that has the task's ids now. `task` names it only if it is new.
    pub fn thread(&mut self, task: &Task, time: Nanos) -> usize {
        let (pid, tid) = (task.pid, task.tid);
        let process = *self.present_processes.entry(pid).or_insert_with(|| {
            self.processes.push(ProcessLife { pid, leader: None });
            self.processes.len() - 1
        });
        match self.present_threads.get(&(pid, tid)) {
            Some(&known) if self.threads[known].process == process => return known,
            _ => {}
        }
        let index = self.threads.len();
        self.threads.push(Life {
            pid,
            tid,
            process,
            comm: task.comm,
            named: time,
            seen: time,
            has_exited: false,
            former: Vec::new(),
        });
        self.present_threads.insert((pid, tid), index);
        if pid.0 == tid.0 {
            self.processes[process].leader = Some(index);
        }
        index
    }

    /// The index of the thread that has the task's ids at `time`, if it has had any event.
    pub fn present_thread(&self, task: &Task, time: Nanos) -> Option<usize> {
        let &index = self.present_threads.get(&(task.pid, task.tid))?;
        let life = &self.threads[index];
        let is_over = life.has_exited && time - life.seen > SETTLED;
        (!is_over && self.present_process(task.pid) == Some(life.process)).then_some(index)
    }

    pub fn present_process(&self, pid: Pid) -> Option<usize> {
        self.present_processes.get(&pid).copied()
    }

    /// The name of the process's main thread, if that has had any event.
    pub fn process_name(&self, process: usize) -> Option<String> {
        Some(self.threads[self.processes[process].leader?].name())
    }

    /// Frees these ids for a new thread, if the thread that has them `is_over`.
    fn retire(&mut self, pid: Pid, tid: Tid, is_over: impl Fn(&Life) -> bool) {
        let known = self.present_threads.get(&(pid, tid));
        if known.is_some_and(|&it| is_over(&self.threads[it])) {
            self.present_threads.remove(&(pid, tid));
            if pid.0 == tid.0 {
                self.present_processes.remove(&pid);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_model::Exit;

    /// Plays events, each with its time in milliseconds, its pid and its name. Returns each thread's
    /// process and name.
    fn play(events: &[(u64, u32, &str, Kind)]) -> Vec<(usize, String)> {
        let mut lives = Lives::default();
        for &(millis, pid, name, kind) in events {
            let mut task = Task {
                pid: Pid(pid),
                tid: Tid(pid),
                ..Task::default()
            };
            task.comm.0[..name.len()].copy_from_slice(name.as_bytes());
            let time = Nanos(millis * 1_000_000);
            let event = Event {
                began: time,
                ended: time,
                wall: time,
                task: Some(&task),
                kind,
                stack: None,
                runtime_task: None,
            };
            lives.observe(&task, &event);
        }
        Vec::from_iter(lives.threads.iter().map(|it| (it.process, it.name())))
    }

    #[test]
    fn a_reused_pid_is_another_process_and_a_brief_name_is_forgotten() {
        let (pid, tid, path) = (Pid(7), Tid(7), &[][..]);
        let (fork, exec) = (Kind::Fork { pid, tid }, Kind::Exec { path, former: None });
        let exit = Kind::Exit(Exit {
            status: Default::default(),
            successor: None,
            ends_process: true,
        });
        let found = play(&[
            (0, 1, "make", fork),
            (1, 7, "make", exec),
            (2, 7, "cc", exit),
            (3, 1, "make", fork),
            (4, 7, "sh", exec),
            (500, 7, "sh", exec),
            (501, 7, "ld", exit),
        ]);
        let expected = [(0, "make"), (1, "cc"), (2, "ld (was sh)")];
        assert_eq!(
            found,
            expected.map(|(process, name)| (process, name.into()))
        );
    }
}
