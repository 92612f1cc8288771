//! Remembers how long each task of one process has waited where it does, and from that decides which
//! tasks a reading looks at and which it reports.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use rtrace_model::{CallSite, Nanos, Stack, StackId, SuspendedTask};

/// The time between two readings of a process.
pub const PERIOD: Nanos = Nanos(50_000_000);
/// A wait is reported again when it has grown by one part in this many. So the part of a wait that
/// follows its last report is small, and a long wait is reported ever more rarely.
const GROWTH: u64 = 20;
/// A task that has waited this long is probably idle, and its wait has to grow by more.
const IDLE_AFTER: Nanos = Nanos(60_000_000_000);
const IDLE_GROWTH: u64 = 2;
/// How many tasks that are not due one reading looks at, in turns, to see whether they have moved.
const MOST_RECHECKED: usize = 256;
/// The most tasks that one reading reports.
const MOST_REPORTED: usize = 1024;

/// A task that was waiting at `time`.
pub struct Sighting {
    pub time: Nanos,
    pub task: SuspendedTask,
    pub stack: Stack,
}

/// The waiting tasks of one process, by the address at which their runtime keeps them.
#[derive(Default)]
pub struct TaskWaits {
    waits: FxHashMap<u64, TaskWait>,
    readings: u32,
}

struct TaskWait {
    /// See [`key_of`].
    key: u64,
    id: Option<u64>,
    stack: StackId,
    since: Nanos,
    /// When to report the wait again. `None` if never.
    due: Option<Nanos>,
    /// The number of the last reading that found the task waiting, or passed over it.
    reading: u32,
    /// The trace has shown the task running.
    has_run: bool,
}

/// One reading of a process. Call [`Self::wants`] for each task, [`Self::add`] for those of the
/// wanted ones that are waiting, and then [`Self::finish`].
pub struct Reading<'a> {
    known: &'a mut TaskWaits,
    now: Nanos,
    /// The keys of the tasks that the trace has shown running since the last reading.
    have_run: &'a FxHashSet<u64>,
    /// The tasks that are waiting have done so since before the trace, unless they have run in it.
    predates_trace: bool,
    /// How many more tasks may be remembered.
    room: usize,
    /// One in `turns` of the tasks that are not due is looked at. `passed` counts those tasks.
    turns: usize,
    passed: usize,
    found: Vec<(u64, Sighting)>,
}

/// The number by which a task is recognised in events: its address if those have it, or else its id.
pub fn key_of(id: Option<u64>, address: Option<u64>) -> u64 {
    address.or(id).unwrap_or(0)
}

impl TaskWaits {
    pub fn count(&self) -> usize {
        self.waits.len()
    }

    /// When the next task should be reported again.
    pub fn next_due(&self) -> Option<Nanos> {
        self.waits.values().filter_map(|it| it.due).min()
    }

    pub fn begin_reading<'a>(
        &'a mut self,
        now: Nanos,
        have_run: &'a FxHashSet<u64>,
        predates_trace: bool,
        room: usize,
    ) -> Reading<'a> {
        self.readings = self.readings.wrapping_add(1);
        Reading {
            turns: self.waits.len().div_ceil(MOST_RECHECKED).max(1),
            passed: self.readings as usize,
            known: self,
            now,
            have_run,
            predates_trace,
            room,
            found: Vec::new(),
        }
    }
}

impl Reading<'_> {
    pub fn wants(&mut self, address: u64) -> bool {
        let Some(wait) = self.known.waits.get_mut(&address) else {
            return true;
        };
        if wait.due.is_some_and(|it| it <= self.now) || self.have_run.contains(&wait.key) {
            return true;
        }
        self.passed += 1;
        let has_turn = self.passed.is_multiple_of(self.turns);
        if !has_turn {
            wait.reading = self.known.readings;
        }
        has_turn
    }

    pub fn add(&mut self, address: u64, sighting: Sighting) {
        let (task, stack, now) = (sighting.task, sighting.stack.id(), self.now);
        let key = key_of(task.id, task.address);
        let new = TaskWait {
            key,
            id: task.id,
            stack,
            since: now,
            due: None,
            reading: self.known.readings,
            has_run: self.have_run.contains(&key),
        };
        let due = match self.known.waits.get_mut(&address) {
            Some(wait) if (wait.id, wait.stack) == (task.id, stack) && !new.has_run => {
                wait.reading = new.reading;
                if wait.due.is_none_or(|it| it > now) {
                    return;
                }
                let age = now - wait.since;
                let parts = if age < IDLE_AFTER {
                    GROWTH
                } else {
                    IDLE_GROWTH
                };
                wait.due = Some(now + Nanos(age.0 / parts));
                return self.found.push((address, sighting));
            }
            Some(wait) => {
                let has_run = new.has_run || wait.id == task.id && wait.has_run;
                *wait = TaskWait { has_run, ..new };
                &mut wait.due
            }
            None if self.room == 0 => return,
            None => {
                self.room -= 1;
                let is_old = self.predates_trace && !new.has_run;
                let wait = self.known.waits.entry(address).or_insert(new);
                if is_old {
                    return;
                }
                &mut wait.due
            }
        };
        // A stack that has only the runtime's library, as an idle connection's goroutine does, has
        // no place to name. It is reported once, to show that the task has left its last place.
        *due = CallSite::of(&sighting.stack).map(|_| now);
        self.found.push((address, sighting));
    }

    /// Forgets the tasks that no longer wait, and returns those to report, in order of time. Of too
    /// many, those that have run in the trace come first, then the latest, and the rest are given up.
    pub fn finish(mut self) -> Vec<Sighting> {
        let TaskWaits { waits, readings } = self.known;
        waits.retain(|_, it| it.reading == *readings);
        if self.found.len() > MOST_REPORTED {
            let rank = |address| waits.get(&address).map(|it| (it.has_run, it.since));
            self.found.sort_by_cached_key(|it| Reverse(rank(it.0)));
            for (address, _) in self.found.drain(MOST_REPORTED..) {
                waits.entry(address).and_modify(|it| it.due = None);
            }
            self.found.sort_by_key(|it| it.1.time);
        }
        self.found.into_iter().map(|it| it.1).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use rtrace_model::{Frame, Module, TaskRuntime};

    fn stack(function: &str) -> Stack {
        let frame = Frame {
            symbol: Some(function.into()),
            module: Some(Module::fileless("app")),
            ..Frame::default()
        };
        Stack::new([Arc::new(frame)], None)
    }

    /// A process that was running before the trace, in which each goroutine's address is its id.
    #[derive(Default)]
    struct Process {
        waits: TaskWaits,
        tasks: Vec<(u64, Stack)>,
        now: Nanos,
        looked_at: usize,
    }

    impl Process {
        /// The ids that the next reading reports.
        fn read(&mut self, have_run: &[u64]) -> Vec<u64> {
            let (time, have_run) = (self.now, have_run.iter().copied().collect());
            let mut reading = (self.waits).begin_reading(time, &have_run, time.0 == 0, usize::MAX);
            self.looked_at = 0;
            for (id, stack) in self.tasks.iter().cloned() {
                if reading.wants(id) {
                    let task = SuspendedTask {
                        runtime: TaskRuntime::Go,
                        id: Some(id),
                        address: None,
                        creator: None,
                    };
                    self.looked_at += 1;
                    reading.add(id, Sighting { time, task, stack });
                }
            }
            self.now += PERIOD;
            let found = reading.finish();
            found.iter().filter_map(|it| it.task.id).collect()
        }
    }

    #[test]
    fn only_a_new_wait_in_the_programs_code_is_reported_again_and_again() {
        let mut process = Process::default();
        process.tasks.push((1, stack("main.leak")));
        assert!(process.read(&[]).is_empty());
        process.tasks.push((2, stack("net/http.(*conn).serve")));
        process.tasks.push((3, stack("main.pause")));
        assert_eq!(process.read(&[]), [2, 3]);
        assert!((0..20).all(|_| process.read(&[]) == [3]));
        let in_an_hour = (0..72_000).flat_map(|_| process.read(&[])).count();
        assert!((60..100).contains(&in_an_hour), "{in_an_hour}");

        assert_eq!(process.read(&[3]), [3]);
        process.tasks[0].1 = stack("main.moved");
        assert_eq!(process.read(&[]), [1, 3]);
        process.tasks.clear();
        process.read(&[]);
        assert_eq!((process.waits.count(), process.waits.next_due()), (0, None));
    }

    #[test]
    fn among_many_idle_tasks_few_are_read_and_each_has_its_turn() {
        let (mut process, idle) = (Process::default(), stack("main.idle"));
        process
            .tasks
            .extend((1..=2560).map(|id| (id, idle.clone())));
        process.read(&[]);
        assert_eq!(process.read(&[77]), [77]);
        assert!(process.looked_at <= MOST_RECHECKED + 1);
        process.tasks[1000].1 = stack("main.moved");
        assert!((0..10).any(|_| process.read(&[]).contains(&1001)));
    }

    #[test]
    fn of_too_many_new_tasks_those_that_ran_are_kept() {
        let (mut process, place) = (Process::default(), stack("main.wait"));
        process.read(&[]);
        process
            .tasks
            .extend((1..=3000).map(|id| (id, place.clone())));
        let first = process.read(&[2999]);
        assert!(first.len() == MOST_REPORTED && first.contains(&2999));
        assert_eq!(process.read(&[]).len(), MOST_REPORTED);
    }
}
