//! Finds the calls that ptrace has woken for nothing, and has them [resumed](crate::ptrace::resume).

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

/// Nearly every read is short, and asking the kernel about signals at each would slow the trace.
/// So a call is suspected only if it took this long, moved a page, or its process gets signals.
/// Any other that was cut short is resumed at the signal's own stop.
const SLEPT: Nanos = Nanos(200_000);
const PAGE: i64 = 4096;
/// For how long after a signal its process is expected to get more.
const LATELY: Nanos = Nanos(1_000_000_000);

/// Whether a wake-up can be why the call has this result.
fn suspicion(name: &str, entry: &CallEntry, result: i64) -> Shortness {
    match u64::try_from(result) {
        Ok(count) => shortness(name, entry, count),
        Err(_) if result == INTERRUPTED && can_be_disturbed(name) || is_restart_code(result) => {
            Shortness::Unusual
        }
        Err(_) => Shortness::Whole,
    }
}

/// Whether a signal has come for the task since it entered its call. `signalled` is when a thread of
/// its process last stopped for one: a signal can wake one thread and be taken by another.
fn was_signalled(tid: Tid, tasks: &Tasks, stops: &mut StopQueue, signalled: Option<Nanos>) -> bool {
    let (task, stopped) = (&tasks[&tid], StoppedTask(tid));
    let is_queued = || stopped.has_queued_signal(false) || stopped.has_queued_signal(true);
    if signalled >= Some(task.entered) || is_queued() && task.identity.pending_signals().any != 0 {
        return true;
    }
    // A thread that has taken a signal from the queue is in its stop by now.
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
            .is_some_and(|&time| now - time < LATELY)
    }

    pub(super) fn interrupt(&self, tid: Tid) {
        if let Some(task) = self.tasks.get(&tid) {
            task.interrupt();
        }
    }

    /// At a call's exit. Returns the program's result, or `None` if the call is to go on.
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
            // `sigreturn` returns what an earlier call did.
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
        // Some causes show only later: SIGCONT wakes all threads, and then stops each. But a seccomp
        // filter can give `EINTR` at every try, so the call is tried once more and no further.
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
            Some(resumed) => resumed.go_on(identity, result, now, was_woken),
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

    /// At a stop on the way back to the program, whose cause would not have woken an untraced task.
    /// This finds the calls whose exit was not seen.
    pub(super) fn resume_on_return(&mut self, tid: Tid, now: Nanos) -> Option<()> {
        let task = self.tasks.get_mut(&tid)?;
        task.has_unexplained_failure = false;
        (task.resumed.is_none() && !task.keeps_result).then_some(())?;
        let (entry, result) = suspect_call(tid, task.latest.or(task.sleeping))?;
        // Its start was not seen, so its timeout can only run from now.
        match ResumedCall::begin(&task.identity, &entry, result, (now, now)) {
            Outcome::Resumed(resumed) if !resumed.needs_no_help() => task.resumed = Some(resumed),
            Outcome::Resumed(_) | Outcome::Returns(_) => {}
        }
        Some(())
    }

    /// At a stop for a handler or for job control, which interrupt an untraced call too. Returns how
    /// long to hold the task.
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

    /// Before a task leaves a stop, where tasks do not stop at every call. A signal for its process
    /// may have woken another thread meanwhile. If this task took that signal, the other thread would
    /// return from its call with no stop at all, so it is asked for one.
    pub(super) fn catch_woken_threads(&self, tid: Tid) -> Option<()> {
        let identity = &self.tasks.get(&tid)?.identity;
        let pid = identity.pid();
        let has_such_threads = self.rules.follow == Follow::Nothing
            || self.skips_calls() && *self.threads.get(&pid)? > 1;
        (has_such_threads && StoppedTask(tid).has_queued_signal(true)).then_some(())?;
        (identity.pending_signals().any != 0).then(|| interrupt_awake_threads(&self.tasks, pid))
    }

    /// Interrupts the resumed calls whose timeout is over, and returns when the next one's is.
    pub(super) fn end_timeouts(&mut self, now: Nanos) -> Option<Nanos> {
        for (tid, _) in Vec::from_iter(self.deadlines.extract_if(|_, deadline| *deadline <= now)) {
            self.interrupt(tid);
        }
        self.deadlines.values().copied().min()
    }
}

/// The call that a task is returning from, and its result, if a wake-up can be the cause of that.
fn suspect_call(tid: Tid, latest: Option<CallEntry>) -> Option<(CallEntry, i64)> {
    returning_call(StoppedTask(tid), latest.as_ref()).filter(|(entry, result)| {
        let name = name_of(entry.is_compat, entry.number);
        can_be_disturbed(name) && suspicion(name, entry, *result) != Shortness::Whole
    })
}
