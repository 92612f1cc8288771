//! Follows each connection through the calls on it, and says where its requests begin and end.

use std::mem;

use super::{
    connections::{Connection, Connections},
    open::{OpenRequests, PassedOver, Step, is_loss_of_calls},
    outbox,
    protocols::{Moment, Progress},
    stored::StepWriter,
    transfers::{self, SocketAction, SocketUse},
};
use rtrace_model::{
    Event, Fact, Finding, Kind, Nanos, OpenFile, RequestEnding, RequestRole, Syscall, Task,
};

#[derive(Default)]
pub struct Pairing {
    connections: Connections,
    progress: Vec<Progress>,
    /// While a recording is made, it gets a copy of each step.
    pub writer: Option<StepWriter>,
}

/// The call that has moved a connection on.
type CallInHand<'a> = (&'a Event<'a>, &'a Task, &'a Syscall<'a>);

impl Pairing {
    /// Applies to `open` the steps that the event causes.
    #[inline]
    pub fn follow(&mut self, event: &Event<'_>, open: &mut OpenRequests) {
        if let (Kind::Syscall(syscall), Some(task)) = (event.kind, event.task) {
            if matches!(syscall.call.name, "listen" | "accept" | "accept4") {
                let listener = syscall.call.descriptors().next().and_then(|it| it.file);
                listener
                    .iter()
                    .for_each(|file| self.connections.note_listener(file));
            }
            for used in transfers::of(&syscall.call).into_iter().flatten() {
                self.use_socket(&used, (event, task, syscall), open);
            }
        } else if let Kind::Fact(Fact::Finding(Finding::Watched { file, .. })) = event.kind {
            OpenFile::parse(file)
                .iter()
                .for_each(|file| self.connections.note_listener(file));
        } else if let (Kind::Exit(exit), Some(task)) = (event.kind, event.task) {
            if exit.ends_process && self.connections.users.remove(&task.pid) {
                let is_its = |it: &Connection| it.user.is_some_and(|(pid, _)| pid == task.pid);
                for inode in self.inodes(is_its) {
                    self.end(inode, event.ended, RequestEnding::Closed, open);
                }
            }
        } else if is_loss_of_calls(event) {
            for connection in self.connections.all.values_mut() {
                connection.talk.doubt(event.ended - outbox::DOUBT);
            }
            for inode in self.inodes(|_| true) {
                self.lose_track(inode, open);
            }
        }
    }

    pub fn finish(&mut self, now: Nanos, open: &mut OpenRequests) {
        for inode in self.inodes(|_| true) {
            self.end(inode, now, RequestEnding::Unfinished, open);
        }
    }

    /// Clients come first, so that their requests are there to go beneath those that they were made for.
    fn inodes(&self, is_wanted: impl Fn(&Connection) -> bool) -> Vec<u64> {
        let wanted = self.connections.all.iter().filter(|(_, it)| is_wanted(it));
        let mut order = Vec::from_iter(
            wanted.map(|(inode, it)| (it.role != Some(RequestRole::Client), it.last_used, *inode)),
        );
        order.sort_unstable();
        order.into_iter().map(|(.., inode)| inode).collect()
    }

    fn use_socket(
        &mut self,
        used: &SocketUse<'_>,
        in_hand: CallInHand<'_>,
        open: &mut OpenRequests,
    ) {
        let ((event, task, _), inode) = (in_hand, used.file.stat.inode);
        let known = self.connections.all.get(&inode);
        let role = known.and_then(|it| it.role);
        let ends = match used.action {
            SocketAction::Opened(role) => {
                self.end(inode, event.began, RequestEnding::Closed, open);
                self.connections
                    .all
                    .insert(inode, Connection::new(role, true, event.ended));
                false
            }
            SocketAction::Moved { is_write, len } => {
                self.transfer(used, (is_write, len), in_hand, open);
                false
            }
            // A client may shut its side, and still get its reply.
            SocketAction::Drained => role == Some(RequestRole::Client),
            SocketAction::ShutDown => role == Some(RequestRole::Server),
            SocketAction::Broken => true,
            SocketAction::Closed => known.is_some_and(|it| {
                let is_handed_on = || {
                    role == Some(RequestRole::Server)
                        && open.threads.has_forked(task.tid, it.last_used)
                        && open.oldest(inode).is_some_and(|it| !it.has_reply())
                };
                it.user == Some((task.pid, used.fd)) && !is_handed_on()
            }),
        };
        if ends {
            return self.end(inode, event.ended, RequestEnding::Closed, open);
        }
        for evicted in self.connections.weigh(inode, open.count_on(inode)) {
            if let Some(connection) = self.connections.all.get_mut(&evicted) {
                connection.talk.end_turn();
            }
            self.lose_track(evicted, open);
            self.remove(evicted, open);
        }
    }

    fn transfer(
        &mut self,
        used: &SocketUse<'_>,
        (is_write, len): (bool, u64),
        (event, task, syscall): CallInHand<'_>,
        open: &mut OpenRequests,
    ) {
        let inode = used.file.stat.inode;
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
        if is_write == (role == RequestRole::Client) {
            connection
                .socket
                .get_or_insert_with(|| used.file.identity().into());
            connection.request_calls = connection.request_calls.saturating_add(1);
            connection.talk.request(at, &inputs);
            if connection.is_one_way() {
                self.take_step(inode, Step::OneWay, None, open);
            }
        } else {
            connection.talk.reply(at, &inputs);
        }
        self.advance(inode, Some(event), open);
    }

    fn end(&mut self, inode: u64, now: Nanos, ending: RequestEnding, open: &mut OpenRequests) {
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
        self.advance(inode, None, open);
        self.remove(inode, open);
    }

    fn lose_track(&mut self, inode: u64, open: &mut OpenRequests) {
        if let Some(connection) = self.connections.all.get_mut(&inode) {
            connection.talk.lose_track();
            connection.is_fresh = false;
        }
        self.advance(inode, None, open);
    }

    fn remove(&mut self, inode: u64, open: &mut OpenRequests) {
        let Some(connection) = self.connections.remove(inode) else {
            return;
        };
        let passed_over = PassedOver {
            unpairable: connection.talk.shortfalls.unpairable,
            undecided: u64::from(connection.undecided == [true; 2]),
            unseen: connection.talk.shortfalls.unseen,
        };
        if passed_over != PassedOver::default() {
            self.take_step(inode, Step::PassedOver(passed_over), None, open);
        }
    }

    /// Acts on all that has happened to a connection's requests.
    fn advance(&mut self, inode: u64, call: Option<&Event<'_>>, open: &mut OpenRequests) {
        let Some(connection) = self.connections.all.get_mut(&inode) else {
            return;
        };
        let mut progress = mem::take(&mut self.progress);
        progress.extend(connection.talk.progress());
        for next in progress.drain(..) {
            let step = match next {
                Progress::Began => {
                    let connection = self.connections.all.get(&inode);
                    match connection.and_then(|it| it.role.zip(it.socket.clone())) {
                        Some((role, socket)) => Step::Began(role, socket),
                        None => continue,
                    }
                }
                Progress::Replied(at) => Step::Replied(at),
                Progress::Ended(label, ending, at) => {
                    self.settle_children(inode, open);
                    Step::Ended(label, ending, at)
                }
                Progress::Unpaired => Step::Unpaired,
                Progress::Withdrawn => Step::Withdrawn,
            };
            self.take_step(inode, step, call, open);
        }
        self.progress = progress;
    }

    fn take_step(
        &mut self,
        inode: u64,
        step: Step,
        call: Option<&Event<'_>>,
        open: &mut OpenRequests,
    ) {
        if let Some(writer) = &mut self.writer {
            writer.write(inode, &step);
        }
        open.apply(inode, step, call);
    }

    /// The oldest request on `inode` is about to end, so it has had all that it wanted of the
    /// replies to the requests that were made for it.
    fn settle_children(&mut self, inode: u64, open: &mut OpenRequests) {
        let Some(parent) = open.oldest(inode).map(|it| it.ticket.id) else {
            return;
        };
        for inode in open.outbox.connections_of_children(parent) {
            let child = open.oldest(inode);
            if child.is_some_and(|it| it.ticket.parent == Some(parent))
                && let Some(connection) = self.connections.all.get_mut(&inode)
            {
                connection.talk.end_turn();
                self.advance(inode, None, open);
            }
        }
    }
}
