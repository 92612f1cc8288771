//! One thread's account.

use super::{
    causes::{CauseSink, TimeByCause, rank},
    explainer::{BlockedTime, Explainer},
    objects, occupation, purpose,
};
use rtrace_model::{
    AccountedCause, CallOutcome, CallSite, Event, Fault, Nanos, Reason, Sample, Stack, StuckThread,
    Syscall, Task, TaskState, ThreadActivity, TimeAccount, Wait, WaitObject, WaitPurpose, Waker,
};

/// With this many intervals unclaimed, the older half is merged by waker.
const MOST_INTERVALS: usize = 256;

/// Events come as they end, so an interval off the CPU comes before the fault or the call that it lies
/// in. It is held until one of those claims it by having begun earlier. Whatever no event accounts
/// for was spent running the program's own code.
pub struct ThreadHistory<C = TimeByCause> {
    pub task: Task,
    first: Nanos,
    /// When the trace ended, if it did so during an interval.
    last: Option<Nanos>,
    /// Up to when all that it did is known.
    pub known_until: Nanos,
    blocked: Nanos,
    runnable: Nanos,
    intervals: Vec<OffCpuInterval>,
    /// The CPU time of major faults since the last call, which its own CPU time includes.
    in_faults: Nanos,
    pub causes: C,
    longest_runnable: Nanos,
    /// Where samples found it in user code, by their number.
    sampled: Vec<(CallSite, Nanos)>,
    samples: u64,
    /// Its last wait, if that never ended and was not for work; with its length and purpose.
    pub stuck: Option<(StuckThread, Nanos, WaitPurpose)>,
}

/// Time that was the work's own, at the place of the event's stack.
fn spent(reason: Reason, time: Nanos, count: u64, stack: Option<&Stack>) -> AccountedCause {
    let mut cause = AccountedCause::new(reason, time, count, WaitPurpose::InHand);
    cause.sites.extend(
        stack
            .filter(|_| time.0 != 0)
            .and_then(CallSite::of)
            .map(|site| (site, time)),
    );
    cause
}

struct OffCpuInterval {
    began: Nanos,
    blocked: Nanos,
    runnable: Nanos,
    count: u64,
    waker: Option<Waker>,
    interrupted: Option<Task>,
}

/// The time that they were blocked.
fn blocked_in(
    reason: Reason,
    intervals: &[OffCpuInterval],
    stack: Option<&Stack>,
) -> AccountedCause {
    let time = intervals.iter().fold(Nanos(0), |sum, it| sum + it.blocked);
    let mut cause = spent(
        reason,
        time,
        intervals.iter().map(|it| it.count).sum(),
        stack,
    );
    rank(
        &mut cause.wakers,
        intervals
            .iter()
            .filter_map(|it| Some((it.waker.clone()?, it.blocked))),
    );
    cause
}

fn for_purpose(cause: AccountedCause, purpose: WaitPurpose) -> AccountedCause {
    let mut purposes = [Nanos(0); 4];
    purposes[purpose as usize] = cause.time;
    AccountedCause { purposes, ..cause }
}

impl<C: CauseSink + Default> ThreadHistory<C> {
    pub fn new(task: &Task, first: Nanos) -> Self {
        Self {
            task: task.clone(),
            first,
            last: None,
            known_until: first,
            blocked: Nanos(0),
            runnable: Nanos(0),
            intervals: Vec::new(),
            in_faults: Nanos(0),
            causes: C::default(),
            longest_runnable: Nanos(0),
            sampled: Vec::new(),
            samples: 0,
            stuck: None,
        }
    }

    pub fn see(&mut self, task: &Task, began: Nanos) {
        self.first = self.first.min(began);
        if self.task != *task {
            self.task = task.clone();
        }
    }

    pub fn wait(&mut self, event: &Event<'_>, wait: &Wait) {
        let runnable = wait.runnable.unwrap_or_default();
        self.last = wait.is_unfinished.then_some(event.ended);
        self.blocked += wait.blocked;
        self.runnable += runnable;
        self.longest_runnable = self.longest_runnable.max(runnable);
        self.causes.add(spent(
            Reason::plain(ThreadActivity::Runnable),
            runnable,
            1,
            event.stack,
        ));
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
            self.causes
                .add(blocked_in(stopped, std::slice::from_ref(&interval), None));
            interval.blocked = Nanos(0);
        }
        self.intervals.push(interval);
        if self.intervals.len() == MOST_INTERVALS {
            self.merge_older_intervals();
        }
    }

    fn merge_older_intervals(&mut self) {
        let newer = self.intervals.split_off(MOST_INTERVALS / 2);
        for mut interval in std::mem::take(&mut self.intervals) {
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

    pub fn sample(&mut self, event: &Event<'_>, sample: &Sample<'_>) {
        if sample.ip >> 63 == 0 {
            self.samples += 1;
            rank(
                &mut self.sampled,
                event
                    .stack
                    .and_then(CallSite::of)
                    .map(|site| (site, Nanos(1))),
            );
        }
    }

    pub fn first(&self) -> Nanos {
        self.first
    }

    /// Takes the intervals that began at `since` or later.
    fn claim(&mut self, since: Nanos) -> Vec<OffCpuInterval> {
        self.intervals.split_off(
            self.intervals
                .partition_point(|interval| interval.began < since),
        )
    }

    fn charge_unclaimed(&mut self) {
        if self.intervals.is_empty() {
            return;
        }
        let cause = blocked_in(
            Reason::plain(ThreadActivity::Blocked),
            &self.intervals,
            None,
        );
        self.intervals.clear();
        // io_uring's workers wait outside any call.
        self.causes
            .add_earlier(match purpose::is_runtime_thread(&self.task) {
                true => for_purpose(cause, WaitPurpose::NewWork),
                false => cause,
            });
    }

    pub fn fault(&mut self, event: &Event<'_>, fault: &Fault<'_>) {
        let Some(took) = fault.took else { return };
        let is_in_kernel = fault.ip >> 63 != 0;
        if is_in_kernel && !fault.is_major {
            return;
        }
        let intervals = self.claim(event.began);
        let cpu = intervals.iter().fold(took, |rest, interval| {
            rest - interval.blocked - interval.runnable
        });
        let reason = |activity| Reason {
            activity,
            call: None,
            object: objects::of_mapping(fault.mapping),
        };
        let activity = if fault.is_major {
            ThreadActivity::MajorFault
        } else {
            ThreadActivity::Blocked
        };
        if !intervals.is_empty() {
            let cause = blocked_in(reason(activity), &intervals, event.stack);
            let count = if fault.is_major { 0 } else { cause.count };
            self.causes.add(AccountedCause { count, ..cause });
        }
        let reason = if fault.is_major {
            reason(activity)
        } else {
            Reason::plain(ThreadActivity::Kernel)
        };
        self.causes.add(spent(reason, cpu, 1, event.stack));
        if is_in_kernel {
            self.in_faults += cpu;
        }
    }

    pub fn call(&mut self, event: &Event<'_>, syscall: &Syscall<'_>, explainer: &mut Explainer) {
        let call = Some(syscall.call.known_as.unwrap_or("an unknown call"));
        let in_faults = std::mem::take(&mut self.in_faults);
        if let Some([cpu, ..]) = syscall.account().filter(|_| syscall.call.result.is_some()) {
            let reason = Reason {
                activity: ThreadActivity::Kernel,
                call,
                object: WaitObject::None,
            };
            self.causes
                .add(spent(reason, cpu - in_faults, 1, event.stack));
        }
        // A call that began before the trace has all that came so far.
        let mut intervals = self.claim(if syscall.took.is_some() {
            event.began
        } else {
            Nanos(0)
        });
        self.charge_unclaimed();
        intervals.retain(|interval| interval.blocked.0 != 0);
        let time = intervals
            .iter()
            .max_by_key(|it| it.blocked)
            .map(|longest| BlockedTime {
                from: intervals[0].began,
                blocked: intervals.iter().fold(Nanos(0), |sum, it| sum + it.blocked),
                waker: match &longest.waker {
                    Some(Waker::Task(waker)) => Some((waker, false)),
                    _ => longest.interrupted.as_ref().map(|task| (task, true)),
                },
            });
        let Some(explanation) = explainer.explain(event, &self.task, syscall, time) else {
            return;
        };
        let reason = Reason {
            activity: ThreadActivity::Blocked,
            call,
            object: explanation.object,
        };
        let mut cause = for_purpose(
            blocked_in(reason, &intervals, event.stack),
            explanation.purpose,
        );
        let is_cut_short = syscall.outcome != CallOutcome::Succeeded
            && syscall.call.errno().is_none_or(|it| it.restarts());
        // A wait for a Java monitor is cut into timed ones.
        let has_timed_out = syscall
            .call
            .errno()
            .is_some_and(|it| i32::from(it.0) == libc::ETIMEDOUT);
        self.stuck = match self
            .stuck
            .take()
            .filter(|it| it.0.reason == cause.reason && it.0.stack.is_some())
        {
            _ if !is_cut_short && !has_timed_out => None,
            Some((stuck, time, purpose)) => Some((stuck, time + cause.time, purpose)),
            None if explanation.purpose == WaitPurpose::NewWork
                || has_timed_out && explanation.purpose != WaitPurpose::InHand =>
            {
                None
            }
            None => {
                let stuck = StuckThread {
                    task: self.task.clone(),
                    reason: cause.reason.clone(),
                    symbol: None,
                    stack: explanation.stack,
                };
                Some((stuck, cause.time, explanation.purpose))
            }
        };
        if !explanation.chain.is_empty() {
            cause.chains.push((explanation.chain, cause.time));
        }
        self.causes.add(cause);
    }
}

impl ThreadHistory {
    pub fn close(mut self, last: Nanos, explainer: &Explainer) -> (Task, TimeAccount) {
        self.charge_unclaimed();
        let wall = (self.last.unwrap_or(last) - self.first).max(self.causes.total());
        let mut user = spent(
            Reason::plain(ThreadActivity::User),
            wall - self.causes.total(),
            0,
            None,
        );
        let each = user.time.0 / self.samples.max(1);
        user.sites.extend(
            self.sampled
                .into_iter()
                .map(|(site, count)| (site, Nanos(count.0 * each))),
        );
        self.causes.add(user);
        let mut items = self.causes.into_items();
        for item in &mut items {
            item.symbol = explainer.symbol(self.task.pid, &item.reason.object);
        }
        let account = TimeAccount {
            wall,
            blocked: self.blocked,
            runnable: self.runnable,
            occupation: occupation::of(&self.task, wall, &items),
            items,
            longest_runnable: self.longest_runnable,
            stall: None,
            command: explainer.commands.of(self.task.pid).cloned(),
        };
        (self.task, account)
    }
}
