//! Accounts of time, shared by `--why`, `--requests` and `top`.
//!
//! [`Accounts`] has one [`Account`] for each [`Runner`], with the time that it spent running,
//! runnable and blocked. An analysis that needs the reasons too passes each event to an
//! [`Attribution`]. That splits the time into causes, asks the [`WaitExplainer`] about each blocked
//! syscall, and adds the causes to the analysis's own [`Breakdown`].

mod attribution;
mod causes;
mod chains;
mod clock;
mod explainer;
mod generations;
mod history;
mod interpreter_locks;
mod locks;
mod objects;
mod own_time;
mod peers;
mod purpose;
mod queues;
mod recent;
mod replies;
mod stretches;
mod suspects;
#[cfg(test)]
mod tests;
mod threads;
mod ties;

use rustc_hash::FxHashMap;

pub use self::{
    attribution::{Attribution, Breakdown, is_timed},
    causes::{TimeByCause, absorb, rank},
    clock::StateClock,
    explainer::WaitExplainer,
    generations::Generations,
    own_time::OwnTime,
    peers::ConnectionKey,
    recent::{Bookmark, RecentCauses},
    replies::AwaitedReplies,
    suspects::{SampledWork, is_collector, time_collecting},
    ties::JobSwitch,
};
use crate::runner::Runner;
use rtrace_model::{Event, Task};

/// One runner's time. `T` is whatever else an analysis keeps about the runner.
pub struct Account<T> {
    /// The thread that the runner was last seen on.
    pub task: Task,
    pub clock: StateClock,
    pub detail: T,
}

pub struct Accounts<T>(FxHashMap<Runner, Account<T>>);

impl<T> Default for Accounts<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T> Account<T> {
    pub fn new(task: Task, detail: T) -> Self {
        Self {
            task,
            clock: StateClock::default(),
            detail,
        }
    }
}

impl<T> Accounts<T> {
    /// Returns the account of the event's runner, which is opened with `new` if there is none.
    #[inline]
    pub fn of(&mut self, event: &Event<'_>, new: impl FnOnce() -> T) -> Option<&mut Account<T>> {
        let (runner, task) = Runner::of(event).zip(event.task)?;
        let entry = self.0.entry(runner);
        Some(entry.or_insert_with(|| Account::new(task.clone(), new())))
    }

    /// Like [`Self::of`], and also advances the account's clock to the end of the event.
    #[inline]
    pub fn charge(
        &mut self,
        event: &Event<'_>,
        new: impl FnOnce() -> T,
    ) -> Option<&mut Account<T>> {
        let account = self.of(event, new)?;
        if let Some(task) = event.task.filter(|task| account.task != **task) {
            account.task = task.clone();
        }
        account.clock.advance(event);
        Some(account)
    }

    pub fn get(&self, runner: Runner) -> Option<&Account<T>> {
        self.0.get(&runner)
    }

    pub fn get_mut(&mut self, runner: Runner) -> Option<&mut Account<T>> {
        self.0.get_mut(&runner)
    }

    pub fn insert(&mut self, runner: Runner, account: Account<T>) {
        self.0.insert(runner, account);
    }

    pub fn remove(&mut self, runner: Runner) -> Option<Account<T>> {
        self.0.remove(&runner)
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Account<T>) -> bool) {
        self.0.retain(|_, account| is_kept(account));
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Account<T>> {
        self.0.values_mut()
    }

    /// Removes all the accounts, and returns them ordered by runner.
    pub fn take_all(&mut self) -> Vec<Account<T>> {
        let mut all = Vec::from_iter(self.0.drain());
        all.sort_unstable_by_key(|(runner, _)| *runner);
        all.into_iter().map(|(_, account)| account).collect()
    }
}
