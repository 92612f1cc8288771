//! Which requests each thread has in hand, and what it does meanwhile.

use rustc_hash::FxHashMap;

use super::ledger::{Bookmark, Ledger};
use crate::why::{explainer::Explainer, thread::ThreadHistory};
use rtrace_model::{
    CallSite, Event, EventType, Kind, Nanos, RequestRole, Syscall, Task, Tid, TimeAccount,
};

#[derive(Default)]
pub struct RequestThreads {
    threads: FxHashMap<Tid, RequestThread>,
    /// How many there have been.
    serial: u64,
    /// `None` if no accounts are wanted.
    explainer: Option<Explainer>,
}

struct RequestThread {
    serial: u64,
    history: ThreadHistory<Ledger>,
    /// By [`RequestRole`].
    in_hand: [InHand; 2],
    last_fork: Nanos,
}

#[derive(Clone, Copy, Default)]
struct InHand {
    count: u32,
    /// All their ids, folded with exclusive or: the id itself, if there is one.
    ids: u64,
    /// How many have been taken up.
    taken: u64,
}

/// A request's place in its thread.
pub struct Ticket {
    pub id: u64,
    pub role: RequestRole,
    pub parent: Option<u64>,
    tid: Tid,
    serial: u64,
    bookmark: Option<Bookmark>,
    is_in_hand: bool,
    was_crowded: bool,
    /// [`InHand::taken`], with this one.
    taken: u64,
}

impl RequestThreads {
    pub fn new(has_accounts: bool) -> Self {
        Self {
            explainer: has_accounts.then(Explainer::default),
            ..Self::default()
        }
    }

    fn thread(&mut self, task: &Task, now: Nanos) -> &mut RequestThread {
        RequestThread::among(&mut self.threads, &mut self.serial, task, now)
    }

    #[inline]
    pub fn observe(&mut self, event: &Event<'_>) {
        if let Some(explainer) = &mut self.explainer {
            explainer.observe(event);
        }
        if matches!(event.kind, Kind::Lost(lost) if lost.kind == EventType::Wait) {
            // The time of those waits would pass for running.
            self.threads.clear();
        }
        let Some(task) = event.task else { return };
        if matches!(event.kind, Kind::Fork { pid, tid } if pid.0 == tid.0) {
            self.thread(task, event.ended).last_fork = event.ended;
        }
        let is_time = matches!(
            event.kind,
            Kind::Wait(_) | Kind::Fault(_) | Kind::Syscall(_) | Kind::Sample(_)
        );
        let Some(explainer) = self.explainer.as_mut().filter(|_| is_time) else {
            return;
        };
        let history =
            &mut RequestThread::among(&mut self.threads, &mut self.serial, task, event.began)
                .history;
        history.see(task, event.began);
        history.causes.turn_to(event.began, event.ended);
        if let Kind::Syscall(syscall) = event.kind {
            history.call(event, syscall, explainer);
        } else if let Kind::Wait(wait) = event.kind {
            history.causes.totals.blocked += wait.blocked;
            history.wait(event, wait);
        } else if let Kind::Fault(fault) = event.kind {
            history.fault(event, fault);
        } else if let Kind::Sample(sample) = event.kind
            && let Some(site) = event
                .stack
                .filter(|_| sample.ip >> 63 == 0)
                .and_then(CallSite::of)
        {
            history.causes.sample(site);
        }
    }

    pub fn forget(&mut self, tid: Tid) {
        self.threads.remove(&tid);
    }

    /// Whether it has made a process since then, which may have taken over its connections.
    pub fn has_forked(&self, tid: Tid, since: Nanos) -> bool {
        self.threads
            .get(&tid)
            .is_some_and(|thread| thread.last_fork >= since)
    }

    /// For a request that began in this call: at its end if it is served, and at its start if it is made.
    pub fn take_up(
        &mut self,
        id: u64,
        role: RequestRole,
        task: &Task,
        syscall: &Syscall<'_>,
    ) -> Ticket {
        let off_cpu = syscall.spent.off_cpu.filter(|_| self.explainer.is_some());
        let thread = self.thread(task, Nanos(0));
        let serving = thread.in_hand[RequestRole::Server as usize];
        let own = &mut thread.in_hand[role as usize];
        *own = InHand {
            count: own.count + 1,
            ids: own.ids ^ id,
            taken: own.taken + 1,
        };
        let is_client = role == RequestRole::Client;
        Ticket {
            id,
            role,
            parent: (is_client && serving.count == 1).then_some(serving.ids),
            tid: task.tid,
            serial: thread.serial,
            bookmark: off_cpu
                .map(|off_cpu| thread.history.causes.bookmark(is_client.then_some(off_cpu))),
            is_in_hand: true,
            was_crowded: own.count > 1 || serving.count > 1,
            taken: own.taken,
        }
    }

    fn holder(&mut self, ticket: &Ticket) -> Option<&mut RequestThread> {
        self.threads
            .get_mut(&ticket.tid)
            .filter(|thread| thread.serial == ticket.serial)
    }

    /// It no longer counts as work in hand, though its account can still be drawn.
    pub fn put_down(&mut self, ticket: &mut Ticket) {
        if std::mem::take(&mut ticket.is_in_hand)
            && let Some(thread) = self.holder(ticket)
        {
            let own = &mut thread.in_hand[ticket.role as usize];
            (own.count, own.ids) = (own.count - 1, own.ids ^ ticket.id);
        }
    }

    pub fn release(&mut self, ticket: &mut Ticket) {
        self.put_down(ticket);
        if let Some((bookmark, thread)) = ticket.bookmark.take().zip(self.holder(ticket)) {
            thread.history.causes.release(bookmark);
        }
    }

    /// So far.
    pub fn is_overlapped(&mut self, ticket: &Ticket) -> bool {
        ticket.was_crowded
            || self
                .holder(ticket)
                .is_some_and(|thread| thread.in_hand[ticket.role as usize].taken != ticket.taken)
    }

    /// So far, which is for `wall`.
    pub fn account(&mut self, ticket: &Ticket, wall: Nanos) -> Option<TimeAccount> {
        let history = &self.holder(ticket)?.history;
        let (pid, mut account) = (
            history.task.pid,
            history.causes.account(ticket.bookmark?, wall),
        );
        for item in &mut account.items {
            item.symbol = self.explainer.as_ref()?.symbol(pid, &item.reason.object);
        }
        Some(account)
    }
}

impl RequestThread {
    #[inline]
    fn among<'a>(
        all: &'a mut FxHashMap<Tid, Self>,
        serial: &mut u64,
        task: &Task,
        now: Nanos,
    ) -> &'a mut Self {
        all.entry(task.tid).or_insert_with(|| {
            *serial += 1;
            Self {
                serial: *serial,
                history: ThreadHistory::new(task, now),
                in_hand: Default::default(),
                last_fork: Nanos(0),
            }
        })
    }
}
