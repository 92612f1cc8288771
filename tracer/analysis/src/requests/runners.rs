//! Which requests each runner is working on, and where its time goes meanwhile.

use std::mem;

use crate::{
    accounts::{Account, Accounts, Attribution, Bookmark, RecentCauses, WaitExplainer, is_timed},
    runner::Runner,
    sockets::Sockets,
};
use rtrace_model::{Event, EventType, Kind, Nanos, RequestRole, Syscall, TimeAccount};

#[derive(Default)]
pub struct RequestRunners {
    accounts: Accounts<Workload>,
    /// The serial number of the newest [`Workload`].
    last_serial: u64,
    /// `None` if requests get no breakdown of their time.
    explainer: Option<WaitExplainer>,
}

#[derive(Default)]
struct Workload {
    /// Tells this account from an earlier one of the same runner, or of one with the same id.
    serial: u64,
    attribution: Attribution,
    recent: RecentCauses,
    /// Indexed by [`RequestRole`].
    active: [ActiveRequests; 2],
    last_fork: Nanos,
}

/// The requests that one runner is serving, or those that it has sent and is waiting for.
#[derive(Clone, Copy, Default)]
struct ActiveRequests {
    count: u32,
    /// The XOR of their ids, which is the id itself when there is only one request.
    ids: u64,
    /// How many requests have begun, including those that have ended.
    begun: u64,
}

/// Links a request to the account of the runner that began it.
pub struct RequestHandle {
    pub id: u64,
    pub role: RequestRole,
    pub parent: Option<u64>,
    runner: Runner,
    serial: u64,
    bookmark: Option<Bookmark>,
    is_active: bool,
    /// The runner was already busy with other requests when this one began.
    began_overlapped: bool,
    /// [`ActiveRequests::begun`] just after this request began.
    begun: u64,
}

impl Workload {
    fn new(last_serial: &mut u64) -> Self {
        *last_serial += 1;
        Self {
            serial: *last_serial,
            ..Self::default()
        }
    }
}

impl RequestRunners {
    pub fn new(has_accounts: bool) -> Self {
        Self {
            explainer: has_accounts.then(WaitExplainer::default),
            ..Self::default()
        }
    }

    /// Call this for every event, after `sockets` has observed it.
    #[inline]
    pub fn observe<T>(&mut self, event: &Event<'_>, sockets: &Sockets<T>) {
        if matches!(event.kind, Kind::Lost(lost) if lost.kind == EventType::Wait) {
            // The time of the lost waits would count as running.
            self.accounts = Accounts::default();
        } else if matches!(event.kind, Kind::Fork { pid, tid } if pid.0 == tid.0)
            && let Some(account) = self
                .accounts
                .of(event, || Workload::new(&mut self.last_serial))
        {
            account.detail.last_fork = event.ended;
        }
        let Some(explainer) = &mut self.explainer else {
            return;
        };
        explainer.observe(event, sockets);
        let new = || Workload::new(&mut self.last_serial);
        if is_timed(event)
            && let Some(Account { detail, .. }) = self.accounts.charge(event, new)
        {
            detail.recent.begin_event(event.began, event.ended);
            detail
                .attribution
                .add(event, &mut detail.recent, explainer, sockets);
        }
    }

    pub fn forget(&mut self, runner: Runner) {
        self.accounts.remove(runner);
    }

    /// Whether the runner has forked since then. The child may have taken over its connections.
    pub fn has_forked(&self, runner: Runner, since: Nanos) -> bool {
        let account = self.accounts.get(runner);
        account.is_some_and(|it| it.detail.last_fork >= since)
    }

    /// Begins a request in the syscall of `event`: at the syscall's end for a server, and at its
    /// start for a client.
    pub fn begin(
        &mut self,
        id: u64,
        role: RequestRole,
        event: &Event<'_>,
        syscall: &Syscall<'_>,
    ) -> Option<RequestHandle> {
        let off_cpu = syscall.spent.off_cpu.filter(|_| self.explainer.is_some());
        let new = || Workload::new(&mut self.last_serial);
        let Account { clock, detail, .. } = self.accounts.of(event, new)?;
        let serving = detail.active[RequestRole::Server as usize];
        let own = &mut detail.active[role as usize];
        *own = ActiveRequests {
            count: own.count + 1,
            ids: own.ids ^ id,
            begun: own.begun + 1,
        };
        let is_client = role == RequestRole::Client;
        Some(RequestHandle {
            id,
            role,
            parent: (is_client && serving.count == 1).then_some(serving.ids),
            runner: Runner::of(event)?,
            serial: detail.serial,
            bookmark: off_cpu.map(|it| detail.recent.bookmark(clock, is_client.then_some(it))),
            is_active: true,
            began_overlapped: own.count > 1 || serving.count > 1,
            begun: own.begun,
        })
    }

    fn owner(&mut self, handle: &RequestHandle) -> Option<&mut Account<Workload>> {
        let account = self.accounts.get_mut(handle.runner);
        account.filter(|it| it.detail.serial == handle.serial)
    }

    /// Stops counting the request as its runner's current work. Its breakdown stays available.
    pub fn deactivate(&mut self, handle: &mut RequestHandle) {
        if mem::take(&mut handle.is_active)
            && let Some(owner) = self.owner(handle)
        {
            let own = &mut owner.detail.active[handle.role as usize];
            (own.count, own.ids) = (own.count - 1, own.ids ^ handle.id);
        }
    }

    /// Deactivates the request, and frees what was kept for its breakdown.
    pub fn release(&mut self, handle: &mut RequestHandle) {
        self.deactivate(handle);
        if let Some((bookmark, owner)) = handle.bookmark.take().zip(self.owner(handle)) {
            owner.detail.recent.release(bookmark);
        }
    }

    /// Whether the runner has worked on other requests at any time since this one began.
    pub fn is_overlapped(&mut self, handle: &RequestHandle) -> bool {
        let begun = |it: &mut Account<Workload>| it.detail.active[handle.role as usize].begun;
        handle.began_overlapped
            || self
                .owner(handle)
                .is_some_and(|it| begun(it) != handle.begun)
    }

    /// The breakdown of the runner's time since the request began, which was `wall` ago.
    pub fn account(&mut self, handle: &RequestHandle, wall: Nanos) -> Option<TimeAccount> {
        let Account {
            task,
            clock,
            detail,
        } = self.owner(handle)?;
        let (pid, mut account) = (
            task.pid,
            detail.recent.account(clock, handle.bookmark?, wall),
        );
        self.explainer.as_ref()?.name_locks(pid, &mut account.items);
        Some(account)
    }
}
