//! The background thread that reads the waiting tasks of busy processes, within a share of one CPU.

use std::{
    sync::mpsc::{Receiver, RecvTimeoutError, SyncSender},
    time::Duration,
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::waits::{PERIOD, Reading, Sighting, TaskWaits};
use rtrace_kernel::{clock, inspect::identify};
use rtrace_model::{FoundThread, Nanos, Pid, Stack, SuspendedTask, Tid};
use rtrace_stacks::runtimes::{SuspendedTasks, TaskVisitor, WaitingTasks};

/// A process is read at every period for this long after it last ran a task or read from a socket.
/// A request's task may begin to wait without a syscall, so nothing shows when it does.
const LINGER: Nanos = Nanos(2_000_000_000);
/// Readings are spaced so that all of them use 1/30 of a CPU.
const SPACING: u64 = 30;
/// The CPU time that readings may use beyond their share, in a burst.
const BURST: Nanos = Nanos(100_000_000);
const MOST_PROCESSES: usize = 4096;
/// The most waiting tasks that are remembered, in all processes. Further ones are not reported.
const MOST_TASKS: usize = 200_000;
/// The most tasks of one process that are known to have run since its last reading.
const MOST_RUN: usize = 1 << 14;
/// A list of tasks may change while it is read, so only this many failures in a row get a notice.
const FAILURES: u32 = 3;
/// After each reading that finds no runtime the next is twice as far off, up to this many times.
const DOUBLINGS: u32 = 10;

/// What the records have shown about processes.
#[derive(Default)]
pub struct Activity {
    /// The time of the latest record. What happened since then is not known yet.
    pub until: Nanos,
    pub changes: Vec<(Pid, Change)>,
}

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub enum Change {
    /// The process has begun, or has begun another program.
    Began,
    Exited,
    /// It has polled, so it may have an event loop.
    Polled,
    /// It has read data from a socket, which may be a request.
    Received,
    /// It has run the task that has this [key](super::waits::key_of).
    Ran(u64),
}

pub struct TaskReader {
    tasks: SuspendedTasks,
    processes: FxHashMap<Pid, FollowedProcess>,
    known_until: Nanos,
    sightings: SyncSender<(FoundThread, Sighting)>,
}

#[derive(Default)]
struct FollowedProcess {
    waits: TaskWaits,
    have_run: FxHashSet<u64>,
    began_in_trace: bool,
    /// The process may have tasks. Most processes of a build or a shell script are never read.
    is_wanted: bool,
    has_received: bool,
    last_active: Nanos,
    /// When it was last read, or `None` if never.
    last_read: Option<Nanos>,
    /// When its share of the CPU allows the next reading, and when one of its tasks needs that.
    not_before: Nanos,
    task_due: Option<Nanos>,
    /// The time at which the CPU time of its readings so far is back within their share.
    paid_until: Nanos,
    /// How many readings in a row have found no runtime, or have failed.
    misses: u32,
}

impl FollowedProcess {
    /// While the records lag, any process may have had a request.
    fn next_reading(&self, records_lag: bool) -> Option<Nanos> {
        let is_busy = |last_read| self.has_received && last_read < self.last_active + LINGER;
        let wanted = match records_lag || self.last_read.is_none_or(is_busy) {
            true => self.not_before,
            false => self.task_due?.max(self.not_before),
        };
        self.is_wanted.then_some(wanted)
    }
}

impl TaskReader {
    /// `running` are the processes that are older than the trace.
    pub fn new(
        running: Vec<Pid>,
        launching: Option<Pid>,
        sightings: SyncSender<(FoundThread, Sighting)>,
    ) -> Self {
        let followed = |pid| FollowedProcess {
            began_in_trace: Some(pid) == launching,
            is_wanted: true,
            ..FollowedProcess::default()
        };
        let first = running.into_iter().chain(launching).take(MOST_PROCESSES);
        Self {
            tasks: SuspendedTasks::default(),
            processes: first.map(|pid| (pid, followed(pid))).collect(),
            known_until: clock::now(),
            sightings,
        }
    }

    /// Returns when the sender of `activity` is dropped.
    pub fn run(mut self, activity: &Receiver<Activity>) {
        loop {
            let now = clock::now();
            let records_lag = now - self.known_until > Nanos(4 * PERIOD.0);
            let next =
                |(pid, it): (&Pid, &FollowedProcess)| Some((it.next_reading(records_lag)?, *pid));
            let next = self.processes.iter().filter_map(next).min();
            let rest = next.map_or(PERIOD, |(time, _)| PERIOD.min(time - now));
            match activity.recv_timeout(Duration::from_nanos(rest.0)) {
                Ok(news) => self.note(news),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    if let Some((_, pid)) = next.filter(|it| it.0 <= now + rest) {
                        self.read_within_share(pid);
                    }
                }
            }
        }
    }

    fn note(&mut self, Activity { until, changes }: Activity) {
        self.known_until = until;
        for (pid, change) in changes {
            if change == Change::Exited {
                self.processes.remove(&pid);
                continue;
            }
            if self.processes.len() == MOST_PROCESSES && !self.processes.contains_key(&pid) {
                continue;
            }
            let process = self.processes.entry(pid).or_default();
            if change == Change::Began {
                *process = FollowedProcess {
                    began_in_trace: true,
                    is_wanted: process.is_wanted,
                    ..FollowedProcess::default()
                };
                continue;
            }
            process.is_wanted = true;
            process.has_received |= change == Change::Received;
            if change != Change::Polled {
                process.last_active = until;
            }
            if let Change::Ran(key) = change
                && process.have_run.len() < MOST_RUN
            {
                process.have_run.insert(key);
            }
        }
    }

    /// Every process that is being read has an equal share, so a large one does not hold up the rest.
    fn read_within_share(&mut self, pid: Pid) {
        let (began, before) = (clock::now(), clock::thread_cpu_time());
        let Some(mut process) = self.processes.remove(&pid) else {
            return;
        };
        let others = self.processes.values();
        let remembered = others.clone().map(|it| it.waits.count()).sum::<usize>();
        let sharers = 1 + others.filter(|it| it.paid_until > began).count() as u64;
        let room = MOST_TASKS.saturating_sub(remembered + process.waits.count());
        let has_tasks = self.read(pid, &mut process, room);
        // The first reading that finds a runtime loads its tables, which says nothing of the next.
        let is_first = has_tasks && (process.last_read.is_none() || process.misses != 0);
        if !is_first {
            let work = clock::thread_cpu_time() - before;
            process.paid_until = process.paid_until.max(began) + Nanos(work.0 * SPACING * sharers);
        }
        process.misses = if has_tasks {
            0
        } else {
            process.misses.saturating_add(1)
        };
        let period = Nanos(PERIOD.0 << process.misses.min(DOUBLINGS));
        process.not_before = (began + period).max(process.paid_until - Nanos(BURST.0 * SPACING));
        process.task_due = process.waits.next_due();
        process.last_read = Some(began);
        self.processes.insert(pid, process);
    }

    /// Returns whether the process has a runtime whose tasks could be read.
    fn read(&mut self, pid: Pid, process: &mut FollowedProcess, room: usize) -> bool {
        let have_run = std::mem::take(&mut process.have_run);
        let predates_trace = !process.began_in_trace && process.last_read.is_none();
        let mut reading =
            (process.waits).begin_reading(clock::now(), &have_run, predates_trace, room);
        let runtimes = self.tasks.visit(pid, &|| false, &mut reading);
        let found = reading.finish();
        let Some((runtimes, leader)) = runtimes.zip(identify(Tid(pid.0))) else {
            return false;
        };
        for WaitingTasks { runtime, groups } in &runtimes {
            if let Err(why) = groups {
                if process.misses + 1 == FAILURES {
                    crate::census::tell_unread(*runtime, &leader.comm, why);
                }
                return false;
            }
        }
        for sighting in found {
            _ = self.sightings.try_send((leader, sighting));
        }
        !runtimes.is_empty()
    }
}

impl TaskVisitor for Reading<'_> {
    fn wants(&mut self, address: u64) -> bool {
        Reading::wants(self, address)
    }

    fn visit(&mut self, address: u64, task: SuspendedTask, stack: &Stack) {
        let (time, stack) = (clock::now(), stack.clone());
        self.add(address, Sighting { time, task, stack });
    }
}
