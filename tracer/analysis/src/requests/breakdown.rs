//! Builds a request's account from the parts that were followed: its own time, the requests that were
//! sent for it, and the places at which its task was suspended.

use std::{cmp::Reverse, sync::Arc};

use super::{
    follow::{Found, Suspension},
    sent::{Sent, SentList, service},
};
use crate::accounts::{TimeByCause, absorb};
use rtrace_model::{
    AccountedCause, Nanos, OpenFile, Reason, ThreadActivity, TimeAccount, WaitObject, WaitPurpose,
};

/// A part of an account that went on one sent request.
#[derive(Clone)]
pub struct Leg {
    pub id: u64,
    pub socket: Arc<[u8]>,
    pub time: Nanos,
}

/// Whether `cause` is a wait on this socket.
pub fn is_wait_on(cause: &AccountedCause, socket: &[u8]) -> bool {
    cause.reason.activity == ThreadActivity::Blocked
        && match &cause.reason.object {
            WaitObject::Service(address) => service(socket) == Some(*address),
            other => {
                let files = other.file().zip(OpenFile::parse(socket));
                files.is_some_and(|(one, other)| one.stat.inode == other.stat.inode)
            }
        }
}

/// The sent requests, each with the time for which it was the last one that was still open. So the
/// times of requests that overlap do not add up to more than had passed.
fn critical_path(sent: &SentList) -> Vec<(&Sent, Nanos)> {
    let mut all = Vec::from_iter(sent.iter().map(|it| (it, it.summary.took)));
    all.sort_by_key(|(it, _)| Reverse(it.ended));
    let mut until = Nanos(u64::MAX);
    for (sent, time) in all.iter_mut().filter(|(it, _)| it.id.is_some()) {
        *time = sent.ended.min(until) - sent.began;
        until = until.min(sent.began);
    }
    all
}

pub fn legs(sent: &SentList) -> Vec<Leg> {
    let leg = |(sent, time): (&Sent, Nanos)| {
        let socket = sent.summary.socket.clone();
        Some(Leg {
            id: sent.id?,
            socket,
            time,
        })
    };
    critical_path(sent).into_iter().filter_map(leg).collect()
}

/// A copy of `cause` that takes `most` or less.
fn shortened(cause: &AccountedCause, most: Nanos) -> AccountedCause {
    let mut cause = cause.clone();
    let share = (most.0 as f64 / cause.time.0.max(1) as f64).min(1.0);
    let chains = cause.chains.iter_mut().map(|it| &mut it.1);
    for time in chains.chain(cause.sites.iter_mut().map(|it| &mut it.1)) {
        *time = Nanos((time.0 as f64 * share) as u64);
    }
    cause.time = cause.time.min(most);
    cause
}

/// The account of a request that was read at `read` and ended at `ended`. What is not known is left out.
pub fn partial_account(
    found: Found,
    sent: &SentList,
    (read, ended): (Nanos, Nanos),
) -> TimeAccount {
    let own = match found.is_timed {
        true => found.work.own.into_items(ended - read),
        false => Vec::new(),
    };
    let mut left = ended - read - own.iter().map(|it| it.time).sum();
    let mut waits = TimeByCause::default();
    let mut suspensions = found.suspensions;
    for it in &mut suspensions {
        (it.from, it.to) = (it.from.max(read), it.to.min(ended));
    }
    for (sent, mut time) in critical_path(sent) {
        // A task that blocks its thread on a socket has that wait among its own causes.
        if own.iter().any(|it| is_wait_on(it, &sent.summary.socket)) {
            continue;
        }
        let is_meanwhile = |it: &mut Suspension| {
            (it.to.min(sent.ended) - it.from.max(sent.began)).is_most_of(it.to - it.from)
                && (sent.began..=sent.ended).contains(&it.from)
        };
        let seen = Vec::from_iter(suspensions.extract_if(.., is_meanwhile));
        for cause in sent.wait.iter().chain(sent.unread.as_ref().map(|it| &it.0)) {
            let mut cause = shortened(cause, time.min(left));
            if let ([only], [], false) = (&seen[..], &cause.sites[..], found.work.has_worker) {
                cause.sites.push((only.site.clone(), cause.time));
            }
            (time, left) = (time - cause.time, left - cause.time);
            waits.add(cause);
        }
    }
    for Suspension { site, from, to } in suspensions {
        let reason = Reason {
            object: WaitObject::Suspension,
            ..Reason::plain(ThreadActivity::Blocked)
        };
        let mut cause =
            AccountedCause::new(reason, (to - from).min(left), 1, WaitPurpose::CurrentWork);
        cause.sites.push((site, cause.time));
        left = left - cause.time;
        waits.add(cause);
    }
    let mut items = [own, waits.into_items()].concat();
    items.sort_by_key(|it| Reverse(it.time));
    TimeAccount {
        wall: ended - read,
        items,
        is_partial: true,
        ..TimeAccount::default()
    }
}

/// The CPU time among the causes of an account.
pub fn cpu_time(account: &TimeAccount) -> Nanos {
    account.time_of(ThreadActivity::User) + account.time_of(ThreadActivity::Kernel)
}

/// Lengthens an account by the time before the request was read.
pub fn add_queue(account: &mut TimeAccount, queue: AccountedCause) {
    account.wall += queue.time;
    account.blocked += queue.time;
    match account
        .items
        .iter_mut()
        .find(|it| it.reason == queue.reason)
    {
        Some(unread) => absorb(unread, queue),
        None => account.items.push(queue),
    }
    account.items.sort_by_key(|it| Reverse(it.time));
}
