//! Finds the syscalls that were interrupted only because of ptrace, and has them
//! [resumed](crate::ptrace::resume).

use super::{
    Tracer,
    stops::StopQueue,
    traced::{Tasks, interrupt_awake_threads},
};
use crate::{
    ptrace::{
        resume::{
            INTERRUPTED, Outcome, OwedError, ResumedCall, Shortness, is_restart_code, shortness,
        },
        rules::{can_be_disturbed, name_of},
    },
    targets::Follow,
};
use rtrace_kernel::ptrace::{CallEntry, Stop, StoppedTask, returning_call};
use rtrace_model::{Nanos, Pid, Tid};

/// Nearly every read is short, and checking for signals after each would slow the trace. So a short
/// count is checked only if the syscall took this long, transferred a page, or its process has been
/// getting signals. Any other interrupted syscall is resumed at the signal's own stop.
const SLEPT: Nanos = Nanos(200_000);
const PAGE: i64 = 4096;
/// For how long after a signal the process is expected to get more signals.
const RECENT_SIGNAL_WINDOW: Nanos = Nanos(1_000_000_000);

/// How likely it is that a wake-up caused this result.
fn suspicion(name: &str, entry: &CallEntry, result: i64) -> Shortness {
    match u64::try_from(result) {
        Ok(count) => shortness(name, entry, count),
        Err(_) if result == INTERRUPTED && can_be_disturbed(name) || is_restart_code(result) => {
            Shortness::Unusual
        }
        Err(_) => Shortness::Whole,
    }
}

/// Whether a signal has arrived for the task since it entered its syscall. `signalled` is when any
/// thread of its process last stopped for one: a signal can wake one thread and be dequeued by
/// another.
fn was_signalled(tid: Tid, tasks: &Tasks, stops: &mut StopQueue, signalled: Option<Nanos>) -> bool {
    let (task, stopped) = (&tasks[&tid], StoppedTask(tid));
    let is_queued = || stopped.has_queued_signal(false) || stopped.has_queued_signal(true);
    if signalled >= Some(task.entered) || is_queued() && task.identity.pending_signals().any != 0 {
        return true;
    }
    // A thread that has dequeued a signal has reached its signal stop by now.
    stops.fill(tasks, tasks.len() + stops.seen.len(), false);
    stops.seen.iter().any(|(other, stop, _)| {
        matches!(stop, Stop::Signal(_))
            && tasks
                .get(other)
                .is_some_and(|it| it.identity.pid() == task.identity.pid())
    })
}

impl Tracer {
    pub(super) fn gets_signals(&self, pid: Pid, now: Nanos) -> bool {
        self.signalled
            .get(&pid)
            .is_some_and(|&time| now - time < RECENT_SIGNAL_WINDOW)
    }

    pub(super) fn interrupt(&self, tid: Tid) {
        if let Some(task) = self.tasks.get(&tid) {
            task.interrupt();
        }
    }

    /// At a syscall-exit stop. Returns the result for the program, or `None` if the syscall is
    /// being resumed.
    pub(super) fn resume_at_exit(&mut self, tid: Tid, result: i64, now: Nanos) -> Option<i64> {
        let task = self.tasks.get_mut(&tid)?;
        let call = task.call.as_ref()?;
        let (entry, pid, entered) = (call.entry, task.identity.pid(), task.entered);
        let result = entry.result_of(result);
        let is_interrupted = task.is_interrupted.take();
        let resumed = task.resumed.take();
        if resumed.as_deref().is_some_and(ResumedCall::has_remainder) {
            task.owed = OwedError::of(&task.identity, &entry, result);
        } else if call.injected.result.is_none()
            && let Some(error) = OwedError::pay(&mut task.owed, &task.identity, &entry, result)
        {
            task.has_false_sigpipe = result != 0;
            return Some(error);
        }
        if resumed.is_none() {
            task.has_unexplained_failure = false;
            // Never resume an injected result, or `sigreturn`, which returns an earlier syscall's
            // result.
            task.keeps_result = call.injected.result.is_some();
            let suspicion = match task.keeps_result || call.name.ends_with("sigreturn") {
                true => Shortness::Whole,
                false => suspicion(call.name, &entry, result),
            };
            let is_suspect = match suspicion {
                Shortness::Whole => false,
                Shortness::Possible => {
                    is_interrupted
                        || now - entered > SLEPT
                        || result >= PAGE
                        || self.gets_signals(pid, now)
                }
                Shortness::Unusual => true,
            };
            if !is_suspect {
                return Some(result);
            }
        }
        // Some causes of `EINTR` show only later: SIGCONT wakes all threads, and then stops each.
        // But a seccomp filter can return `EINTR` every time, so retry only once.
        let may_retry = result == INTERRUPTED && !self.tasks.get(&tid)?.has_unexplained_failure;
        self.deadlines.remove(&tid);
        let (tasks, signalled) = (&self.tasks, self.signalled.get(&pid).copied());
        let mut is_explained = true;
        let mut was_woken = || {
            is_explained = is_interrupted || was_signalled(tid, tasks, &mut self.stops, signalled);
            is_explained || may_retry
        };
        let identity = &tasks[&tid].identity;
        let outcome = match resumed {
            Some(resumed) => resumed.after_exit(identity, result, now, was_woken),
            None if is_restart_code(result) || was_woken() => {
                ResumedCall::begin(identity, &entry, result, (entered, now))
            }
            None => return Some(result),
        };
        let task = self.tasks.get_mut(&tid)?;
        task.has_unexplained_failure = result == INTERRUPTED && !is_explained;
        match outcome {
            Outcome::Returns(result) => {
                task.keeps_result = (is_explained || may_retry)
                    && suspicion(name_of(entry.is_compat, entry.number), &entry, result)
                        != Shortness::Whole;
                Some(result)
            }
            Outcome::Resumed(resumed) => {
                task.resumed = Some(resumed);
                None
            }
        }
    }

    /// Resumes an interrupted syscall whose exit stop was not seen. Call at a stop on the way back
    /// to the program, if the stop's cause would not have woken an untraced task.
    pub(super) fn resume_on_return(&mut self, tid: Tid, now: Nanos) -> Option<()> {
        let task = self.tasks.get_mut(&tid)?;
        task.has_unexplained_failure = false;
        (task.resumed.is_none() && !task.keeps_result).then_some(())?;
        let (entry, result) = suspect_call(tid, task.latest.or(task.sleeping))?;
        // The syscall's entry was not seen, so its timeout has to be counted from now.
        match ResumedCall::begin(&task.identity, &entry, result, (now, now)) {
            Outcome::Resumed(resumed) if !resumed.needs_no_help() => task.resumed = Some(resumed),
            Outcome::Resumed(_) | Outcome::Returns(_) => {}
        }
        Some(())
    }

    /// Lets an interrupted syscall return, at a stop for a signal handler or for job control. Both
    /// interrupt an untraced syscall too. Returns the delay to inject, if any.
    pub(super) fn let_call_end(&mut self, tid: Tid) -> Option<Nanos> {
        let task = self.tasks.get_mut(&tid)?;
        let Some(resumed) = task.resumed.take() else {
            task.keeps_result =
                task.keeps_result || suspect_call(tid, task.latest.or(task.sleeping)).is_some();
            return None;
        };
        let (result, returned) = (resumed.result, resumed.returned);
        resumed.abandon(StoppedTask(tid));
        task.keeps_result = true;
        self.finish_call(tid, result, returned)
    }

    /// Interrupts the other running threads before `tid` is resumed, if they do not stop at every
    /// syscall. A signal for the process may have woken one of them. If `tid` dequeued that signal,
    /// the woken thread would return from its syscall without any stop.
    pub(super) fn catch_woken_threads(&self, tid: Tid) -> Option<()> {
        let identity = &self.tasks.get(&tid)?.identity;
        let pid = identity.pid();
        let has_such_threads = self.rules.follow == Follow::Nothing
            || self.skips_calls() && *self.threads.get(&pid)? > 1;
        (has_such_threads && StoppedTask(tid).has_queued_signal(true)).then_some(())?;
        (identity.pending_signals().any != 0).then(|| interrupt_awake_threads(&self.tasks, pid))
    }

    /// Interrupts the resumed syscalls whose timeout has expired, and returns the next deadline.
    pub(super) fn end_timeouts(&mut self, now: Nanos) -> Option<Nanos> {
        for (tid, _) in Vec::from_iter(self.deadlines.extract_if(|_, deadline| *deadline <= now)) {
            self.interrupt(tid);
        }
        self.deadlines.values().copied().min()
    }
}

/// The syscall that a task is returning from and its result, if a wake-up may have caused that
/// result.
fn suspect_call(tid: Tid, latest: Option<CallEntry>) -> Option<(CallEntry, i64)> {
    returning_call(StoppedTask(tid), latest.as_ref()).filter(|(entry, result)| {
        let name = name_of(entry.is_compat, entry.number);
        can_be_disturbed(name) && suspicion(name, entry, *result) != Shortness::Whole
    })
}
