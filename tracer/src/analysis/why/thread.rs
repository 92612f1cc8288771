//! One thread's account.

use super::{causes::TimeByCause, objects, occupation};
use crate::model::{
    Event, Fault, Nanos, Reason, Syscall, Task, TaskState, ThreadActivity, TimeAccount, Wait,
    WaitObject, Waker,
};

/// With this many intervals unclaimed, the older half is merged by waker.
const MOST_INTERVALS: usize = 256;

/// Events come as they end, so an interval off the CPU comes before the fault or the call that it lies
/// in. It is held until one of those claims it by having begun earlier. Whatever no event accounts
/// for was spent running the program's own code.
pub struct ThreadHistory {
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
    causes: TimeByCause,
}

struct OffCpuInterval {
    began: Nanos,
    blocked: Nanos,
    runnable: Nanos,
    count: u64,
    waker: Option<Waker>,
}

impl ThreadHistory {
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
            causes: TimeByCause::default(),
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
        self.causes
            .add(Reason::plain(ThreadActivity::Runnable), runnable, 1, &[]);
        let mut interval = OffCpuInterval {
            began: event.began,
            blocked: wait.blocked,
            runnable,
            count: 1,
            waker: wait.waker.clone(),
        };
        if wait.state == TaskState::Stopped {
            self.charge(&Reason::plain(ThreadActivity::Stopped), &interval);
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

    fn charge(&mut self, reason: &Reason, interval: &OffCpuInterval) {
        let waker = interval
            .waker
            .clone()
            .map(|waker| (waker, interval.blocked));
        self.causes.add(
            reason.clone(),
            interval.blocked,
            interval.count,
            waker.as_slice(),
        );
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
        for interval in std::mem::take(&mut self.intervals) {
            self.charge(&Reason::plain(ThreadActivity::Blocked), &interval);
        }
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
        for interval in intervals {
            let count = if fault.is_major { 0 } else { interval.count };
            self.charge(&reason(activity), &OffCpuInterval { count, ..interval });
        }
        let reason = if fault.is_major {
            reason(activity)
        } else {
            Reason::plain(ThreadActivity::Kernel)
        };
        self.causes.add(reason, cpu, 1, &[]);
        if is_in_kernel {
            self.in_faults += cpu;
        }
    }

    pub fn call(
        &mut self,
        event: &Event<'_>,
        syscall: &Syscall<'_>,
        object: impl FnOnce() -> WaitObject,
    ) {
        let call = Some(syscall.call.known_as.unwrap_or("an unknown call"));
        let in_faults = std::mem::take(&mut self.in_faults);
        if let Some([cpu, ..]) = syscall.account().filter(|_| syscall.call.result.is_some()) {
            let reason = Reason {
                activity: ThreadActivity::Kernel,
                call,
                object: WaitObject::None,
            };
            self.causes.add(reason, cpu - in_faults, 1, &[]);
        }
        // A call that began before the trace has all that came so far.
        let mut intervals = self.claim(if syscall.took.is_some() {
            event.began
        } else {
            Nanos(0)
        });
        self.charge_unclaimed();
        intervals.retain(|interval| interval.blocked.0 != 0);
        if !intervals.is_empty() {
            let reason = Reason {
                activity: ThreadActivity::Blocked,
                call,
                object: object(),
            };
            intervals
                .iter()
                .for_each(|interval| self.charge(&reason, interval));
        }
    }

    pub fn close(mut self, last: Nanos) -> (Task, TimeAccount) {
        self.charge_unclaimed();
        let wall = (self.last.unwrap_or(last) - self.first).max(self.causes.total());
        self.causes.add(
            Reason::plain(ThreadActivity::User),
            wall - self.causes.total(),
            0,
            &[],
        );
        let items = self.causes.into_items();
        let occupation = occupation::of(&self.task, wall, &items);
        let account = TimeAccount {
            wall,
            blocked: self.blocked,
            runnable: self.runnable,
            items,
            occupation,
        };
        (self.task, account)
    }
}
