//! Has a background thread list the waiting tasks of the traced processes, such as their goroutines,
//! and inserts the last list of each process among the records.
//!
//! A process can be read only while it lives, and nothing says when it is about to exit. So the
//! thread reads each one now and then, and once more at the end of the run. Reading a sick process
//! may hang, so every wait for the thread has a time limit.

use std::{
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rtrace_ebpf::record::{Fork, Identity, exit_flag, kind};
use rustc_hash::FxHashMap;

use rtrace_capture::Targets;
use rtrace_kernel::{clock, status, threads};
use rtrace_model::{
    ControlFlag, Finding, Nanos, Notice, ParkedTasks, Pid, Record, RecordSink, TaskRuntime, Tid,
};
use rtrace_stacks::runtimes::{SuspendedTasks, WaitingTasks};

/// The least time between two rounds. A round is also followed by a rest of `REST` times its length.
const INTERVAL: Duration = Duration::from_millis(250);
const REST: u32 = 30;
/// How long a round is waited for: if the user named the processes, and if they are a whole machine's.
const ROUND_LIMIT: Duration = Duration::from_secs(30);
const MACHINE_ROUND_LIMIT: Duration = Duration::from_secs(5);
/// A round that shows no progress for this long is stuck on a sick process.
const STUCK: Duration = Duration::from_secs(3);
/// After this many rounds in which a process had no runtime, only the last round looks at it.
const MISSES: u8 = 4;
/// A program cancels its tasks as it shuts down. So an earlier reading is preferred to one from this
/// long after the command was told to end, or from `EXITING` before its process exited.
const SHUTDOWN: Nanos = Nanos(2_000_000_000);
const EXITING: Nanos = Nanos(100_000_000);

/// The stage's and the session's handle on the background thread.
#[derive(Clone)]
pub struct Census(Arc<Shared>);

struct Shared {
    state: Mutex<CensusState>,
    changed: Condvar,
    /// When the command was last told to end, if it is the target.
    told_to_end: ControlFlag,
    is_system_wide: bool,
}

#[derive(Default)]
struct CensusState {
    processes: FxHashMap<Pid, WatchedProcess>,
    /// How many rounds have been asked for, and how many of those are complete.
    asked: u64,
    answered: u64,
    has_ended: bool,
    /// Counts up while the thread is reading.
    progress: u64,
    is_over: bool,
}

#[derive(Default)]
struct WatchedProcess {
    /// When the process began to run its program, or 0 if that was before the trace.
    since: Nanos,
    misses: u8,
    /// The process has been looked at since the run ended.
    is_settled: bool,
    /// The last two readings, the later one last.
    readings: Vec<Reading>,
}

struct Reading {
    time: Nanos,
    comm: [u8; 16],
    runtimes: Vec<WaitingTasks>,
}

impl Census {
    /// `launching` is the command, and `told_to_end` is set whenever that is signalled.
    pub fn start(
        targets: &Targets,
        launching: Option<Pid>,
        told_to_end: &ControlFlag,
    ) -> Result<Self> {
        let first = targets.running_processes().into_iter().chain(launching);
        let census = Self(Arc::new(Shared {
            state: Mutex::new(CensusState {
                processes: first.map(|pid| (pid, WatchedProcess::default())).collect(),
                ..CensusState::default()
            }),
            changed: Condvar::new(),
            told_to_end: launching.map(|_| told_to_end.clone()).unwrap_or_default(),
            is_system_wide: targets.is_system_wide(),
        }));
        let own = census.clone();
        threads::named("census")
            .spawn(move || own.run())
            .context(threads::CANNOT_START)?;
        Ok(census)
    }

    fn state(&self) -> MutexGuard<'_, CensusState> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until `holds`, or for `most`.
    fn wait(&self, most: Duration, holds: &dyn Fn(&CensusState) -> bool) {
        let state = self.state();
        drop((self.0.changed).wait_timeout_while(state, most, |state| !holds(state)));
    }

    fn ask(&self) -> u64 {
        let mut state = self.state();
        state.asked += 1;
        self.0.changed.notify_all();
        state.asked
    }

    /// Reads every process now, and returns when that is done or has taken too long.
    pub fn read_now(&self) {
        let (round, began) = (self.ask(), Instant::now());
        let limit = match self.0.is_system_wide {
            true => MACHINE_ROUND_LIMIT,
            false => ROUND_LIMIT,
        };
        let mut seen = None;
        loop {
            let progress = Some(self.state().progress);
            if std::mem::replace(&mut seen, progress) == progress {
                return;
            }
            let most = limit.saturating_sub(began.elapsed()).clamp(INTERVAL, STUCK);
            self.wait(most, &|state| state.answered >= round);
            if self.state().answered >= round || began.elapsed() >= limit {
                return;
            }
        }
    }

    /// Starts the last round at once, because the output may be far behind the end of the run.
    pub fn mark_end(&self) {
        self.state().has_ended = true;
        self.ask();
    }

    fn run(&self) {
        // A whole machine has too many processes to read them again and again.
        let repeats = !self.0.is_system_wide;
        let (mut reader, mut rest) = (SuspendedTasks::default(), INTERVAL);
        loop {
            self.wait(rest, &|state| state.is_over || state.asked > state.answered);
            let state = self.state();
            let (round, is_last) = (state.asked, state.has_ended);
            let is_asked = round > state.answered;
            if state.is_over {
                return;
            }
            let is_due =
                |it: &WatchedProcess| !it.is_settled && (is_asked || repeats && it.misses < MISSES);
            let due = state.processes.iter().filter(|it| is_due(it.1));
            let mut pids = Vec::from_iter(due.map(|it| *it.0));
            drop(state);
            pids.sort_unstable();
            // A round that nobody waits for gives way to one that somebody does.
            let should_stop = || {
                let mut state = self.state();
                state.progress += 1;
                state.is_over || !is_asked && state.asked > round
            };
            let began = Instant::now();
            for pid in pids.into_iter().take_while(|_| !should_stop()) {
                self.read(&mut reader, pid, is_last, &should_stop);
            }
            rest = INTERVAL.max(began.elapsed() * REST);
            self.state().answered = round;
            self.0.changed.notify_all();
        }
    }

    fn read(&self, reader: &mut SuspendedTasks, pid: Pid, is_last: bool, stop: &dyn Fn() -> bool) {
        let (time, mut comm) = (clock::now(), [0; 16]);
        let name = status::name_of(pid, Tid(pid.0)).unwrap_or_default();
        comm.iter_mut().zip(name).for_each(|(to, byte)| *to = byte);
        let runtimes = reader.of(pid, stop);
        let told = self.0.told_to_end.set_at();
        let is_shutting_down = told.0 != 0 && time < told + SHUTDOWN;
        let state = &mut *self.state();
        let Some(process) = state.processes.get_mut(&pid).filter(|it| it.since <= time) else {
            return;
        };
        process.is_settled = is_last && !state.is_over;
        let Some(runtimes) = runtimes else { return };
        process.misses = process.misses.saturating_add(runtimes.is_empty().into());
        if !is_shutting_down || process.readings.is_empty() {
            process
                .readings
                .drain(..process.readings.len().saturating_sub(1));
            process.readings.push(Reading {
                time,
                comm,
                runtimes,
            });
        }
    }

    /// Notes that a process has begun, or has begun another program.
    fn begin(&self, pid: Pid, time: Nanos) {
        let mut state = self.state();
        let process = state.processes.entry(pid).or_default();
        (process.since, process.misses) = (time, 0);
        process.readings.retain(|it| it.time >= time);
    }

    /// Forgets a process that exited at `time`, and returns its best reading.
    fn take_exited(&self, pid: Pid, time: Nanos) -> Option<Reading> {
        let mut readings = self.state().processes.remove(&pid)?.readings;
        readings.retain(|it| it.time < time);
        // The reading that rtrace made before it signalled the command is not of a shutdown.
        let told = self.0.told_to_end.set_at();
        if readings.len() > 1 {
            readings.pop_if(|it| time - it.time < EXITING && it.time > told);
        }
        readings.pop()
    }

    /// Waits for the last round, and returns the processes that outlast the run.
    fn conclude(&self) -> Vec<(Pid, WatchedProcess)> {
        // The records may have named more processes since the end was marked.
        self.state().has_ended = true;
        self.read_now();
        let mut state = self.state();
        state.is_over = true;
        self.0.changed.notify_all();
        let mut all = Vec::from_iter(state.processes.drain());
        all.sort_unstable_by_key(|it| it.0);
        all
    }
}

/// The stage that inserts a census's findings. They have stacks, so it comes after the unwinder.
/// Without a census it passes records on unchanged.
pub struct WithCensus<'a, S> {
    pub census: Option<&'a Census>,
    pub next: &'a mut S,
}

impl<S: RecordSink> RecordSink for WithCensus<'_, S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if let Some(census) = self.census {
            follow(census, record, self.next)?;
        }
        self.next.record(record)
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        let told = (self.census).map_or(Ok(()), |it| tell_survivors(it, now, self.next));
        self.next.finish(now).and(told)
    }
}

fn follow(census: &Census, record: &Record<'_>, next: &mut dyn RecordSink) -> Result<()> {
    let (pid, time) = (Pid(record.header.task.pid), record.time());
    match record.header.kind {
        kind::PLACE => _ = census.state().processes.entry(pid).or_default(),
        kind::EXEC => census.begin(pid, time),
        kind::FORK => {
            if let Some((child, _)) = record.split::<Fork>().filter(|it| it.0.child_pid != pid.0) {
                census.begin(Pid(child.child_pid), time);
            }
        }
        kind::EXIT if record.header.flags & exit_flag::LAST != 0 => {
            if let Some(reading) = census.take_exited(pid, time) {
                return tell(pid, &reading, time, true, next);
            }
        }
        _ => {}
    }
    Ok(())
}

fn tell_survivors(census: &Census, now: Nanos, next: &mut dyn RecordSink) -> Result<()> {
    let all = census.conclude();
    let is_unread = |it: &WatchedProcess| !it.is_settled && it.readings.is_empty();
    let unread = all.iter().filter(|it| is_unread(&it.1)).count();
    if unread != 0 {
        let message =
            format!("there was no time to look for waiting tasks in {unread} of the processes");
        Notice::new("no_waiting_tasks", message).raise();
    }
    for (pid, process) in all {
        if let Some(reading) = process.readings.last() {
            tell(pid, reading, now, false, next)?;
        }
    }
    Ok(())
}

/// Raises the notice that the tasks of the process named `comm` cannot be read.
pub(crate) fn tell_unread(runtime: TaskRuntime, comm: &[u8], why: &str) {
    let name = String::from_utf8_lossy(comm);
    let (noun, name) = (runtime.noun(), name.trim_end_matches('\0'));
    let message = format!("the waiting {noun}s of {name:?} are not shown: {why}");
    Notice::new("no_waiting_tasks", message).raise();
}

/// Sends a finding for each of a process's stacks.
fn tell(
    pid: Pid,
    reading: &Reading,
    now: Nanos,
    has_exited: bool,
    next: &mut dyn RecordSink,
) -> Result<()> {
    for &WaitingTasks {
        runtime,
        ref groups,
    } in &reading.runtimes
    {
        if let Err(why) = groups {
            tell_unread(runtime, &reading.comm, why);
        }
        for (stack, count) in groups.iter().flatten() {
            let body = serde_json::to_vec(&Finding::Parked(ParkedTasks {
                runtime,
                count: *count,
                age_ns: (now - reading.time).0,
                has_exited,
            }))?;
            let mut record = Record::about_the_trace(now, Finding::KIND, &body);
            record.header.task = Identity {
                pid: pid.0,
                tid: pid.0,
                comm: reading.comm,
            };
            record.stack = Some(stack);
            next.record(&record)?;
        }
    }
    Ok(())
}
