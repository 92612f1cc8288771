//! Completes a request's chains with what is known of other requests: the one that a traced server saw,
//! the one that kept a thread busy, and the last statement of a row lock's holder.
//!
//! Those may end a little after the request itself, so this is done just before it is printed.

use std::{collections::VecDeque, sync::Arc};

use super::{
    breakdown::{Leg, is_wait_on},
    follow::Occupied,
};
use crate::accounts::{ConnectionKey, Generations, absorb};
use rtrace_model::{
    AccountedCause, ChainLink, Meanwhile, NamedRequest, Nanos, Pid, Relation, RequestName, Suspect,
    Task, ThreadActivity, Tid, TimeAccount,
};

/// A shorter request is not joined, and is not named as the cause of another's wait.
pub const NOTABLE: Nanos = Nanos(1_000_000);
/// A statement is remembered if no other follows on its connection for this long. A reader that is
/// busy for this long is ahead of its data even if its work has no name.
const LASTING: Nanos = Nanos(10_000_000);
const MOST_JOINED: usize = 1 << 12;
const MOST_THREADS: usize = 1 << 10;
const MOST_PER_THREAD: usize = 16;
const MOST_LEGS: usize = 16;
const LONGEST_CHAIN: usize = 8;

/// A connection and a stream on it.
pub type StreamKey = (ConnectionKey, u32);

#[derive(Default)]
pub struct Joins {
    /// The end of each stream's latest request that has finished first.
    halves: Generations<StreamKey, Option<Half>, MOST_JOINED>,
    /// What the server did for each sent request, by the id of the sent one.
    served: Generations<u64, Option<Served>, MOST_JOINED>,
    occupants: Generations<Tid, Tenures, MOST_THREADS>,
    /// For each PostgreSQL backend, the times during which a statement was its last.
    statements: Generations<Pid, Tenures, MOST_THREADS>,
}

/// The latest is first.
type Tenures = VecDeque<(Nanos, Nanos, Arc<NamedRequest>)>;

enum Half {
    Client(NamedRequest, (Nanos, Nanos)),
    Server(Box<Served>),
}

/// What the chains of one account need to be completed.
#[derive(Clone, Default)]
pub struct Loose {
    pub legs: Vec<Leg>,
    /// When the request was read or sent.
    pub began: Nanos,
    /// The longest time for which its data lay unread.
    pub queued: (Nanos, Nanos),
    /// The served request that the account is about, or that it was sent for.
    pub served: Option<u64>,
}

pub struct Served {
    request: Arc<NamedRequest>,
    task: Task,
    main: Option<AccountedCause>,
    loose: Loose,
}

impl Served {
    pub fn new(
        request: Arc<NamedRequest>,
        task: Task,
        account: Option<&TimeAccount>,
        loose: &Loose,
    ) -> Self {
        let main = account.and_then(main_cause);
        let mut loose = loose.clone();
        loose
            .legs
            .retain(|leg| main.as_ref().is_some_and(|it| is_wait_on(it, &leg.socket)));
        loose.legs.sort_by_key(|it| std::cmp::Reverse(it.time));
        loose.legs.truncate(MOST_LEGS);
        Self {
            request,
            task,
            main,
            loose,
        }
    }
}

/// The largest cause. On a busy machine a request that computes also waits for a CPU, and the larger
/// of those two stands for both.
fn main_cause(account: &TimeAccount) -> Option<AccountedCause> {
    let computes = |it: &&AccountedCause| {
        let is_on_cpu =
            [ThreadActivity::User, ThreadActivity::Runnable].contains(&it.reason.activity);
        is_on_cpu && it.reason.suspect().is_none()
    };
    let first = account.items.first()?;
    let mut main = first.clone();
    // A collection is split by what its thread did meanwhile.
    if let Some(suspect) = first.reason.suspect() {
        let others = account.items[1..]
            .iter()
            .filter(|it| it.reason.suspect() == Some(suspect));
        others.for_each(|it| absorb(&mut main, it.clone()));
    }
    if let Some(other) = account.items[1..]
        .iter()
        .find(computes)
        .filter(|_| computes(&first))
    {
        absorb(&mut main, other.clone());
        // Only samples have sites, and a thread is at the same place whether or not it is preempted.
        let sampled = main.sites.iter().map(|it| it.1).sum::<Nanos>().0.max(1);
        let scale = main.time.0 as f64 / sampled as f64;
        if account
            .time_of(ThreadActivity::User)
            .is_most_of(Nanos(sampled))
        {
            main.sites
                .iter_mut()
                .for_each(|it| it.1 = Nanos((it.1.0 as f64 * scale) as u64));
        }
    }
    Some(main)
}

fn remember(tenures: &mut Tenures, tenure: (Nanos, Nanos, Arc<NamedRequest>)) {
    tenures.truncate(MOST_PER_THREAD - 1);
    tenures.push_front(tenure);
}

fn ends_transaction(name: &RequestName) -> bool {
    let is = |word: &&str| {
        name.text
            .get(..word.len())
            .is_some_and(|it| it.eq_ignore_ascii_case(word.as_bytes()))
    };
    ["commit", "rollback", "end", "abort"].iter().any(is)
}

impl Joins {
    /// Adds a request that was sent and answered within `span`, while its stream had no other.
    pub fn add_sent(&mut self, key: StreamKey, request: NamedRequest, span: (Nanos, Nanos)) {
        self.add_half(key, Half::Client(request, span));
    }

    pub fn add_served(&mut self, key: StreamKey, served: Served) {
        self.add_half(key, Half::Server(served.into()));
    }

    fn add_half(&mut self, key: StreamKey, half: Half) {
        let slot = self.halves.entry(key);
        let is_one = |sent: &NamedRequest, (began, ended): (Nanos, Nanos), served: &Served| {
            let names = sent.name.as_ref().zip(served.request.name.as_ref());
            (began..=ended).contains(&served.loose.began)
                && names.is_none_or(|(one, other)| one == other)
        };
        match (slot.take(), half) {
            (Some(Half::Client(sent, span)), Half::Server(served))
            | (Some(Half::Server(served)), Half::Client(sent, span))
                if is_one(&sent, span, &served) =>
            {
                *self.served.entry(sent.id) = Some(*served);
            }
            (_, half) => *slot = Some(half),
        }
    }

    /// A request kept a thread from doing anything else.
    pub fn add_occupant(&mut self, occupied: Occupied, request: Arc<NamedRequest>) {
        if occupied.time() >= NOTABLE {
            remember(
                self.occupants.entry(occupied.tid),
                (occupied.from, occupied.to, request),
            );
        }
    }

    /// A PostgreSQL backend has finished a statement that it read at `read`.
    pub fn add_statement(&mut self, backend: Pid, read: Nanos, request: NamedRequest) {
        let tenures = self.statements.entry(backend);
        if let Some(last) = tenures.front_mut().filter(|it| it.1 > read) {
            last.1 = read;
            if read - last.0 < LASTING {
                tenures.pop_front();
            }
        }
        if request
            .name
            .as_ref()
            .is_some_and(|it| !ends_transaction(it))
        {
            remember(tenures, (read, Nanos(u64::MAX), request.into()));
        }
    }

    pub fn complete(&self, account: &mut TimeAccount, loose: &Loose) {
        for cause in &mut account.items {
            self.complete_cause(cause, loose, LONGEST_CHAIN);
        }
    }

    fn complete_cause(
        &self,
        cause: &mut AccountedCause,
        loose: &Loose,
        depth: usize,
    ) -> Option<()> {
        let (suspect, time) = (cause.reason.suspect(), cause.time);
        for link in cause.chains.iter_mut().filter_map(|it| it.0.first_mut()) {
            link.request = match (suspect, link.relation) {
                (Some(Suspect::Queue), Relation::Ahead) => {
                    self.occupant(link.task.tid, loose.queued, time)
                }
                (Some(Suspect::RowLock), Relation::Holder) => {
                    self.last_statement(link.task.pid, (loose.began, loose.began + time))
                }
                _ => None,
            };
        }
        cause.chains.retain(|(chain, _)| {
            // A request's own work can keep the loop from reading one of its replies.
            let named = chain.first().and_then(|it| it.request.as_ref());
            if named.is_some_and(|it| Some(it.id) == loose.served) {
                return false;
            }
            // Without a request to its name, a reader may only have been slow to wake up.
            let unnamed = chain
                .first()
                .filter(|it| it.relation == Relation::Ahead && it.request.is_none());
            let doing = unnamed.and_then(|it| it.meanwhile.as_ref());
            doing.is_none_or(|it| time >= LASTING && it.reason.activity != ThreadActivity::Runnable)
        });
        let legs = loose.legs.iter().filter(|it| is_wait_on(cause, &it.socket));
        let whole = legs.clone().map(|it| it.time).sum::<Nanos>();
        let share = (time.0 as f64 / whole.0.max(1) as f64).min(1.0);
        let depth = depth.checked_sub(1)?;
        // Each further level follows only the one leg that can have most of the time.
        let legs = legs.filter(|it| depth + 1 == LONGEST_CHAIN || it.time.is_most_of(whole));
        let chains = Vec::from_iter(legs.filter_map(|leg| {
            let time = Nanos((leg.time.0 as f64 * share) as u64);
            Some((self.chain(leg.id, time, depth)?, time))
        }));
        if chains.iter().map(|it| it.1).sum::<Nanos>().is_most_of(time) {
            cause.chains = chains;
        }
        Some(())
    }

    /// The chain for `time` that was spent waiting for the reply to a sent request.
    fn chain(&self, sent: u64, time: Nanos, depth: usize) -> Option<Vec<ChainLink>> {
        let served = self.served.get(&sent)?.as_ref()?;
        let mut chain = vec![ChainLink {
            relation: Relation::Peer,
            task: served.task.clone(),
            command: None,
            meanwhile: None,
            request: Some(served.request.clone()),
        }];
        if let Some(mut main) = served.main.clone().filter(|it| it.time.is_most_of(time)) {
            self.complete_cause(&mut main, &served.loose, depth);
            chain[0].meanwhile = Some(Meanwhile::new(main.reason.clone(), main.site().cloned()));
            chain.extend(main.chain());
            chain.truncate(LONGEST_CHAIN);
        }
        Some(chain)
    }

    /// The request that had a thread for most of `time`, within `span`.
    fn occupant(&self, tid: Tid, span: (Nanos, Nanos), time: Nanos) -> Option<Arc<NamedRequest>> {
        let mut tenures = self.occupants.get(&tid)?.iter();
        let found =
            tenures.find(|(from, to, _)| (span.1.min(*to) - span.0.max(*from)).is_most_of(time));
        Some(found?.2.clone())
    }

    fn last_statement(&self, backend: Pid, span: (Nanos, Nanos)) -> Option<Arc<NamedRequest>> {
        let (_, to, request) = self
            .statements
            .get(&backend)?
            .iter()
            .find(|it| it.0 < span.1)?;
        (*to > span.0).then(|| request.clone())
    }
}
