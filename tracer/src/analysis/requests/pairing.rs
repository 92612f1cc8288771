//! Follows each connection through the calls on it, and finishes its requests.

use std::mem;

use super::{
    connections::{Connection, Connections, OpenRequest, Reply},
    outbox::{self, FinishedRequest, Outbox},
    protocols::{Moment, Progress},
    threads::RequestThreads,
    transfers::{self, SocketAction, SocketUse},
};
use crate::model::{
    Event, EventType, Finding, Kind, Nanos, OpenFile, PairedRequest, RequestEnding, RequestLabel,
    Role, Syscall, Task,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct RequestSettings {
    /// A shorter request is left out, and so spared its account.
    pub shortest: Nanos,
    pub has_accounts: bool,
    pub has_names: bool,
}

/// What was passed over.
#[derive(Default)]
pub struct Omissions {
    /// Requests that were seen, since this was last told.
    pub unpaired: u64,
    /// Connections that are multiplexed, or on which the server sends unasked.
    pub unpairable: u64,
    /// Connections that were open already, and whose server could not be told from their client.
    pub undecided: u64,
    /// Times that the end of a request was not captured.
    pub unseen: u64,
    pub has_uring: bool,
}

pub struct Pairing {
    settings: RequestSettings,
    connections: Connections,
    threads: RequestThreads,
    last_id: u64,
    progress: Vec<Progress>,
    pub outbox: Outbox,
    pub omissions: Omissions,
}

/// The call that has moved a connection on.
type CallInHand<'a> = (&'a Event<'a>, &'a Task, &'a Syscall<'a>);

impl Pairing {
    pub fn new(settings: RequestSettings) -> Self {
        Self {
            settings,
            connections: Connections::default(),
            threads: RequestThreads::new(settings.has_accounts),
            last_id: 0,
            progress: Vec::new(),
            outbox: Outbox::default(),
            omissions: Omissions::default(),
        }
    }

    #[inline]
    pub fn observe(&mut self, event: &Event<'_>) {
        self.threads.observe(event);
        if let (Kind::Syscall(syscall), Some(task)) = (event.kind, event.task) {
            if matches!(syscall.call.name, "listen" | "accept" | "accept4") {
                let listener = syscall.call.descriptors().next().and_then(|it| it.file);
                listener
                    .iter()
                    .for_each(|file| self.connections.note_listener(file));
            }
            self.omissions.has_uring |= syscall.call.name == "io_uring_enter";
            for used in transfers::of(&syscall.call).into_iter().flatten() {
                self.use_socket(&used, (event, task, syscall));
            }
        } else if let Kind::Found(Finding::Watched { file, .. }) = event.kind {
            OpenFile::parse(file)
                .iter()
                .for_each(|file| self.connections.note_listener(file));
        } else if let (Kind::Exit(exit), Some(task)) = (event.kind, event.task) {
            if exit.ends_process && self.connections.users.remove(&task.pid) {
                let is_its = |it: &Connection| it.user.is_some_and(|(pid, _)| pid == task.pid);
                self.inodes(is_its)
                    .into_iter()
                    .for_each(|inode| self.end(inode, event.ended, RequestEnding::Closed));
            }
            self.threads.forget(task.tid);
        } else if matches!(event.kind, Kind::Lost(lost) if lost.kind == EventType::Syscall && lost.count != 0)
        {
            self.omissions.unpaired += self.outbox.discard_recent();
            for connection in self.connections.all.values_mut() {
                connection.talk.doubt(event.ended - outbox::DOUBT);
            }
            self.inodes(|_| true)
                .into_iter()
                .for_each(|inode| self.lose_track(inode));
            self.omissions.unpaired += self.outbox.discard_recent();
        }
    }

    pub fn finish(&mut self, now: Nanos) {
        self.inodes(|_| true)
            .into_iter()
            .for_each(|inode| self.end(inode, now, RequestEnding::Unfinished));
    }

    /// Clients come first, so that their requests are there to go beneath those that they were made for.
    fn inodes(&self, is_wanted: impl Fn(&Connection) -> bool) -> Vec<u64> {
        let wanted = self.connections.all.iter().filter(|(_, it)| is_wanted(it));
        let mut order = Vec::from_iter(
            wanted.map(|(inode, it)| (it.role != Some(Role::Client), it.last_used, *inode)),
        );
        order.sort_unstable();
        order.into_iter().map(|(.., inode)| inode).collect()
    }

    fn use_socket(&mut self, used: &SocketUse<'_>, in_hand: CallInHand<'_>) {
        let ((event, task, _), inode) = (in_hand, used.file.stat.inode);
        let known = self.connections.all.get(&inode);
        let role = known.and_then(|it| it.role);
        let ends = match used.action {
            SocketAction::Opened(role) => {
                self.end(inode, event.began, RequestEnding::Closed);
                self.connections
                    .all
                    .insert(inode, Connection::new(role, true, event.ended));
                false
            }
            SocketAction::Moved { is_write, len } => {
                self.transfer(used, is_write, len, in_hand);
                false
            }
            // A client may shut its side, and still get its reply.
            SocketAction::Drained => role == Some(Role::Client),
            SocketAction::ShutDown => role == Some(Role::Server),
            SocketAction::Broken => true,
            SocketAction::Closed => known.is_some_and(|it| {
                let is_handed_on = || {
                    role == Some(Role::Server)
                        && self.threads.has_forked(task.tid, it.last_used)
                        && it.open.front().is_some_and(|it| it.reply.is_none())
                };
                it.user == Some((task.pid, used.fd)) && !is_handed_on()
            }),
        };
        if ends {
            return self.end(inode, event.ended, RequestEnding::Closed);
        }
        for evicted in self.connections.weigh(inode) {
            if let Some(connection) = self.connections.all.get_mut(&evicted) {
                connection.talk.end_turn();
            }
            self.lose_track(evicted);
            self.remove(evicted);
        }
    }

    fn transfer(
        &mut self,
        used: &SocketUse<'_>,
        is_write: bool,
        len: u64,
        in_hand: CallInHand<'_>,
    ) {
        let ((event, task, syscall), inode) = (in_hand, used.file.stat.inode);
        if !self.connections.all.contains_key(&inode) {
            let role = self.connections.role_of(&used.file);
            self.connections
                .all
                .insert(inode, Connection::new(role, false, event.ended));
        }
        let Some(connection) = self.connections.all.get_mut(&inode) else {
            return;
        };
        if connection
            .user
            .replace((task.pid, used.fd))
            .is_none_or(|(pid, _)| pid != task.pid)
        {
            self.connections.users.insert(task.pid);
        }
        connection.last_used = event.ended;
        let inputs = transfers::inputs(&syscall.call, len);
        if connection.role.is_none() {
            connection.decide(is_write, &inputs);
        }
        let Some(role) = connection.role else { return };
        let at = Moment {
            began: event.began,
            ended: event.ended,
            tid: task.tid,
            is_write,
        };
        if is_write == (role == Role::Client) {
            connection
                .socket
                .get_or_insert_with(|| used.file.identity().into());
            connection.request_calls = connection.request_calls.saturating_add(1);
            connection.talk.request(at, &inputs);
            if connection.is_one_way() {
                connection
                    .open
                    .iter_mut()
                    .for_each(|open| self.threads.release(&mut open.ticket));
            }
        } else {
            connection.talk.reply(at, &inputs);
        }
        self.advance(inode, Some(in_hand));
    }

    fn end(&mut self, inode: u64, now: Nanos, ending: RequestEnding) {
        let Some(connection) = self.connections.all.get_mut(&inode) else {
            return;
        };
        if connection.is_one_way() {
            // That withdraws what looked like a request.
            connection
                .talk
                .end(Moment::default(), RequestEnding::Closed);
        }
        connection.talk.end(
            Moment {
                ended: now,
                ..Moment::default()
            },
            ending,
        );
        self.advance(inode, None);
        self.remove(inode);
    }

    fn lose_track(&mut self, inode: u64) {
        if let Some(connection) = self.connections.all.get_mut(&inode) {
            connection.talk.lose_track();
            connection.is_fresh = false;
        }
        self.advance(inode, None);
    }

    fn remove(&mut self, inode: u64) {
        if let Some(connection) = self.connections.remove(inode) {
            self.omissions.unpairable += connection.talk.shortfalls.unpairable;
            self.omissions.unseen += connection.talk.shortfalls.unseen;
            self.omissions.undecided += u64::from(connection.undecided == [true; 2]);
        }
    }

    /// Acts on all that has happened to a connection's requests.
    fn advance(&mut self, inode: u64, in_hand: Option<CallInHand<'_>>) {
        let mut steps = mem::take(&mut self.progress);
        steps.extend(
            self.connections
                .all
                .get_mut(&inode)
                .into_iter()
                .flat_map(|it| it.talk.progress()),
        );
        for step in steps.drain(..) {
            self.step(inode, step, in_hand);
        }
        self.progress = steps;
    }

    fn step(&mut self, inode: u64, step: Progress, in_hand: Option<CallInHand<'_>>) -> Option<()> {
        let connection = self.connections.all.get_mut(&inode)?;
        let (label, ending, at) = match step {
            Progress::Began => {
                let ((event, task, syscall), role) = (in_hand?, connection.role?);
                self.last_id += 1;
                let ticket = self.threads.take_up(self.last_id, role, task, syscall);
                ticket
                    .parent
                    .into_iter()
                    .for_each(|parent| self.outbox.expect_child(parent, inode));
                let began = if role == Role::Server {
                    event.ended
                } else {
                    event.began
                };
                connection.open.push_back(OpenRequest {
                    ticket,
                    task: task.clone(),
                    began,
                    stack: event.stack.cloned(),
                    reply: None,
                });
                return Some(());
            }
            Progress::Replied(at) => {
                let open = connection.open.front_mut()?;
                open.reply = Some(Box::new(reply(&mut self.threads, self.settings, open, at)));
                self.threads.put_down(&mut open.ticket);
                return Some(());
            }
            Progress::Ended(label, ending, at) => (label, ending, at),
            Progress::Unpaired | Progress::Withdrawn => {
                let mut open = connection.open.pop_front()?;
                self.omissions.unpaired += u64::from(step == Progress::Unpaired);
                self.threads.release(&mut open.ticket);
                self.outbox.close(open.ticket.id, None);
                return Some(());
            }
        };
        let (mut open, socket) = (
            connection.open.pop_front()?,
            connection.socket.clone().unwrap_or_default(),
        );
        let reply = match at {
            Some(at) => Some(reply(&mut self.threads, self.settings, &open, at)),
            None => open.reply.take().map(|reply| *reply),
        };
        self.threads.release(&mut open.ticket);
        let id = open.ticket.id;
        self.settle_children(id);
        let finished = reply
            .filter(|reply| reply.ended - open.began >= self.settings.shortest)
            .map(|reply| {
                let largest = reply
                    .account
                    .as_ref()
                    .and_then(|it| it.items.first()?.sites.first());
                FinishedRequest {
                    stack: largest.map(|(site, _)| site.stack.clone()).or(open.stack),
                    request: PairedRequest {
                        id,
                        parent: open.ticket.parent,
                        role: open.ticket.role,
                        label: RequestLabel {
                            name: label.name.filter(|_| self.settings.has_names),
                            ..label
                        },
                        ending,
                        socket,
                        account: reply.account,
                        is_overlapped: reply.is_overlapped,
                        finished_by: (reply.tid != open.task.tid).then_some(reply.tid),
                    },
                    task: open.task,
                    began: open.began,
                    ended: reply.ended.max(open.began),
                }
            });
        self.outbox.close(id, finished);
        Some(())
    }

    /// A request that has been answered has had all that it wanted of the replies to its own.
    fn settle_children(&mut self, parent: u64) {
        for inode in self.outbox.connections_of_children(parent) {
            if let Some(connection) = self.connections.all.get_mut(&inode)
                && connection
                    .open
                    .front()
                    .is_some_and(|it| it.ticket.parent == Some(parent))
            {
                connection.talk.end_turn();
                self.advance(inode, None);
            }
        }
    }
}

/// A moment that no thread had, such as the end of the trace, counts as the request's own thread's.
fn reply(
    threads: &mut RequestThreads,
    settings: RequestSettings,
    open: &OpenRequest,
    at: Moment,
) -> Reply {
    let (tid, wall) = (
        if at.tid.0 == 0 { open.task.tid } else { at.tid },
        at.ended - open.began,
    );
    let has_account = tid == open.task.tid && wall >= settings.shortest;
    Reply {
        ended: at.ended,
        tid,
        account: has_account
            .then(|| threads.account(&open.ticket, wall))
            .flatten(),
        is_overlapped: threads.is_overlapped(&open.ticket),
    }
}
