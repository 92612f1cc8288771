//! Which requests each runner is working on, and where its time goes meanwhile.
//!
//! A runner's time is a request's time only while the runner works for that request alone. It stops
//! doing so when its event loop polls, or when it touches another request. After that a served
//! request has only what the [`Follower`] can show to be its own, and a sent one only the time for
//! which its socket was silent.

use std::mem;

use super::{
    arrivals::Queued,
    follow::{Follower, SharedCauses},
};
use crate::{
    accounts::{
        Account, Accounts, Attribution, AwaitedReplies, Bookmark, JobSwitch, RecentCauses,
        WaitExplainer, is_timed,
    },
    runner::Runner,
    sockets::Sockets,
};
use rtrace_model::{
    AccountedCause, Event, EventType, Kind, Nanos, OpenFile, RequestRole, Suspect, Task,
    ThreadActivity, Tid, TimeAccount,
};

/// asyncio and nginx poll a few times, without sleeping, between the steps of one request. Many such
/// polls mean that the loop is busy with something else.
const MOST_GLANCES: u32 = 8;
/// Less than 1/10 of a request's time is too little to mention, or to spoil its account.
pub const MINOR: u64 = 10;
/// A thread that computes for longer than this, and for most of a request that it has sent, is
/// probably working on something else.
const LONG_COMPUTATION: Nanos = Nanos(1_000_000);

#[derive(Default)]
pub struct RequestRunners {
    accounts: Accounts<Workload>,
    /// The serial number of the newest [`Workload`].
    last_serial: u64,
    /// `None` if requests get no breakdown of their time.
    explainer: Option<WaitExplainer>,
    replies: AwaitedReplies,
    pub follower: Follower,
}

#[derive(Default)]
struct Workload {
    /// Tells this account from an earlier one of the same runner, or of one with the same id.
    serial: u64,
    attribution: Attribution,
    recent: RecentCauses,
    /// Indexed by [`RequestRole`], as `sole` is.
    active: [ActiveRequests; 2],
    sole: [Option<SoleRequest>; 2],
    last_fork: Nanos,
}

/// The requests that one runner is serving, or those that it has sent and is waiting for.
#[derive(Clone, Copy, Default)]
struct ActiveRequests {
    count: u32,
    /// How many requests have begun, including those that have ended.
    begun: u64,
}

/// The request that a runner has worked on, and on nothing else, since that request began.
#[derive(Clone, Copy)]
struct SoleRequest {
    id: u64,
    began: Nanos,
    /// `None` if the scheduler is not traced.
    bookmark: Option<Bookmark>,
    /// How many times the runner's event loop has polled without sleeping.
    glances: u32,
    /// Its reply has not begun.
    is_active: bool,
    /// The id and the address of the first task that has run since the request began.
    task: Option<(Option<u64>, Option<u64>)>,
}

/// Links a request to the account of the runner that began it.
pub struct RequestHandle {
    pub id: u64,
    pub role: RequestRole,
    pub parent: Option<u64>,
    runner: Runner,
    serial: u64,
    /// For a request that was sent: its socket's inode, and how long that had been silent before.
    awaited: Option<(u64, Nanos)>,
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

    fn sole(&mut self, handle: &RequestHandle) -> Option<&mut SoleRequest> {
        let sole = self.sole[handle.role as usize].as_mut();
        sole.filter(|it| it.id == handle.id)
    }

    /// Notes that the runner no longer works for just one request of this role.
    fn end_sole(&mut self, role: RequestRole) {
        if let Some(bookmark) = self.sole[role as usize].take().and_then(|it| it.bookmark) {
            self.recent.release(bookmark);
        }
    }

    /// Notes the task of an event. Of two tasks, only one can be known to be the request's.
    fn run_task(&mut self, event: &Event<'_>) {
        if let (Some(task), Some(sole)) = (
            event.runtime_task,
            &mut self.sole[RequestRole::Server as usize],
        ) {
            let label = (task.own.id, task.own.address);
            if *sole.task.get_or_insert(label) != label {
                self.end_sole(RequestRole::Server);
            }
        }
    }

    fn switch(&mut self, switch: JobSwitch) {
        self.end_sole(RequestRole::Client);
        let [served, sent] = self.active;
        let is_alone = served.count <= 1 && sent.count == 0;
        let is_glance = is_alone && switch == JobSwitch::Poll { has_slept: false };
        match &mut self.sole[RequestRole::Server as usize] {
            Some(sole) if is_glance && sole.glances < MOST_GLANCES => sole.glances += 1,
            _ => self.end_sole(RequestRole::Server),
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
        let switch = explainer.observe(event, sockets);
        self.replies.observe(event, &explainer.polls);
        let Some(task) = event.task else {
            if matches!(event.kind, Kind::Lost(lost) if [EventType::Syscall, EventType::Wait].contains(&lost.kind))
            {
                self.follower.forget_all();
            }
            return;
        };
        let interleaves = explainer.interleaves(task);
        let new = || Workload::new(&mut self.last_serial);
        if !is_timed(event) {
            self.follower.observe_other(event, task, interleaves);
        } else if let Some(Account { detail, .. }) = self.accounts.charge(event, new) {
            switch.into_iter().for_each(|it| detail.switch(it));
            detail.run_task(event);
            detail.recent.begin_event(event.began, event.ended);
            let mut shared = SharedCauses {
                thread: &mut detail.recent,
                charged: self.follower.begin_event(event, task, switch, interleaves),
                is_on_futex: false,
            };
            detail
                .attribution
                .add(event, &mut shared, explainer, sockets);
            let is_on_futex = shared.is_on_futex;
            self.follower.end_syscall(event, task, is_on_futex);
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
    /// start for a client. `socket` is the bytes of an [`OpenFile`].
    pub fn begin(
        &mut self,
        id: u64,
        role: RequestRole,
        socket: &[u8],
        event: &Event<'_>,
    ) -> Option<RequestHandle> {
        let syscall = if let Kind::Syscall(syscall) = event.kind {
            Some(syscall)
        } else {
            None
        };
        let (runner, task) = Runner::of(event).zip(event.task)?;
        let (explainer, is_client) = (self.explainer.as_ref(), role == RequestRole::Client);
        let off_cpu = syscall.map_or(Some(Default::default()), |it| it.spent.off_cpu);
        let off_cpu = off_cpu.filter(|_| explainer.is_some());
        let awaited = explainer
            .filter(|_| is_client && off_cpu.is_some())
            .and_then(|explainer| {
                let (inode, fd) = (
                    OpenFile::parse(socket)?.stat.inode,
                    syscall?.call.descriptors().next()?.fd,
                );
                let epoll = explainer
                    .polls
                    .watcher_of(task.pid, fd)
                    .map(|it| (task.pid, it));
                Some((inode, self.replies.begin(inode, epoll, event.ended)))
            });
        let new = || Workload::new(&mut self.last_serial);
        let Account { clock, detail, .. } = self.accounts.of(event, new)?;
        let serving = detail.active[RequestRole::Server as usize].count;
        let parent = detail.sole[RequestRole::Server as usize];
        let parent = parent.filter(|it| is_client && it.is_active && serving == 1);
        detail.end_sole(RequestRole::Client);
        detail.end_sole(role);
        if !explainer.is_some_and(|it| it.interleaves(task)) {
            detail.sole[role as usize] = Some(SoleRequest {
                id,
                began: event.ended,
                bookmark: off_cpu.map(|it| detail.recent.bookmark(clock, is_client.then_some(it))),
                glances: 0,
                is_active: true,
                task: None,
            });
        }
        let own = &mut detail.active[role as usize];
        (own.count, own.begun) = (own.count + 1, own.begun + 1);
        Some(RequestHandle {
            id,
            role,
            parent: parent.map(|it| it.id),
            runner,
            serial: detail.serial,
            awaited,
            is_active: true,
            began_overlapped: own.count > 1 || serving > 1,
            begun: own.begun,
        })
    }

    /// Notes that `runner` moved part of the reply to a request, in a syscall that ended at `time`.
    pub fn note_reply(&mut self, handle: &RequestHandle, runner: Runner, time: Nanos) {
        let Some(Account { detail, .. }) = self.accounts.get_mut(runner) else {
            return;
        };
        for role in [RequestRole::Server, RequestRole::Client] {
            let is_unrelated = |it: SoleRequest| {
                it.began < time && it.id != handle.id && Some(it.id) != handle.parent
            };
            if detail.sole[role as usize].is_some_and(is_unrelated) {
                detail.end_sole(role);
            }
        }
    }

    fn owner(&mut self, handle: &RequestHandle) -> Option<&mut Account<Workload>> {
        let account = self.accounts.get_mut(handle.runner);
        account.filter(|it| it.detail.serial == handle.serial)
    }

    /// Stops counting the request as its runner's current work. Its breakdown stays available.
    pub fn deactivate(&mut self, handle: &mut RequestHandle) {
        if mem::take(&mut handle.is_active)
            && let Some(Account { detail, .. }) = self.owner(handle)
        {
            detail.active[handle.role as usize].count -= 1;
            detail
                .sole(handle)
                .into_iter()
                .for_each(|it| it.is_active = false);
        }
    }

    /// Deactivates the request, and frees what was kept for its breakdown.
    pub fn release(&mut self, handle: &mut RequestHandle) {
        self.deactivate(handle);
        if let Some((inode, _)) = handle.awaited.take() {
            self.replies.end(inode);
        }
        if let Some(Account { detail, .. }) = self.owner(handle)
            && detail.sole(handle).is_some()
        {
            detail.end_sole(handle.role);
        }
    }

    /// Whether the runner has had other requests open at any time since this one began.
    pub fn is_overlapped(&mut self, handle: &RequestHandle) -> bool {
        let begun = |it: &mut Account<Workload>| it.detail.active[handle.role as usize].begun;
        handle.began_overlapped
            || self
                .owner(handle)
                .is_some_and(|it| begun(it) != handle.begun)
    }

    /// The breakdown of the runner's time since the request began, which was `wall` ago. Returns
    /// `None` unless the runner has worked only for this request.
    pub fn account(&mut self, handle: &RequestHandle, wall: Nanos) -> Option<TimeAccount> {
        let Account {
            task,
            clock,
            detail,
        } = self.owner(handle)?;
        let bookmark = detail.sole(handle)?.bookmark?;
        let (task, mut account) = (task.clone(), detail.recent.account(clock, bookmark, wall));
        let explainer = self
            .explainer
            .as_ref()
            .filter(|it| !it.interleaves(&task))?;
        explainer.name_locks(task.pid, &mut account.items);
        match handle.awaited {
            Some((inode, _)) => of_own_socket(account, inode),
            None => Some(account),
        }
    }

    /// For a request that `task` sent on `socket`, the part of its time for which the reply had not
    /// come. The request began at `began`, which was `wall` ago.
    pub fn wait_for_reply(
        &mut self,
        handle: &RequestHandle,
        task: &Task,
        socket: &[u8],
        (began, wall): (Nanos, Nanos),
    ) -> Option<AccountedCause> {
        let (inode, earlier) = handle.awaited?;
        let time = (self.replies.silence(inode) - earlier).min(wall);
        let socket = OpenFile::parse(socket).filter(|_| time.0 != 0)?;
        Some(
            self.explainer
                .as_ref()?
                .awaited_reply(task, &socket, began, time),
        )
    }

    /// The cause for the time that data lay in the kernel until `reader` took it.
    pub fn queued(&self, reader: &Task, queued: Queued) -> Option<AccountedCause> {
        Some(
            self.explainer
                .as_ref()?
                .queued(reader, queued.time, queued.longest),
        )
    }

    /// Whether the thread that sent a request has still worked for nothing but its parent.
    pub fn has_sole_parent(&mut self, handle: &RequestHandle) -> bool {
        let sole = |it: &mut Account<Workload>| it.detail.sole[RequestRole::Server as usize];
        handle.parent.is_some()
            && self.owner(handle).and_then(sole).map(|it| it.id) == handle.parent
    }

    /// The parent of a request that the thread `tid` sent. On an event loop a timer may have sent it,
    /// so there it counts only if the thread has waited for the reply without a poll.
    pub fn certain_parent(&mut self, handle: &RequestHandle, tid: Tid) -> Option<u64> {
        let has_waited = self
            .owner(handle)
            .is_some_and(|it| it.detail.sole(handle).is_some());
        handle
            .parent
            .filter(|_| has_waited || !self.follower.is_loop(tid))
    }
}

/// Keeps a thread's account for a request that it sent, unless the thread turned to other things
/// before it read the reply. Such a request waits for nobody but the peer of its own socket.
fn of_own_socket(mut account: TimeAccount, inode: u64) -> Option<TimeAccount> {
    let is_elsewhere = |item: &&mut AccountedCause| {
        let file = item.reason.object.file();
        item.reason.activity == ThreadActivity::Blocked
            && !item.reason.suspect().is_some_and(Suspect::interrupts)
            && file.is_none_or(|it| it.stat.inode != inode)
    };
    let mut elsewhere = Nanos(0);
    for item in account.items.iter_mut().filter(is_elsewhere) {
        item.chains.clear();
        elsewhere += item.time;
    }
    let computed = account.time_of(ThreadActivity::User);
    let has_computed = computed > LONG_COMPUTATION && computed.is_most_of(account.wall);
    (elsewhere.0 <= account.wall.0 / MINOR && !has_computed).then_some(account)
}

#[cfg(test)]
mod tests;
