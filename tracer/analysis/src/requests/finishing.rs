//! Turns a request that has had its reply into an event, with the best account that there is for it.

use std::{
    cmp::Reverse,
    mem,
    sync::{Arc, Weak},
};

use super::{
    arrivals::{Arrivals, Queued},
    breakdown::{self, Leg},
    follow::{Found, Occupied},
    joins::{Joins, Loose, NOTABLE, Served},
    output_queue::{FinishedRequest, OutputQueue},
    protocols::IoCall,
    runners::{MINOR, RequestRunners},
    sent::{Sent, SentList},
    state::{Outcome, Reply, RequestSettings, RequestState},
};
use crate::{accounts::ConnectionKey, runner::Runner};
use rtrace_model::{
    FoldedRequests, Nanos, OpenFile, Protocol, RequestEnding, RequestLabel, RequestRole, Task,
    TimeAccount,
};

pub struct Finisher {
    settings: RequestSettings,
    /// A request that takes this long gets an account, since a chain may lead to it.
    least_accounted: Nanos,
    joins: Joins,
    /// The roots of the served requests that the current event has ended.
    roots: Vec<u64>,
    /// Those among them whose trail holds only if no other has the same root.
    undecided: Vec<EndedRequest>,
}

struct EndedRequest {
    state: RequestState,
    root: u64,
    reply: Reply,
    outcome: Outcome,
    found: Found,
    children: SentList,
}

impl Finisher {
    pub fn new(settings: RequestSettings) -> Self {
        Self {
            settings,
            least_accounted: settings
                .shortest
                .min(NOTABLE.max(Nanos(settings.shortest.0 / 4))),
            joins: Joins::default(),
            roots: Vec::new(),
            undecided: Vec::new(),
        }
    }

    /// The label with the name that the user has asked for.
    pub fn shown_label(&self, mut label: RequestLabel) -> RequestLabel {
        let path = label.real_path.take().filter(|_| self.settings.has_paths);
        label.name = path.or(label.name).filter(|_| self.settings.has_names);
        label
    }

    /// The request's result if its reply ends with `at`. `outcome` is `None` if more may follow. An
    /// ending without a thread, such as the end of the trace, counts as the request's own thread's.
    pub fn reply(
        &self,
        state: &mut RequestState,
        at: IoCall,
        outcome: Option<&Outcome>,
        (runners, arrivals): (&mut RequestRunners, &mut Arrivals),
    ) -> Reply {
        let tid = if at.tid.0 == 0 {
            state.task.tid
        } else {
            at.tid
        };
        let (ended, is_served) = (
            at.ended.max(state.began),
            state.handle.role == RequestRole::Server,
        );
        runners.note_reply(&state.handle, Runner::Thread(tid), at.ended);
        let has_account = tid == state.task.tid && ended - state.arrived() >= self.least_accounted;
        let mut reply = Reply {
            ended,
            tid,
            account: has_account
                .then(|| runners.account(&state.handle, ended - state.began))
                .flatten(),
            is_overlapped: runners.is_overlapped(&state.handle),
            parent: (state.followed.direct_parent())
                .or_else(|| runners.certain_parent(&state.handle, state.task.tid)),
            sent: None,
            unread: Queued::default(),
        };
        if is_served {
            runners
                .follower
                .replied(&mut state.followed, outcome.is_some());
        } else {
            let unread = arrivals.take(state.inode, at.ended);
            reply.unread = unread.filter(|it| it.time >= NOTABLE).unwrap_or_default();
            self.explain_sent(state, &mut reply, outcome, runners);
        }
        reply
    }

    /// Gives a sent request the waits for its reply, and offers it to its possible parents.
    fn explain_sent(
        &self,
        state: &RequestState,
        reply: &mut Reply,
        outcome: Option<&Outcome>,
        runners: &mut RequestRunners,
    ) {
        let wall = reply.ended - state.began;
        let is_shown = wall >= self.settings.shortest;
        let has_parent =
            reply.parent.is_some() || runners.follower.may_have_parent(&state.followed);
        let lacks_account = is_shown && reply.account.is_none();
        // A parent that has its thread to itself has these waits in that thread's account.
        let (mut wait, mut unread) = (None, None);
        if lacks_account || has_parent && !runners.has_sole_parent(&state.handle) {
            wait = runners.wait_for_reply(
                &state.handle,
                &state.task,
                &state.socket,
                (state.began, wall),
            );
            let reader = Task {
                tid: reply.tid,
                ..state.task.clone()
            };
            let time = reply
                .unread
                .time
                .min(wall - wait.as_ref().map_or(Nanos(0), |it| it.time));
            unread = (time >= NOTABLE)
                .then(|| {
                    runners.queued(
                        &reader,
                        Queued {
                            time,
                            ..reply.unread
                        },
                    )
                })
                .flatten();
        }
        // A worker that waits for the reply has a place in the code of its own.
        if let Some((wait, account)) = wait.as_mut().zip(reply.account.as_ref()) {
            let own = account
                .items
                .iter()
                .find(|it| breakdown::is_wait_on(it, &state.socket));
            wait.sites
                .extend(own.and_then(|it| Some((it.site()?.clone(), wait.time))));
        }
        if lacks_account {
            let both = wait.iter().chain(&unread);
            let mut items = Vec::from_iter(both.filter(|it| it.time.0 > wall.0 / MINOR).cloned());
            items.sort_by_key(|it| Reverse(it.time));
            let account = TimeAccount {
                wall,
                items,
                is_partial: true,
                ..TimeAccount::default()
            };
            reply.account = (!account.items.is_empty()).then_some(account);
        }
        if !has_parent {
            return;
        }
        let sent = reply.sent.insert(Arc::new(Sent {
            id: Some(state.handle.id),
            summary: FoldedRequests {
                protocol: outcome.map_or(Protocol::Unknown, |it| it.0.protocol),
                name: outcome.and_then(|it| it.0.name.clone()),
                socket: state.socket.clone(),
                count: 1,
                took: wall,
            },
            began: state.began,
            ended: reply.ended,
            is_failed: outcome.is_some_and(|it| it.1 != RequestEnding::Answered || it.0.is_error()),
            is_shown,
            wait,
            unread: unread.map(|it| Box::new((it, reply.unread.longest))),
        }));
        runners
            .follower
            .answered(&state.followed, state.inode, sent);
    }

    /// Call this for every request when it ends, without `end` if it is not to be shown.
    pub fn finish(
        &mut self,
        mut state: RequestState,
        end: Option<(Reply, Outcome)>,
        runners: &mut RequestRunners,
        output: &mut OutputQueue,
    ) {
        runners.release(&mut state.handle);
        if state.handle.role == RequestRole::Client {
            if let Some((reply, outcome)) = end {
                self.finish_sent(state, reply, outcome, output);
            }
            return;
        }
        let (id, root, followed) = (
            state.handle.id,
            state.followed.root,
            mem::take(&mut state.followed),
        );
        let found = runners.follower.end_served(followed, id, state.inode);
        let children = output.take_children(id);
        let Some((reply, outcome)) = end else {
            return;
        };
        if self.settings.has_accounts && outcome.0.protocol == Protocol::Postgres {
            self.joins
                .add_statement(state.task.pid, state.began, state.named(&outcome.0));
        }
        self.roots.push(root);
        if reply.ended - state.arrived() < self.least_accounted {
            return;
        }
        if let (None, Some(queued)) = (&state.queue_cause, state.queued.filter(|it| it.time.0 != 0))
        {
            state.queue_cause = runners.queued(&state.task, queued).map(Box::new);
        }
        let ended = EndedRequest {
            state,
            root,
            reply,
            outcome,
            found,
            children,
        };
        match ended.found.is_shared {
            true => self.undecided.push(ended),
            false => self.finish_served(ended, output),
        }
    }

    #[inline]
    pub fn end_event(&mut self, output: &mut OutputQueue) {
        while let Some(mut ended) = self.undecided.pop() {
            if self
                .roots
                .iter()
                .filter(|it| **it == ended.root)
                .nth(1)
                .is_some()
            {
                ended.found = Found::default();
            }
            self.finish_served(ended, output);
        }
        self.roots.clear();
    }

    fn finish_sent(
        &mut self,
        state: RequestState,
        reply: Reply,
        outcome: Outcome,
        output: &mut OutputQueue,
    ) {
        let (id, wall) = (state.handle.id, reply.ended - state.began);
        let key = || ConnectionKey::at_client(&OpenFile::parse(&state.socket)?);
        if self.is_joined(&state, wall)
            && let Some(key) = key()
        {
            let span = (state.began, reply.ended);
            self.joins
                .add_sent((key, state.stream), state.named(&outcome.0), span);
        }
        if let Some((parent, sent)) = reply.parent.zip(reply.sent.as_ref()) {
            output.add_child(parent, sent);
        }
        if wall >= self.settings.shortest {
            let loose = Loose {
                legs: Vec::from_iter((wall >= NOTABLE).then(|| Leg {
                    id,
                    socket: state.socket.clone(),
                    time: wall,
                })),
                began: state.began,
                queued: reply.unread.longest,
                served: None,
            };
            let sent = reply.sent.as_ref().map_or(Weak::new(), Arc::downgrade);
            output.add_sent(state.into_finished(reply, outcome, loose), sent);
        }
    }

    fn is_joined(&self, state: &RequestState, wall: Nanos) -> bool {
        self.settings.has_accounts && state.is_alone && wall >= NOTABLE.max(self.least_accounted)
    }

    fn finish_served(&mut self, ended: EndedRequest, output: &mut OutputQueue) {
        let EndedRequest {
            mut state,
            mut reply,
            outcome,
            mut found,
            mut children,
            ..
        } = ended;
        let (id, span) = (state.handle.id, (state.began, reply.ended));
        let wall = reply.ended - state.arrived();
        children.unite(mem::take(&mut found.work.sent));
        let (mut occupied, mut cpu) = (found.work.longest, None);
        if !found.is_timed {
            occupied = Occupied::default();
        }
        if reply.account.is_some() {
            occupied = Occupied {
                tid: reply.tid,
                from: span.0,
                to: span.1,
            };
        }
        if (reply.account.is_none() || found.work.has_worker)
            && (found.is_timed || !children.is_empty())
        {
            let knows_cpu = found.is_timed && !found.has_gap;
            let partial = breakdown::partial_account(found, &children, span);
            let known = partial.items.iter().map(|it| it.time).sum::<Nanos>();
            if reply.account.is_none() || known.is_most_of(partial.wall) {
                cpu = knows_cpu.then(|| breakdown::cpu_time(&partial));
                reply.account = Some(partial).filter(|it| !it.items.is_empty());
            }
        }
        if let Some(queue) = state.queue_cause.take() {
            let unknown = || TimeAccount {
                wall: span.1 - span.0,
                is_partial: true,
                ..TimeAccount::default()
            };
            breakdown::add_queue(reply.account.get_or_insert_with(unknown), *queue);
        }
        let mut loose = Loose::default();
        if self.settings.has_accounts && wall >= NOTABLE {
            let unread = children.iter().filter_map(|it| Some(it.unread.as_ref()?.1));
            let windows = unread.chain(state.queued.map(|it| it.longest));
            let queued = windows
                .max_by_key(|(from, to)| *to - *from)
                .unwrap_or_default();
            loose = Loose {
                legs: breakdown::legs(&children),
                began: state.began,
                queued,
                served: Some(id),
            };
            let request = Arc::new(state.named(&outcome.0));
            self.joins.add_occupant(occupied, request.clone());
            if self.is_joined(&state, wall)
                && let Some(socket) = OpenFile::parse(&state.socket)
            {
                let served =
                    Served::new(request, state.task.clone(), reply.account.as_ref(), &loose);
                self.joins
                    .add_served((ConnectionKey::at_server(&socket), state.stream), served);
            }
        }
        let finished = (wall >= self.settings.shortest).then(|| {
            let mut finished = state.into_finished(reply, outcome, loose);
            finished.request.cpu = finished.request.cpu.or(cpu);
            finished
        });
        output.add_served(id, finished, &children);
    }

    /// Call this for a request that is about to be passed on.
    pub fn complete(&self, mut finished: FinishedRequest) -> FinishedRequest {
        finished.loose.served = finished.loose.served.or(finished.request.parent);
        if let Some(account) = &mut finished.request.account
            && account.wall >= NOTABLE
        {
            self.joins.complete(account, &finished.loose);
        }
        finished
    }
}
