//! Where a thread's time went: the answer of `--why`.

use super::{Nanos, Task, Tid, Waker};

/// One thread's time, or the sum over several.
#[derive(Clone, Debug, Default)]
pub struct TimeAccount {
    pub wall: Nanos,
    pub blocked: Nanos,
    pub runnable: Nanos,
    /// The largest first. They add up to `wall`.
    pub items: Vec<AccountedCause>,
    pub occupation: Occupation,
}

#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub enum Occupation {
    #[default]
    Busy,
    /// It did next to nothing but wait, mostly for this reason, and may be idle or stuck.
    Waiting(Reason),
    /// It did next to nothing but wait in calls that are there to wait for work.
    Idle,
}

#[derive(Clone, Debug)]
pub struct AccountedCause {
    pub reason: Reason,
    pub time: Nanos,
    /// How many calls, faults or waits.
    pub count: u64,
    /// Who ended the waits, with the time that each accounts for; the largest first.
    pub wakers: Vec<(Waker, Nanos)>,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Reason {
    pub activity: ThreadActivity,
    /// The syscall, if it was in one.
    pub call: Option<&'static str>,
    pub object: WaitObject,
}

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum ThreadActivity {
    User,
    /// On the CPU in a syscall, or else in minor faults.
    Kernel,
    Runnable,
    /// On the CPU or blocked.
    MajorFault,
    Blocked,
    Stopped,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum WaitObject {
    None,
    /// The bytes of an [`OpenFile`](super::OpenFile).
    File(Box<[u8]>),
    Path(Box<[u8]>),
    /// A futex that is used as a mutex.
    Lock(u64),
    Futex(u64),
    /// A child that was waited for, or a thread that was joined.
    Child(Option<Tid>),
    /// Too many to name, or each too small.
    Several,
}

/// What fits on a screen.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub elapsed: Nanos,
    /// The sum over the busy threads, without their waits for children.
    pub busy: TimeAccount,
    pub busy_threads: usize,
    /// The busy threads that matter most.
    pub leaders: Vec<(Task, TimeAccount)>,
    pub idle: TimeAccount,
    pub idle_threads: usize,
    /// Some of the threads that may be idle or stuck; first those that never ended.
    pub waiting: Vec<(Task, Reason)>,
    pub waiting_threads: usize,
    /// Events whose time is in the wrong place.
    pub lost: u64,
    /// Threads that have no account, or only a part of one.
    pub unfollowed: u64,
    /// The file is cut off, so each account ends with its thread's last event.
    pub is_cut_off: bool,
}

impl TimeAccount {
    pub fn cpu(&self) -> Nanos {
        self.wall - self.blocked - self.runnable
    }

    pub fn time_of(&self, activity: ThreadActivity) -> Nanos {
        let items = self
            .items
            .iter()
            .filter(|item| item.reason.activity == activity);
        items.fold(Nanos(0), |sum, item| sum + item.time)
    }
}

impl Reason {
    pub fn plain(activity: ThreadActivity) -> Self {
        Self {
            activity,
            call: None,
            object: WaitObject::None,
        }
    }
}

impl ThreadActivity {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Kernel => "kernel",
            Self::Runnable => "runq",
            Self::MajorFault => "major_fault",
            Self::Blocked => "blocked",
            Self::Stopped => "stopped",
        }
    }
}
