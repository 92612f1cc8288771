//! Splits a runner's time into causes: each syscall, fault and off-CPU interval gives one or two.

use std::{mem, slice};

use super::{
    causes::{absorb, rank},
    explainer::WaitExplainer,
    interpreter_locks::{LockStep, LockWait},
    objects, purpose,
    suspects::{self, SampledWork},
    ties::{BlockedTime, Wakeup},
};
use crate::{profile::is_clock, sockets::Sockets};
use rtrace_ebpf::record;
use rtrace_model::{
    AccountedCause, CallOutcome, Event, Fault, Kind, Nanos, Reason, Stack, Suspect, Syscall, Task,
    TaskState, ThreadActivity, Wait, WaitObject, WaitPurpose, Waker,
};

/// When this many intervals are unclaimed, those in the older half are merged by waker.
const MOST_INTERVALS: usize = 256;
/// A quick fault's stack stands for at most this many later ones. A longer run without a stack
/// means that stacks were lost.
const MOST_FAULTS_FOR_STACK: u32 = 8 * record::Fault::ONE_IN;

/// Collects the causes of one runner's time. Time that no cause covers was spent in user code.
pub trait Breakdown {
    /// Adds time that lies within the current event.
    fn add(&mut self, cause: AccountedCause);

    /// Adds time from before the current syscall began.
    fn add_earlier(&mut self, cause: AccountedCause) {
        self.add(cause);
    }

    /// Adds a CPU sample that hit user code. A clock's sample stands for `period` of CPU time.
    fn add_sample(&mut self, work: SampledWork, period: Option<Nanos>);

    /// Called with the cause of a syscall's blocked time, just before that cause is added.
    fn note_blocked(
        &mut self,
        _: &Event<'_>,
        _: &AccountedCause,
        _: WaitPurpose,
        _: Option<Stack>,
    ) {
    }
}

/// Events arrive in the order in which they end, so an off-CPU interval arrives before the fault or
/// the syscall that contains it. The interval is held here until an event that began earlier claims
/// it.
#[derive(Default)]
pub struct Attribution {
    intervals: Vec<OffCpuInterval>,
    /// The CPU time of major faults in kernel code since the last syscall returned. The next
    /// syscall's CPU time includes it, and it must not count twice.
    in_faults: Nanos,
    lock_wait: Option<LockWait>,
    /// The stack of the last quick fault that had one, and how many more faults it may stand for.
    fault_stack: Option<(Stack, u32)>,
}

struct OffCpuInterval {
    began: Nanos,
    blocked: Nanos,
    runnable: Nanos,
    count: u64,
    waker: Option<Waker>,
    interrupted: Option<Task>,
}

impl OffCpuInterval {
    fn wakeup(&self) -> Option<Wakeup<'_>> {
        let (task, is_by_interrupt) = match &self.waker {
            Some(Waker::Task(waker)) => (waker, false),
            _ => (self.interrupted.as_ref()?, true),
        };
        Some(Wakeup {
            time: self.began + self.blocked,
            task,
            is_by_interrupt,
        })
    }
}

/// Whether [`Attribution::add`] uses this kind of event.
#[inline]
pub fn is_timed(event: &Event<'_>) -> bool {
    matches!(
        event.kind,
        Kind::Wait(_) | Kind::Fault(_) | Kind::Syscall(_) | Kind::Sample(_)
    )
}

/// A cause that counts as part of the current work, at the call site that `stack` gives. The line
/// that a runtime or a cgroup has interrupted is not a call site.
fn spent(mut reason: Reason, time: Nanos, count: u64, stack: Option<&Stack>) -> AccountedCause {
    let stack = stack.filter(|_| time.0 != 0);
    if matches!(
        reason.activity,
        ThreadActivity::Kernel | ThreadActivity::Runnable
    ) && stack.is_some_and(suspects::is_collecting)
    {
        reason = Reason::due_to(reason.activity, Suspect::Collection);
    }
    let stack = stack.filter(|_| !reason.suspect().is_some_and(Suspect::interrupts));
    let mut cause = AccountedCause::new(reason, time, count, WaitPurpose::CurrentWork);
    let site = stack.and_then(suspects::site_unless_interrupted);
    cause.sites.extend(site.map(|site| (site, time)));
    cause
}

/// A cause for the blocked part of `intervals`, with their wakers.
fn blocked_in(
    reason: Reason,
    intervals: &[OffCpuInterval],
    stack: Option<&Stack>,
) -> AccountedCause {
    let time = intervals.iter().map(|it| it.blocked).sum();
    let count = intervals.iter().map(|it| it.count).sum();
    let mut cause = spent(reason, time, count, stack);
    let wakers = intervals
        .iter()
        .filter_map(|it| Some((it.waker.clone()?, it.blocked)));
    rank(&mut cause.wakers, wakers);
    cause
}

fn for_purpose(cause: AccountedCause, purpose: WaitPurpose) -> AccountedCause {
    let mut purposes = [Nanos(0); 4];
    purposes[purpose as usize] = cause.time;
    AccountedCause { purposes, ..cause }
}

impl Attribution {
    /// Adds the causes that an event reveals. `explainer` and `sockets` must have observed the
    /// event.
    #[inline]
    pub fn add<T>(
        &mut self,
        event: &Event<'_>,
        causes: &mut impl Breakdown,
        explainer: &mut WaitExplainer,
        sockets: &Sockets<T>,
    ) {
        if let (Kind::Syscall(syscall), Some(task)) = (event.kind, event.task) {
            self.call(event, task, syscall, causes, explainer, sockets);
        } else if let Kind::Wait(wait) = event.kind {
            self.wait(event, wait, causes);
        } else if let Kind::Fault(fault) = event.kind {
            self.fault(event, fault, causes);
        } else if let Kind::Sample(sample) = event.kind
            && sample.ip >> 63 == 0
        {
            let period = is_clock(sample.event).then_some(Nanos(sample.period));
            causes.add_sample(SampledWork::of(event.stack), period);
        }
    }

    /// Adds all the time that is still held back. Call this after the runner's last event.
    pub fn finish(&mut self, task: &Task, causes: &mut impl Breakdown, explainer: &WaitExplainer) {
        if let Some(wait) = self.lock_wait.take() {
            causes.add(explainer.with_holder(task, wait));
        }
        self.add_unclaimed(task, causes);
    }

    /// Adds the intervals that no event has claimed, as time blocked outside any syscall.
    fn add_unclaimed(&mut self, task: &Task, causes: &mut impl Breakdown) {
        if self.intervals.is_empty() {
            return;
        }
        let cause = blocked_in(
            Reason::plain(ThreadActivity::Blocked),
            &self.intervals,
            None,
        );
        self.intervals.clear();
        // io_uring's worker threads wait for work outside any syscall.
        causes.add_earlier(match purpose::is_runtime_thread(task) {
            true => for_purpose(cause, WaitPurpose::NewWork),
            false => cause,
        });
    }

    fn wait(&mut self, event: &Event<'_>, wait: &Wait, causes: &mut impl Breakdown) {
        let runnable = wait.runnable.unwrap_or_default();
        let queued = Reason::plain(ThreadActivity::Runnable);
        let (throttled, crowded) = (wait.throttled, runnable - wait.throttled);
        // The wait is counted once, for the larger of its two parts.
        let is_throttled = throttled > crowded;
        causes.add(spent(queued, crowded, (!is_throttled).into(), event.stack));
        if throttled.0 != 0 {
            let reason = Reason::due_to(ThreadActivity::Runnable, Suspect::Throttling);
            causes.add(spent(reason, throttled, is_throttled.into(), None));
        }
        let mut interval = OffCpuInterval {
            began: event.began,
            blocked: wait.blocked,
            runnable,
            count: 1,
            waker: wait.waker.clone(),
            interrupted: wait.interrupted.clone(),
        };
        if wait.state == TaskState::Stopped {
            let stopped = Reason::plain(ThreadActivity::Stopped);
            causes.add(blocked_in(stopped, slice::from_ref(&interval), None));
            interval.blocked = Nanos(0);
        }
        self.intervals.push(interval);
        if self.intervals.len() == MOST_INTERVALS {
            self.merge_older_intervals();
        }
    }

    fn merge_older_intervals(&mut self) {
        let newer = self.intervals.split_off(MOST_INTERVALS / 2);
        for mut interval in mem::take(&mut self.intervals) {
            if self.intervals.len() >= MOST_INTERVALS / 4
                && self
                    .intervals
                    .iter()
                    .all(|kept| kept.waker != interval.waker)
            {
                interval.waker = None;
            }
            match self
                .intervals
                .iter_mut()
                .find(|kept| kept.waker == interval.waker)
            {
                Some(kept) => {
                    kept.blocked += interval.blocked;
                    kept.runnable += interval.runnable;
                    kept.count += interval.count;
                }
                None => self.intervals.push(interval),
            }
        }
        self.intervals.extend(newer);
    }

    /// Takes the intervals that began at `since` or later.
    fn claim(&mut self, since: Nanos) -> Vec<OffCpuInterval> {
        let first = self.intervals.partition_point(|it| it.began < since);
        self.intervals.split_off(first)
    }

    fn fault(&mut self, event: &Event<'_>, fault: &Fault<'_>, causes: &mut impl Breakdown) {
        let Some(took) = fault.took else { return };
        let is_in_kernel = fault.ip >> 63 != 0;
        if is_in_kernel && !fault.is_major {
            return;
        }
        let intervals = self.claim(event.began);
        let cpu = intervals
            .iter()
            .fold(took, |rest, it| rest - it.blocked - it.runnable);
        let reason = |activity| Reason {
            activity,
            call: None,
            object: objects::of_mapping(fault.mapping),
        };
        let activity = match fault.is_major {
            true => ThreadActivity::MajorFault,
            false => ThreadActivity::Blocked,
        };
        if !intervals.is_empty() {
            let cause = blocked_in(reason(activity), &intervals, event.stack);
            let count = if fault.is_major { 0 } else { cause.count };
            causes.add(AccountedCause { count, ..cause });
        }
        let reason = match fault.is_major {
            true => reason(activity),
            false => Reason::plain(ThreadActivity::Kernel),
        };
        let stack = match !fault.is_major && took.0 < record::Fault::QUICK {
            true => self.stack_of_quick_fault(event.stack),
            false => event.stack,
        };
        causes.add(spent(reason, cpu, 1, stack));
        if is_in_kernel {
            self.in_faults += cpu;
        }
    }

    /// Only a random few of the quick faults may have stacks. Each stands for those up to the next.
    fn stack_of_quick_fault(&mut self, own: Option<&Stack>) -> Option<&Stack> {
        if let Some(own) = own.filter(|it| !it.frames().is_empty()) {
            self.fault_stack = Some((own.clone(), MOST_FAULTS_FOR_STACK));
        }
        let (stack, left) = self.fault_stack.as_mut()?;
        *left = left.checked_sub(1)?;
        Some(stack)
    }

    fn call<T>(
        &mut self,
        event: &Event<'_>,
        task: &Task,
        syscall: &Syscall<'_>,
        causes: &mut impl Breakdown,
        explainer: &mut WaitExplainer,
        sockets: &Sockets<T>,
    ) {
        let call = Some(syscall.call.known_as.unwrap_or("an unknown call"));
        let in_faults = mem::take(&mut self.in_faults);
        let step = explainer.interpreter_lock_step(task, syscall);
        let goes_on = |wait: &LockWait| {
            step == Some(LockStep::HandsOver) || step == Some(LockStep::Waits(wait.lock))
        };
        if let Some(wait) = self.lock_wait.take_if(|it| !goes_on(it)) {
            causes.add_earlier(explainer.with_holder(task, wait));
        }
        if let Some([cpu, ..]) = syscall.account().filter(|_| syscall.call.result.is_some()) {
            let reason = Reason {
                activity: ThreadActivity::Kernel,
                call,
                object: WaitObject::None,
            };
            let stack = event.stack.filter(|_| step.is_none());
            causes.add(spent(reason, cpu - in_faults, 1, stack));
        }
        // A syscall that began before the trace claims every interval so far.
        let mut intervals = self.claim(syscall.took.map_or(Nanos(0), |_| event.began));
        self.add_unclaimed(task, causes);
        intervals.retain(|interval| interval.blocked.0 != 0);
        let time = intervals.first().zip(intervals.last());
        let time = time.map(|(first, last)| BlockedTime {
            from: first.began,
            to: last.began + last.blocked,
            blocked: intervals.iter().map(|it| it.blocked).sum(),
            wakeups: intervals
                .iter()
                .filter_map(OffCpuInterval::wakeup)
                .collect(),
        });
        let span = time.as_ref().map(|it| (it.from, it.to));
        let Some(explanation) = explainer.explain(event, task, syscall, time, sockets) else {
            return;
        };
        let reason = Reason {
            activity: ThreadActivity::Blocked,
            call,
            object: explanation.object,
        };
        let cause = blocked_in(reason, &intervals, event.stack);
        let mut cause = for_purpose(cause, explanation.purpose);
        causes.note_blocked(event, &cause, explanation.purpose, explanation.stack);
        if let (Some(LockStep::Waits(lock)), Some((from, to))) = (step, span) {
            let mut wait = LockWait {
                lock,
                from,
                to,
                cause,
            };
            if let Some(earlier) = self.lock_wait.take() {
                wait.from = earlier.from;
                absorb(&mut wait.cause, earlier.cause);
            }
            match syscall.outcome {
                CallOutcome::Failed => self.lock_wait = Some(wait),
                _ => causes.add(explainer.with_holder(task, wait)),
            }
            return;
        }
        if !explanation.chain.is_empty() {
            cause.chains.push((explanation.chain, cause.time));
        }
        causes.add(cause);
    }
}
