//! Sums the threads' accounts, and picks the parts that fit on one screen.

use std::{cmp::Reverse, mem};

use crate::accounts::TimeByCause;
use rtrace_model::{
    AccountedCause, Diagnosis, Nanos, Occupation, Task, TimeAccount, WaitObject, WaitPurpose,
};

/// How many threads the diagnosis shows one by one.
const LEADERS: usize = 4;
/// The most waiting threads that the diagnosis keeps by name.
const WAITING: usize = 4096;
/// Waits of unknown purpose are added to the sum only if known work is under 1/10 of the run.
const LITTLE: u64 = 10;

#[derive(Default)]
pub struct DiagnosisDraft {
    pub diagnosis: Diagnosis,
    work: TimeByCause,
    /// The busy threads' waits whose purpose is unknown.
    doubtful: TimeByCause,
    idle: TimeByCause,
}

/// The causes other than waits for a child, which the child's own account explains.
fn own_items(account: &TimeAccount) -> impl Iterator<Item = &AccountedCause> {
    account
        .items
        .iter()
        .filter(|item| !matches!(item.reason.object, WaitObject::Child(_)))
}

/// The part of a cause that delayed work. The only thread of a process has no other thread to get
/// work from, so its waits of unknown purpose count too.
fn work_in(item: &AccountedCause, is_alone: bool) -> Nanos {
    item.time_for(WaitPurpose::CurrentWork)
        + if is_alone {
            item.time_for(WaitPurpose::Unknown)
        } else {
            Nanos(0)
        }
}

fn part(item: &AccountedCause, task: &Task, time: Nanos) -> AccountedCause {
    let share = time.0 as f64 / item.time.0.max(1) as f64;
    let mut part = AccountedCause {
        time,
        count: (item.count as f64 * share).ceil() as u64,
        threads: vec![(task.clone(), time)],
        ..item.clone()
    };
    part.sites
        .iter_mut()
        .for_each(|(_, spent)| *spent = time.min(*spent));
    part
}

impl DiagnosisDraft {
    pub fn add(&mut self, task: Task, account: TimeAccount, is_alone: bool) {
        let diagnosis = &mut self.diagnosis;
        if account.longest_runnable
            > diagnosis
                .longest_runnable
                .as_ref()
                .map_or(Nanos(0), |it| it.1)
        {
            diagnosis.longest_runnable = Some((task.clone(), account.longest_runnable));
        }
        if let Some((gap, meanwhile)) = &account.stall
            && diagnosis
                .longest_stall
                .as_ref()
                .is_none_or(|it| it.1 < *gap)
        {
            diagnosis.longest_stall = Some((task.clone(), *gap, meanwhile.clone()));
        }
        if account.occupation == Occupation::Idle {
            diagnosis.idle_threads += 1;
            return account
                .items
                .into_iter()
                .for_each(|item| self.idle.add(item));
        }
        for item in own_items(&account) {
            self.work.add(part(item, &task, work_in(item, is_alone)));
        }
        if let Occupation::Waiting(reason) = account.occupation {
            diagnosis.waiting_threads += 1;
            if diagnosis.waiting.len() == WAITING {
                diagnosis.waiting.drain(..WAITING / 2);
            }
            return diagnosis.waiting.push((task, reason));
        }
        for item in own_items(&account).filter(|_| !is_alone) {
            self.doubtful
                .add(part(item, &task, item.time_for(WaitPurpose::Unknown)));
        }
        match account.occupation {
            Occupation::Blocked => diagnosis.blocked_threads += 1,
            _ => diagnosis.busy_threads += 1,
        }
        diagnosis.leaders.push((task, account));
        diagnosis.leaders.sort_by_cached_key(|(task, account)| {
            let weight = |item: &AccountedCause| {
                work_in(item, false).0
                    + item.time_for(WaitPurpose::Unknown).0
                        / if task.is_main() { 2 } else { LITTLE }
            };
            Reverse(own_items(account).fold(0_u64, |sum, item| sum.saturating_add(weight(item))))
        });
        diagnosis.leaders.truncate(LEADERS);
    }

    pub fn close(&mut self, elapsed: Nanos) -> &Diagnosis {
        if self.work.total().0 < elapsed.0 / LITTLE {
            mem::take(&mut self.doubtful)
                .into_items()
                .into_iter()
                .for_each(|item| self.work.add(item));
        }
        let sum = |causes: &mut TimeByCause| TimeAccount {
            wall: causes.total(),
            items: mem::take(causes).into_items(),
            ..TimeAccount::default()
        };
        (self.diagnosis.busy, self.diagnosis.idle) = (sum(&mut self.work), sum(&mut self.idle));
        self.diagnosis.elapsed = elapsed;
        &self.diagnosis
    }
}
