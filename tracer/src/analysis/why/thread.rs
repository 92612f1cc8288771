//! One thread's account.

use super::{causes::TimeByCause, objects};
use crate::model::{
    Event, Fault, Nanos, Reason, Syscall, Task, TaskState, ThreadActivity, TimeAccount, Wait,
    WaitObject, Waker,
};

/// With this many spells unclaimed, the older half is merged by waker.
const MOST_SPELLS: usize = 256;
/// A thread that is busy for less than one part in this many of its life may be idle.
const IDLE_SHARE: u64 = 100;
/// The calls in which a thread waits for work.
const IDLING: [&str; 16] = [
    "futex",
    "futex_wait",
    "futex_waitv",
    "epoll_wait",
    "epoll_pwait",
    "epoll_pwait2",
    "poll",
    "ppoll",
    "select",
    "pselect6",
    "accept",
    "accept4",
    "rt_sigtimedwait",
    "pause",
    "nanosleep",
    "clock_nanosleep",
];

/// Events come as they end, so a spell off the CPU comes before the fault or the call that it lies
/// in. It is held until one of those claims it by having begun earlier. Whatever no event accounts
/// for was spent running the program's own code.
pub struct ThreadHistory {
    pub task: Task,
    first: Nanos,
    /// When the trace ended, if it did so during a spell.
    last: Option<Nanos>,
    blocked: Nanos,
    runnable: Nanos,
    spells: Vec<OffCpuInterval>,
    /// The CPU time of major faults since the last call, which its own CPU time includes.
    in_faults: Nanos,
    book: TimeByCause,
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
            blocked: Nanos(0),
            runnable: Nanos(0),
            spells: Vec::new(),
            in_faults: Nanos(0),
            book: TimeByCause::default(),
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
        self.book
            .add(Reason::plain(ThreadActivity::Runnable), runnable, 1, &[]);
        let mut spell = OffCpuInterval {
            began: event.began,
            blocked: wait.blocked,
            runnable,
            count: 1,
            waker: wait.waker.clone(),
        };
        if wait.state == TaskState::Stopped {
            self.charge(&Reason::plain(ThreadActivity::Stopped), &spell);
            spell.blocked = Nanos(0);
        }
        self.spells.push(spell);
        if self.spells.len() == MOST_SPELLS {
            self.merge_older_spells();
        }
    }

    fn merge_older_spells(&mut self) {
        let newer = self.spells.split_off(MOST_SPELLS / 2);
        for mut spell in std::mem::take(&mut self.spells) {
            if self.spells.len() >= MOST_SPELLS / 4
                && self.spells.iter().all(|kept| kept.waker != spell.waker)
            {
                spell.waker = None;
            }
            match self
                .spells
                .iter_mut()
                .find(|kept| kept.waker == spell.waker)
            {
                Some(kept) => {
                    kept.blocked += spell.blocked;
                    kept.runnable += spell.runnable;
                    kept.count += spell.count;
                }
                None => self.spells.push(spell),
            }
        }
        self.spells.extend(newer);
    }

    fn charge(&mut self, reason: &Reason, spell: &OffCpuInterval) {
        let waker = spell.waker.clone().map(|waker| (waker, spell.blocked));
        self.book
            .add(reason.clone(), spell.blocked, spell.count, waker.as_slice());
    }

    pub fn first(&self) -> Nanos {
        self.first
    }

    /// Takes the spells that began at `since` or later.
    fn claim(&mut self, since: Nanos) -> Vec<OffCpuInterval> {
        self.spells
            .split_off(self.spells.partition_point(|spell| spell.began < since))
    }

    fn charge_unclaimed(&mut self) {
        for spell in std::mem::take(&mut self.spells) {
            self.charge(&Reason::plain(ThreadActivity::Blocked), &spell);
        }
    }

    pub fn fault(&mut self, event: &Event<'_>, fault: &Fault<'_>) {
        let Some(took) = fault.took else { return };
        let is_in_kernel = fault.ip >> 63 != 0;
        if is_in_kernel && !fault.is_major {
            return;
        }
        let spells = self.claim(event.began);
        let cpu = spells
            .iter()
            .fold(took, |rest, spell| rest - spell.blocked - spell.runnable);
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
        for spell in spells {
            let count = if fault.is_major { 0 } else { spell.count };
            self.charge(&reason(activity), &OffCpuInterval { count, ..spell });
        }
        let reason = if fault.is_major {
            reason(activity)
        } else {
            Reason::plain(ThreadActivity::Kernel)
        };
        self.book.add(reason, cpu, 1, &[]);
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
            self.book.add(reason, cpu - in_faults, 1, &[]);
        }
        // A call that began before the trace has all that came so far.
        let mut spells = self.claim(if syscall.took.is_some() {
            event.began
        } else {
            Nanos(0)
        });
        self.charge_unclaimed();
        spells.retain(|spell| spell.blocked.0 != 0);
        if !spells.is_empty() {
            let reason = Reason {
                activity: ThreadActivity::Blocked,
                call,
                object: object(),
            };
            spells.iter().for_each(|spell| self.charge(&reason, spell));
        }
    }

    pub fn close(mut self, last: Nanos) -> (Task, TimeAccount) {
        self.charge_unclaimed();
        let wall = (self.last.unwrap_or(last) - self.first).max(self.book.total());
        self.book.add(
            Reason::plain(ThreadActivity::User),
            wall - self.book.total(),
            0,
            &[],
        );
        let items = self.book.into_items();
        let idling = items.iter().filter(|item| is_idling(&item.reason));
        let busy = idling.fold(wall, |rest, item| rest - item.time);
        // A process's first thread is never idle: if it only waits, that is the answer.
        let is_idle = self.task.pid.0 != self.task.tid.0 && busy.0 < wall.0 / IDLE_SHARE;
        let account = TimeAccount {
            wall,
            blocked: self.blocked,
            runnable: self.runnable,
            items,
            is_idle,
        };
        (self.task, account)
    }
}

/// io_uring's workers wait outside any call.
fn is_idling(reason: &Reason) -> bool {
    let waits_for_work = match reason.call {
        Some(call) => {
            IDLING.contains(&call)
                && !matches!(reason.object, WaitObject::Lock(_) | WaitObject::Child(_))
        }
        None => reason.object == WaitObject::None,
    };
    reason.activity == ThreadActivity::Blocked && waits_for_work
}
