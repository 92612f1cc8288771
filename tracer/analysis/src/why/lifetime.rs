//! The breakdown of one runner's whole life.

use super::occupation;
use crate::accounts::{
    Breakdown, SampledWork, StateClock, TimeByCause, WaitExplainer, is_collector, is_timed, rank,
    time_collecting,
};
use rtrace_model::{
    AccountedCause, CallOutcome, CallSite, Event, Kind, Nanos, Reason, Stack, StuckThread, Suspect,
    Task, ThreadActivity, TimeAccount, WaitPurpose,
};

pub struct ThreadLifetime {
    /// The start of the runner's earliest event.
    pub began: Nanos,
    /// Everything that the runner did up to this time is known.
    pub known_until: Nanos,
    /// The end of the trace, if the runner was off the CPU then.
    cut_at: Option<Nanos>,
    causes: TimeByCause,
    longest_runnable: Nanos,
    /// The number of samples at each site in user code.
    sampled: Vec<(CallSite, Nanos)>,
    samples: u64,
    /// How many of the samples were in a garbage collection.
    collecting: u64,
    sample_period: Option<Nanos>,
    /// The runner's last wait, if that never succeeded and was not a wait for new work.
    pub stuck: Option<StuckWait>,
}

pub struct StuckWait {
    pub thread: StuckThread,
    pub time: Nanos,
    pub purpose: WaitPurpose,
}

impl ThreadLifetime {
    pub fn new(began: Nanos) -> Self {
        Self {
            began,
            known_until: began,
            cut_at: None,
            causes: TimeByCause::default(),
            longest_runnable: Nanos(0),
            sampled: Vec::new(),
            samples: 0,
            collecting: 0,
            sample_period: None,
            stuck: None,
        }
    }

    /// Call this for every event of the runner.
    pub fn observe(&mut self, event: &Event<'_>) {
        self.began = self.began.min(event.began);
        if is_timed(event) {
            self.known_until = event.ended;
        }
        if let Kind::Wait(wait) = event.kind {
            self.cut_at = wait.is_unfinished.then_some(event.ended);
            self.longest_runnable = self.longest_runnable.max(wait.runnable.unwrap_or_default());
        }
    }

    /// The account up to `end`. Time that no cause covers goes to user code.
    pub fn close(
        mut self,
        end: Nanos,
        task: &Task,
        clock: &StateClock,
        explainer: &WaitExplainer,
    ) -> TimeAccount {
        let wall = (self.cut_at.unwrap_or(end) - self.began).max(self.causes.total());
        let (reason, rest) = (
            Reason::plain(ThreadActivity::User),
            wall - self.causes.total(),
        );
        let each = rest.0 / self.samples.max(1);
        let collecting = match is_collector(task) {
            true => rest,
            false => time_collecting(self.collecting, Nanos(each), self.sample_period),
        };
        let spent = |reason, time| AccountedCause::new(reason, time, 0, WaitPurpose::CurrentWork);
        let collection = Reason::due_to(ThreadActivity::User, Suspect::Collection);
        self.causes.add(spent(collection, collecting));
        let mut user = spent(reason, rest - collecting);
        let sites = self.sampled.into_iter();
        user.sites
            .extend(sites.map(|(site, count)| (site, Nanos(count.0 * each))));
        self.causes.add(user);
        let mut items = self.causes.into_items();
        explainer.name_locks(task.pid, &mut items);
        TimeAccount {
            wall,
            blocked: clock.blocked,
            runnable: clock.runnable,
            occupation: occupation::of(task, wall, &items),
            items,
            is_partial: false,
            longest_runnable: self.longest_runnable,
            stall: None,
            command: explainer.commands.of(task.pid).cloned(),
        }
    }
}

impl Breakdown for ThreadLifetime {
    fn add(&mut self, cause: AccountedCause) {
        self.causes.add(cause);
    }

    fn add_sample(&mut self, work: SampledWork, period: Option<Nanos>) {
        self.samples += 1;
        self.sample_period = period;
        match work {
            SampledWork::Code(site) => rank(&mut self.sampled, site.map(|site| (site, Nanos(1)))),
            SampledWork::Collection => self.collecting += 1,
        }
    }

    fn note_blocked(
        &mut self,
        event: &Event<'_>,
        cause: &AccountedCause,
        purpose: WaitPurpose,
        stack: Option<Stack>,
    ) {
        let (Kind::Syscall(syscall), Some(task)) = (event.kind, event.task) else {
            return;
        };
        let errno = syscall.call.errno();
        let is_cut_short =
            syscall.outcome != CallOutcome::Succeeded && errno.is_none_or(|it| it.restarts());
        // The JVM waits for a monitor in a series of waits that time out.
        let has_timed_out = errno.is_some_and(|it| i32::from(it.0) == libc::ETIMEDOUT);
        let is_continued =
            |it: &StuckWait| it.thread.reason == cause.reason && it.thread.stack.is_some();
        self.stuck = match self.stuck.take().filter(is_continued) {
            _ if !is_cut_short && !has_timed_out => None,
            Some(earlier) => Some(StuckWait {
                time: earlier.time + cause.time,
                ..earlier
            }),
            None if purpose == WaitPurpose::NewWork => None,
            None if has_timed_out && purpose != WaitPurpose::CurrentWork => None,
            None => Some(StuckWait {
                thread: StuckThread {
                    task: task.clone(),
                    reason: cause.reason.clone(),
                    symbol: None,
                    stack,
                },
                time: cause.time,
                purpose,
            }),
        };
    }
}
