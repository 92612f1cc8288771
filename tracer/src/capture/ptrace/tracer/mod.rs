//! What the tracing thread does at each stop of a task.

mod lifecycle;

use std::{path::PathBuf, sync::Arc};

use rtrace_ebpf::record::{Signal, call_flag, kind, signal_flag};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::IntoBytes;

use super::{
    calls::{CallInProgress, resumed},
    outbox::Outbox,
    python::PythonWalker,
    restarts,
    rules::{Rules, installs_filter, is_exec, may_map_code, name_of},
    snapshots::{CodeMaps, TakenSnapshot},
    task::{OPEN_NAMES, TaskIdentity},
};
use crate::{
    capture::{injection::Injection, settings::BLOCKED_AFTER, targets::Follow},
    kernel::{
        clock,
        launch::TracedCommand,
        processes,
        ptrace::{CallEntry, CallStop, FILTER_MARK, Resumption, Stop, StoppedTask},
    },
    model::{Nanos, Pid, Tid},
};

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Role {
    /// The command, which is shown from its exec.
    Launching,
    Shown,
    /// It has made its exit, or the trace has ended and it cannot be let go.
    Hidden,
    /// It is not to be followed, and is let go at its first stop.
    Unwanted,
}

struct TracedTask {
    identity: TaskIdentity,
    role: Role,
    call: Option<CallInProgress>,
    /// The call that it slept in when we attached.
    sleeping: Option<CallEntry>,
    /// How often it has made each call that has an injection.
    counts: FxHashMap<&'static str, u64>,
}

pub struct Tracer {
    rules: Rules,
    outbox: Arc<Outbox>,
    /// `None` if no snapshots are taken, or if perf events tell of the mappings.
    code: Option<CodeMaps>,
    command: Option<TracedCommand>,
    /// Our seccomp filter reports the entries, so tasks need not stop at the other calls.
    relies_on_filter: bool,
    tasks: FxHashMap<Tid, TracedTask>,
    /// By process: how many of its threads are shown.
    threads: FxHashMap<Pid, u32>,
    /// The first stops of tasks whose parents have not yet told of them, and when those came.
    unclaimed: FxHashMap<Tid, (Stop, Nanos)>,
    /// The tasks that an injection holds, and until when.
    delayed: FxHashMap<Tid, (Nanos, Resumption)>,
    warned_of: FxHashSet<PathBuf>,
    pub python: PythonWalker,
}

impl Tracer {
    pub fn new(
        rules: Rules,
        outbox: Arc<Outbox>,
        code: Option<CodeMaps>,
        command: Option<TracedCommand>,
        relies_on_filter: bool,
    ) -> Self {
        Self {
            rules,
            outbox,
            code,
            command,
            relies_on_filter,
            tasks: FxHashMap::default(),
            threads: FxHashMap::default(),
            unclaimed: FxHashMap::default(),
            delayed: FxHashMap::default(),
            warned_of: FxHashSet::default(),
            python: PythonWalker::default(),
        }
    }

    pub fn task_count(&self) -> usize {
        self.tasks.len() + self.unclaimed.len()
    }

    pub fn take_in(&mut self, pid: Pid, tid: Tid, role: Role, sleeping: Option<CallEntry>) {
        let mut identity = TaskIdentity::new(pid, tid, self.tasks.len() < OPEN_NAMES);
        if matches!(role, Role::Shown | Role::Launching) {
            *self.threads.entry(pid).or_default() += 1;
        }
        if role == Role::Shown {
            identity.send_place(clock::now(), &self.outbox);
        }
        self.tasks.insert(
            tid,
            TracedTask {
                identity,
                role,
                call: None,
                sleeping,
                counts: FxHashMap::default(),
            },
        );
    }

    /// `now` is when the stop was seen.
    pub fn heed(&mut self, tid: Tid, stop: Stop, now: Nanos) {
        let stopped = StoppedTask(tid);
        if let Stop::Execed = stop {
            self.exec(tid, stopped.event_message().map_or(tid, Tid), now);
        }
        let Some(task) = self.tasks.get(&tid) else {
            self.unclaimed.insert(tid, (stop, now));
            return;
        };
        if task.role == Role::Unwanted && !matches!(stop, Stop::Ended(_) | Stop::Signal(_)) {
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
        match stop {
            Stop::Call => match stopped.call() {
                Ok(CallStop::Entry(entry)) => {
                    (signal, delay) = self.enter(tid, entry).unwrap_or_default()
                }
                Ok(CallStop::Filtered(entry, mark)) => {
                    delay = self.enter_by_filter(tid, entry, mark)
                }
                Ok(CallStop::Exit(result)) => delay = self.exit_call(tid, result, now),
                Err(_) => {}
            },
            Stop::Signal(number) => {
                if self.rules.only_processes {
                    restarts::mend_signal(&task.identity, number);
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
            Stop::Interrupted => self.tasks[&tid]
                .sleeping
                .iter()
                .for_each(|call| restarts::mend_attach(stopped, call)),
            Stop::Execed => {}
            Stop::Group(_) => return stopped.resume(Resumption::StayStopped),
            Stop::Ended(status) => return self.end(tid, status, now),
        }
        let is_in_call = self.tasks.get(&tid).is_some_and(|task| task.call.is_some());
        let how = if (self.relies_on_filter || self.rules.only_processes) && !is_in_call {
            Resumption::ToEvent(signal)
        } else {
            Resumption::ToCall(signal)
        };
        match delay {
            Some(delay) => _ = self.delayed.insert(tid, (clock::now() + delay, how)),
            None => stopped.resume(how),
        }
    }

    /// Returns the signal to give the task, or 0, and how long to hold it.
    fn enter(&mut self, tid: Tid, entry: CallEntry) -> Option<(i32, Option<Nanos>)> {
        let task = self.tasks.get_mut(&tid)?;
        let earlier = task
            .sleeping
            .take()
            .and_then(|sleeping| resumed(sleeping, &entry));
        let entry = earlier.unwrap_or(entry);
        if task.role == Role::Launching && is_exec(name_of(entry.is_compat, entry.number)) {
            task.role = Role::Shown;
        }
        let mut call =
            CallInProgress::begin(&self.rules, &task.identity, entry, task.role == Role::Shown);
        // A call that another filter refuses never gets to ours.
        self.relies_on_filter &= !installs_filter(call.name, &entry.args);
        if call.is_shown && self.rules.stacks {
            let header = task.identity.header(clock::now(), kind::CALL, 0, 0);
            self.code
                .iter_mut()
                .for_each(|code| code.bring_up_to_date(header, &self.outbox));
            call.snapshot = TakenSnapshot::of(task.identity.stopped(), &self.python);
        }
        if let Some(injection) = call
            .choose_injection(&self.rules, &mut task.counts)
            .filter(|_| earlier.is_none())
        {
            call.inject(task.identity.stopped(), injection);
        }
        let now = clock::now();
        call.entered = if earlier.is_some() { Nanos(0) } else { now };
        // An exec's stack must be unwound while its program is still mapped.
        if let Some(snapshot) = call.snapshot.take_if(|_| is_exec(call.name)) {
            snapshot.send(task.identity.header(now, kind::CALL, 0, 0), &self.outbox);
        }
        if earlier.is_some() && self.rules.shows_blocked {
            call.is_overdue = true;
            call.send(&mut task.identity, (kind::BLOCKED, 0), 0, now, &self.outbox);
        }
        let Injection {
            signal,
            delay_enter,
            ..
        } = task.call.insert(call).injected;
        Some((signal.unwrap_or(0), delay_enter))
    }

    fn enter_by_filter(&mut self, tid: Tid, entry: CallEntry, mark: u32) -> Option<Nanos> {
        let is_seen = self.tasks.get(&tid)?.call.is_some();
        let (signal, delay) = if is_seen {
            (0, None)
        } else {
            self.enter(tid, entry)?
        };
        if signal != 0 {
            // From this kind of stop, a task cannot be resumed with one.
            StoppedTask(tid).send_signal(signal);
        }
        if mark != FILTER_MARK {
            // The program's own filter asks for a tracer. It must fail as it would with none.
            self.tasks
                .get_mut(&tid)?
                .call
                .as_mut()?
                .refuse(StoppedTask(tid));
        }
        delay
    }

    /// Returns how long to hold the task.
    fn exit_call(&mut self, tid: Tid, result: i64, now: Nanos) -> Option<Nanos> {
        let task = self.tasks.get_mut(&tid)?;
        let mut call = task.call.take()?;
        let result = restarts::mend_result(&call, &task.identity, result);
        call.finish(&self.rules, &mut task.identity, result, now, &self.outbox);
        if let Some(code) = self
            .code
            .as_mut()
            .filter(|_| may_map_code(call.name, &call.entry.args))
        {
            code.may_have_changed(task.identity.pid());
        }
        call.injected.delay_exit
    }

    fn shown(&mut self, tid: Tid) -> Option<&mut TracedTask> {
        self.tasks
            .get_mut(&tid)
            .filter(|task| task.role == Role::Shown)
    }

    fn signal(&mut self, tid: Tid, number: i32, now: Nanos) -> Option<()> {
        (self.rules.signals >> (number - 1) & 1 != 0).then_some(())?;
        let task = &mut self.shown(tid)?.identity;
        let signal = Signal {
            info: *task.stopped().signal_info()?.first_chunk()?,
        };
        let flags = (u16::from(task.ignores(number)) * signal_flag::IGNORED)
            | (u16::from(task.is_nested) * signal_flag::NESTED);
        let header = task.header(now, kind::SIGNAL, flags, number as u32);
        if self.rules.stacks
            && let Some(snapshot) = TakenSnapshot::of(StoppedTask(tid), &self.python)
        {
            self.code
                .iter_mut()
                .for_each(|code| code.bring_up_to_date(header, &self.outbox));
            snapshot.send(header, &self.outbox);
        }
        self.outbox.send(header, signal.as_bytes());
        Some(())
    }

    /// Lets go the tasks whose delay is over, and returns when the next is.
    pub fn end_delays(&mut self, now: Nanos) -> Option<Nanos> {
        for (tid, (_, how)) in self.delayed.extract_if(|_, (until, _)| *until <= now) {
            StoppedTask(tid).resume(how);
        }
        self.delayed.values().map(|(until, _)| *until).min()
    }

    /// Reports the calls that have been in progress for long, and takes in the tasks whose parent
    /// was killed before it could tell of them.
    pub fn look_around(&mut self, now: Nanos) {
        for task in self.tasks.values_mut().filter(|_| self.rules.shows_blocked) {
            if let Some(call) = task
                .call
                .as_mut()
                .filter(|call| !call.is_overdue && now - call.entered >= BLOCKED_AFTER)
            {
                call.is_overdue = true;
                call.send(&mut task.identity, (kind::BLOCKED, 0), 0, now, &self.outbox);
            }
        }
        let orphans = self
            .unclaimed
            .iter()
            .filter(|(_, (_, since))| now - *since >= BLOCKED_AFTER);
        for tid in Vec::from_iter(orphans.map(|(tid, _)| *tid)) {
            let role = if self.rules.follow == Follow::Children {
                Role::Shown
            } else {
                Role::Unwanted
            };
            self.claim(
                processes::process_of(Pid(tid.0)).unwrap_or(Pid(tid.0)),
                tid,
                role,
            );
        }
    }

    /// Reports the calls in progress. From here on nothing is shown, and no new call is touched.
    pub fn stop_showing(&mut self, now: Nanos) {
        for task in self.tasks.values_mut() {
            if let Some(call) = &mut task.call {
                call.send(
                    &mut task.identity,
                    (kind::CALL, call_flag::DETACHED),
                    0,
                    now,
                    &self.outbox,
                );
                call.is_shown = false;
            }
            task.role = Role::Hidden;
        }
        self.end_delays(Nanos(u64::MAX));
    }
}
