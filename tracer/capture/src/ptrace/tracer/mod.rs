//! What the tracing thread does at each stop of a task.

mod access;
mod call_stops;
mod detach;
mod lifecycle;
mod orphans;
mod senders;
mod stops;
mod traced;
mod wakeups;

use std::{path::PathBuf, sync::Arc};

use rtrace_ebpf::record::{Signal, call_flag, kind, signal_flag};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::IntoBytes;

pub use self::traced::TraceeMode;
use self::{
    senders::SenderNames,
    stops::StopQueue,
    traced::{Tasks, TracedTask},
};
use super::{
    calls::sleeping_call,
    record_queue::RecordQueue,
    rules::Rules,
    runtimes::InterpreterWalker,
    snapshots::{CodeMaps, TakenSnapshot},
    task::{MAX_OPEN_COMM_FILES, TaskIdentity},
};
use crate::settings::BLOCKED_AFTER;
use rtrace_kernel::{
    clock,
    launch::TracedCommand,
    ptrace::{CallStop, REGISTERS_KEEP_CALL, Resumption, Stop, StoppedTask, call_stop, interrupt},
    status::TaskStatus,
};
use rtrace_model::{Nanos, Pid, Tid};

pub struct Tracer {
    rules: Rules,
    queue: Arc<RecordQueue>,
    /// `None` if no stack snapshots are taken, or if perf events report the mappings.
    code: Option<CodeMaps>,
    command: Option<TracedCommand>,
    /// Our seccomp filter stops tasks at the wanted syscalls, so they need not stop at the others.
    relies_on_filter: bool,
    /// The tasks have our seccomp filter, so the syscalls that it selects fail without a tracer.
    is_filtered: bool,
    is_showing: bool,
    tasks: Tasks,
    stops: StopQueue,
    /// For each process, how many of its threads are shown.
    threads: FxHashMap<Pid, u32>,
    /// The first stop, and its time, of each new task whose parent's fork event is not yet seen.
    unclaimed: FxHashMap<Tid, (Stop, Nanos)>,
    /// The tasks that an injected delay keeps stopped, with when and how to resume them.
    delayed: FxHashMap<Tid, (Nanos, Resumption)>,
    /// The tasks that were added without a parent's fork event. That event may still arrive.
    adopted: FxHashSet<Tid>,
    next_adoption: Nanos,
    /// For each process, when one of its threads last stopped for a signal.
    signalled: FxHashMap<Pid, Nanos>,
    /// The tasks that are in a resumed syscall with a timeout, and when that expires.
    deadlines: FxHashMap<Tid, Nanos>,
    /// The tasks that are held in a stop until rtrace detaches. `None` until detaching begins.
    held: Option<FxHashSet<Tid>>,
    warned_of: FxHashSet<PathBuf>,
    senders: SenderNames,
    pub interpreters: InterpreterWalker,
}

impl Tracer {
    pub fn new(
        rules: Rules,
        queue: Arc<RecordQueue>,
        code: Option<CodeMaps>,
        command: Option<TracedCommand>,
        is_filtered: bool,
    ) -> Self {
        Self {
            stops: StopQueue::new(is_filtered || rules.only_processes),
            rules,
            queue,
            code,
            command,
            relies_on_filter: is_filtered,
            is_filtered,
            is_showing: true,
            adopted: FxHashSet::default(),
            next_adoption: Nanos(0),
            signalled: FxHashMap::default(),
            deadlines: FxHashMap::default(),
            held: None,
            tasks: FxHashMap::default(),
            threads: FxHashMap::default(),
            unclaimed: FxHashMap::default(),
            delayed: FxHashMap::default(),
            warned_of: FxHashSet::default(),
            senders: SenderNames::default(),
            interpreters: InterpreterWalker::default(),
        }
    }

    pub fn task_count(&self) -> usize {
        self.tasks.len() + self.unclaimed.len()
    }

    pub fn add_task(&mut self, pid: Pid, tid: Tid, mode: TraceeMode) {
        let mut identity = TaskIdentity::new(pid, tid, self.tasks.len() < MAX_OPEN_COMM_FILES);
        if matches!(mode, TraceeMode::Shown | TraceeMode::Launching) {
            *self.threads.entry(pid).or_default() += 1;
        }
        if mode == TraceeMode::Shown {
            identity.send_place(clock::now(), &self.queue);
        }
        self.tasks.insert(tid, TracedTask::new(identity, mode));
    }

    /// Interrupts each attached task to get its first stop. Attach to all threads first: an ignored
    /// signal for a stopped task goes to another thread.
    pub fn stop_all(&mut self) {
        for (&tid, task) in &mut self.tasks {
            task.sleeping = sleeping_call(tid).filter(|_| task.mode != TraceeMode::Launching);
            interrupt(tid);
        }
    }

    /// Whether tasks run through unwanted syscalls without stopping.
    fn skips_calls(&self) -> bool {
        self.relies_on_filter || self.rules.only_processes
    }

    /// Handles each task that has stopped, and returns whether any task is left. With `blocks`,
    /// waits for a stop or the alarm first.
    pub fn handle_stops(&mut self, blocks: bool) -> bool {
        // `wait` always finds the same tasks first, so collect all stops before resuming any task.
        let most = self.task_count().max(1);
        let has_tasks = self.stops.fill(&self.tasks, most, blocks);
        for _ in 0..self.stops.seen.len() {
            if let Some((tid, stop, seen)) = self.stops.seen.pop_front() {
                self.handle_stop(tid, stop, seen);
                if matches!(stop, Stop::Signal(_))
                    && (self.delayed.contains_key(&tid) || self.unclaimed.contains_key(&tid))
                {
                    self.stops.dismiss(tid);
                }
            }
        }
        has_tasks
    }

    /// Handles one stop, which was seen at the time `now`.
    fn handle_stop(&mut self, tid: Tid, stop: Stop, now: Nanos) {
        let stopped = StoppedTask(tid);
        if let Stop::Execed = stop {
            self.exec(tid, stopped.event_message().map_or(tid, Tid), now);
        }
        let Some(task) = self.tasks.get_mut(&tid) else {
            self.unclaimed.insert(tid, (stop, now));
            // Adopt it at once: its process cannot exit or finish an exec until this thread is
            // gone.
            if matches!(stop, Stop::Exiting)
                && TaskStatus::of(tid).numbers("Tgid").next() != Some(tid.0)
            {
                self.adopt(tid);
            }
            return;
        };
        if task.mode == TraceeMode::Unwanted && !matches!(stop, Stop::Ended(_) | Stop::Signal(_)) {
            self.tasks.remove(&tid);
            return stopped.resume(Resumption::Detach);
        }
        if let Some(command) = self.command.as_ref().filter(|it| it.pid.0 == tid.0) {
            command.is_stopped_by(if let Stop::Group(signal) = stop {
                signal
            } else {
                0
            });
        }
        self.delayed.remove(&tid);
        let (mut signal, mut delay) = (0, None);
        let call = matches!(stop, Stop::Call).then(|| call_stop(stopped, task.is_in_call));
        task.is_in_call = matches!(stop, Stop::Spawned | Stop::Execed)
            || matches!(call, Some(Ok(CallStop::Entry(_) | CallStop::Filtered(..))));
        match stop {
            Stop::Call => match call {
                Some(Ok(CallStop::Entry(entry))) => {
                    (signal, delay) = self.enter(tid, entry).unwrap_or_default()
                }
                Some(Ok(CallStop::Filtered(entry, mark))) => {
                    delay = self.enter_by_filter(tid, entry, mark)
                }
                Some(Ok(CallStop::Exit(result))) => {
                    self.restore_flag(tid);
                    delay = self
                        .resume_at_exit(tid, result, now)
                        .and_then(|result| self.finish_call(tid, result, now))
                }
                Some(Err(error)) => access::fail_unless_gone(&self.queue, "read", error),
                None => {}
            },
            Stop::Signal(libc::SIGPIPE) if task.has_false_sigpipe => {
                self.tasks
                    .entry(tid)
                    .and_modify(|task| task.has_false_sigpipe = false);
            }
            Stop::Signal(number) => {
                self.restore_flag(tid);
                let identity = &self.tasks[&tid].identity;
                self.signalled.insert(identity.pid(), now);
                if identity.sleeps_through(number) {
                    self.resume_on_return(tid, now);
                } else {
                    delay = self.let_call_end(tid);
                }
                self.signal(tid, number, now);
                signal = number;
            }
            Stop::Spawned => _ = self.spawn(tid, now),
            Stop::Exiting => {
                self.send_cpu_time(tid, now);
                _ = stopped
                    .event_message()
                    .map(|status| self.exit(tid, status, now))
            }
            Stop::Interrupted => {
                self.restore_flag(tid);
                self.tasks
                    .entry(tid)
                    .and_modify(|task| task.is_interrupted.set(false));
                self.resume_on_return(tid, now);
            }
            Stop::Execed => {}
            Stop::Group(_) => {
                self.restore_flag(tid);
                self.let_call_end(tid);
                return self.release(tid, stop, Resumption::StayStopped);
            }
            Stop::Ended(status) => return self.end(tid, status, now),
        }
        let skips_calls = |task: &TracedTask| {
            (self.skips_calls() || task.mode == TraceeMode::Bystander && REGISTERS_KEEP_CALL)
                && !task.needs_call_stop()
        };
        let how = if self.tasks.get(&tid).is_none_or(skips_calls) {
            Resumption::ToEvent(signal)
        } else {
            Resumption::ToCall(signal)
        };
        match delay.filter(|_| self.is_showing) {
            Some(delay) => _ = self.delayed.insert(tid, (clock::now() + delay, how)),
            None => self.release(tid, stop, how),
        }
    }

    fn restore_flag(&mut self, tid: Tid) -> Option<()> {
        self.tasks
            .get_mut(&tid)?
            .cleared_flag
            .take()?
            .restore(StoppedTask(tid));
        Some(())
    }

    fn shown(&mut self, tid: Tid) -> Option<&mut TracedTask> {
        self.tasks
            .get_mut(&tid)
            .filter(|task| task.mode == TraceeMode::Shown)
    }

    fn signal(&mut self, tid: Tid, number: i32, now: Nanos) -> Option<()> {
        (self.rules.signals >> (number - 1) & 1 != 0).then_some(())?;
        let queue = Arc::clone(&self.queue);
        let task = &mut self.shown(tid)?.identity;
        task.check_place(now, &queue);
        let signal = Signal {
            info: *task.stopped().signal_info()?.first_chunk()?,
        };
        let flags = (u16::from(task.ignores(number)) * signal_flag::IGNORED)
            | (u16::from(task.is_nested) * signal_flag::NESTED);
        let header = task.header(now, kind::SIGNAL, flags, number as u32);
        let sender = match task.is_nested {
            true => None,
            false => self.senders.of(&signal),
        };
        let is_crash = self.rules.crash_stacks && Signal::may_be_crash(number as u32);
        if let Some(code) = self.code.as_mut().filter(|_| is_crash) {
            // No syscall was watched for changes to the mappings.
            code.may_have_changed(Pid(header.task.pid));
        }
        if (self.rules.stacks || is_crash)
            && let Some(snapshot) = TakenSnapshot::of(StoppedTask(tid), &self.interpreters)
        {
            self.code
                .iter_mut()
                .for_each(|code| code.bring_up_to_date(header, &self.queue));
            snapshot.send(header, &self.queue);
        }
        let body = [signal.as_bytes(), &sender.unwrap_or_default().0].concat();
        self.queue.send(header, &body);
        Some(())
    }

    /// Adopts orphans, and ends the delays and timeouts that are due. Returns the next due time.
    pub fn run_timers(&mut self, now: Nanos) -> Option<Nanos> {
        let next = [
            self.adopt_orphans(now),
            self.end_delays(now),
            self.end_timeouts(now),
        ];
        next.into_iter().flatten().min()
    }

    /// Resumes the tasks whose injected delay is over, and returns when the next delay ends.
    fn end_delays(&mut self, now: Nanos) -> Option<Nanos> {
        for (tid, (_, how)) in self.delayed.extract_if(|_, (until, _)| *until <= now) {
            StoppedTask(tid).resume(how);
        }
        self.delayed.values().map(|(until, _)| *until).min()
    }

    /// Sends a `BLOCKED` record for each syscall that has been in progress for `BLOCKED_AFTER`.
    pub fn report_blocked_calls(&mut self, now: Nanos) {
        for task in self.tasks.values_mut().filter(|_| self.rules.shows_blocked) {
            if let Some(call) = task
                .call
                .as_mut()
                .filter(|call| !call.is_overdue && now - call.entered >= BLOCKED_AFTER)
            {
                call.is_overdue = true;
                call.send(&mut task.identity, (kind::BLOCKED, 0), 0, now, &self.queue);
            }
        }
    }

    /// Sends the unfinished syscalls. Afterwards nothing is shown, and nothing more is injected.
    pub fn stop_showing(&mut self, now: Nanos) {
        self.is_showing = false;
        for task in self.tasks.values_mut() {
            if let Some(call) = &mut task.call {
                call.send(
                    &mut task.identity,
                    (kind::CALL, call_flag::DETACHED),
                    0,
                    now,
                    &self.queue,
                );
                call.is_shown = false;
            }
            task.mode = TraceeMode::Hidden;
        }
        self.end_delays(Nanos(u64::MAX));
    }
}
