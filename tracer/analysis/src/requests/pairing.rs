//! Follows each connection through its syscalls, and finds where its requests begin and end.

mod plaintext;

use std::mem;

use super::{
    encrypted::TlsConnections,
    gaps::is_loss_of_plaintext,
    lookups::{self, QueueStep},
    open::{OpenRequests, PairingStep, PassedOver, is_loss_of_calls},
    output_queue::LOSS_DELAY,
    protocols::{Input, IoCall},
    seen_ids::SeenIds,
    stored::StepWriter,
    stream::{self, REQUEST_WEIGHT, Stream},
};
use crate::{
    runner::Runner,
    sockets::{Connection, SocketAction, SocketUse, Sockets, socket_uses},
};
use rtrace_model::{Event, Fact, Kind, Nanos, RequestEnding, RequestRole, Run, Syscall, Task};

#[derive(Default)]
pub struct Pairing {
    /// A buffer that is kept to save allocations.
    steps: Vec<QueueStep>,
    /// Every byte has been seen since this time: the start of the trace, or the latest loss.
    sees_all_since: Option<Nanos>,
    /// While a recording is made, the writer gets a copy of each step.
    pub writer: Option<StepWriter>,
    /// While a recording is made, gets the ids in HTTP/2's headers, which only a parser can read.
    pub ids: Option<SeenIds>,
    pub tls: TlsConnections,
}

/// Everything that one event can change.
struct Update<'a> {
    pairing: &'a mut Pairing,
    sockets: &'a mut Sockets<Stream>,
    open: &'a mut OpenRequests,
}

/// The syscall that is being processed.
type CurrentCall<'a> = (&'a Event<'a>, &'a Task, &'a Syscall<'a>);

impl Pairing {
    pub fn new(run: &Run) -> Self {
        Self {
            tls: TlsConnections::new(run.sources.is_some_and(|it| it.tls)),
            ..Self::default()
        }
    }

    /// Applies to `open` the steps that the event causes.
    #[inline]
    pub fn follow(
        &mut self,
        event: &Event<'_>,
        sockets: &mut Sockets<Stream>,
        open: &mut OpenRequests,
    ) {
        let pairing = self;
        Update {
            pairing,
            sockets,
            open,
        }
        .follow(event);
    }

    /// Ends every connection, because the trace has ended.
    pub fn finish(&mut self, now: Nanos, sockets: &mut Sockets<Stream>, open: &mut OpenRequests) {
        let pairing = self;
        let mut update = Update {
            pairing,
            sockets,
            open,
        };
        for inode in update.inodes(|_| true) {
            update.end(inode, now, RequestEnding::Unfinished);
        }
    }
}

fn io_call(event: &Event<'_>, task: &Task, is_write: bool) -> IoCall {
    IoCall {
        began: event.began,
        ended: event.ended,
        tid: task.tid,
        is_write,
    }
}

impl Update<'_> {
    #[inline]
    fn follow(&mut self, event: &Event<'_>) {
        if event.task.is_some() {
            self.pairing.sees_all_since.get_or_insert(event.ended);
        }
        if let (Kind::Syscall(syscall), Some(task)) = (event.kind, event.task) {
            for used in socket_uses(&syscall.call).into_iter().flatten() {
                self.use_socket(&used, (event, task, syscall));
            }
        } else if let (Kind::Exit(exit), Some(task)) = (event.kind, event.task) {
            if exit.ends_process && self.sockets.forget_user(task.pid) {
                for inode in self.inodes(|it| it.user.is_some_and(|(pid, _)| pid == task.pid)) {
                    self.end(inode, event.ended, RequestEnding::Closed);
                }
            }
            self.pairing.tls.forget_thread(task, exit.ends_process);
        } else if let (Kind::Fact(Fact::Plaintext(step)), Some(task)) = (event.kind, event.task) {
            self.follow_library(step, event, task);
        } else if is_loss_of_calls(event) || is_loss_of_plaintext(event) {
            self.pairing.tls.lose_track(event.ended);
            self.pairing.sees_all_since = Some(event.ended);
            for inode in self.inodes(|_| true) {
                if let Some(connection) = self.sockets.connection_mut(inode) {
                    connection.state.doubt(event.ended - LOSS_DELAY);
                }
                self.lose_track(inode);
            }
        }
    }

    /// The inodes of the wanted connections. Clients come first, so that a child request ends
    /// before its parent and can be printed beneath it.
    fn inodes(&self, is_wanted: impl Fn(&Connection<Stream>) -> bool) -> Vec<u64> {
        let wanted = self.sockets.connections().filter(|(_, it)| is_wanted(it));
        let mut order = Vec::from_iter(
            wanted.map(|(inode, it)| (it.role != Some(RequestRole::Client), it.last_used, inode)),
        );
        order.sort_unstable();
        order.into_iter().map(|(.., inode)| inode).collect()
    }

    fn use_socket(&mut self, used: &SocketUse<'_>, call: CurrentCall<'_>) {
        let ((event, task, _), inode) = (call, used.file.stat.inode);
        let has_role = |role| {
            self.sockets
                .connection(inode)
                .is_some_and(|it| it.role == Some(role))
        };
        let ends = match used.action {
            SocketAction::Moved { is_write, .. } if used.is_udp() => {
                self.transfer_datagrams(used, is_write, call);
                false
            }
            SocketAction::Opened(_) if used.is_udp() => false,
            SocketAction::Drained | SocketAction::ShutDown if used.is_udp() => false,
            SocketAction::Opened(role) => {
                self.end(inode, event.began, RequestEnding::Closed);
                self.sockets
                    .open(inode, role, event.ended, Stream::default());
                false
            }
            SocketAction::Moved { is_write, len } => {
                self.transfer(used, (is_write, len), call);
                false
            }
            // A client may shut down its sending side and still get its reply.
            SocketAction::Drained => has_role(RequestRole::Client),
            SocketAction::ShutDown => has_role(RequestRole::Server),
            SocketAction::Broken => true,
            SocketAction::Closed => self.sockets.connection(inode).is_some_and(|it| {
                let is_handed_on = || {
                    it.role == Some(RequestRole::Server)
                        && Runner::of(event).is_some_and(|runner| {
                            self.open.runners.has_forked(runner, it.last_used)
                        })
                        && self.open.oldest(inode).is_some_and(|it| !it.has_reply())
                };
                it.user == Some((task.pid, used.fd)) && !is_handed_on()
            }),
        };
        if ends {
            return self.end(inode, event.ended, RequestEnding::Closed);
        }
        self.weigh(inode, event.ended);
    }

    /// Updates the memory that a connection is charged, and forgets the oldest if there is no room.
    fn weigh(&mut self, inode: u64, now: Nanos) {
        let tls = self.pairing.tls.get(inode);
        let beside =
            self.open.count_on(inode) * REQUEST_WEIGHT + tls.map_or(0, |_| TlsConnections::WEIGHT);
        for evicted in self.sockets.weigh(inode, |it| it.weight() + beside) {
            if let Some(connection) = self.sockets.connection_mut(evicted) {
                connection.state.end_turn();
            }
            self.lose_track(evicted);
            self.remove(evicted);
            self.pairing.sees_all_since = Some(now);
        }
    }

    fn transfer(
        &mut self,
        used: &SocketUse<'_>,
        (is_write, len): (bool, u64),
        (event, task, syscall): CurrentCall<'_>,
    ) {
        let inode = used.file.stat.inode;
        let at = io_call(event, task, is_write);
        let moved_at = if is_write { event.began } else { event.ended };
        let silence = moved_at - self.pairing.sees_all_since.unwrap_or(moved_at);
        let joined = || Stream::joined(silence);
        let connection = self.sockets.touch(used, task.pid, event.ended, joined);
        let inputs = stream::inputs(&syscall.call, len);
        let tls = &mut self.pairing.tls;
        let may_be_read = tls.follow_syscall(inode, (task.pid, used.fd), at, &inputs);
        let is_reply = |role| is_write == (role == RequestRole::Server);
        if may_be_read || !connection.role.is_some_and(is_reply) {
            connection
                .socket
                .get_or_insert_with(|| used.file.identity().into());
        }
        if !(may_be_read && self.take_ciphertext(inode, (at, len), &inputs, event)) {
            self.take_bytes(inode, at, &inputs, event);
        }
    }

    /// Gives a connection's stream the bytes that `at` has moved.
    fn take_bytes(&mut self, inode: u64, at: IoCall, inputs: &[Input<'_>], event: &Event<'_>) {
        let (Some(connection), is_write) = (self.sockets.connection_mut(inode), at.is_write) else {
            return;
        };
        if connection.role.is_none() {
            let before = connection.state.undecided;
            stream::decide_role(connection, is_write, inputs);
            // Bytes in only one direction are not a request and its reply.
            if before != [true; 2] && connection.state.undecided == [true; 2] {
                let missed = PassedOver {
                    undecided: 1,
                    ..PassedOver::default()
                };
                return self.take_step(inode, PairingStep::PassedOver(missed), None);
            }
        }
        let Some(role) = connection.role else { return };
        if is_write == (role == RequestRole::Client) {
            connection.state.request(at, inputs);
            if connection.state.is_one_way() {
                self.take_step(inode, PairingStep::OneWay, None);
            }
        } else {
            connection.state.reply(at, inputs);
        }
        self.advance(inode, Some(event));
    }

    /// Among datagram protocols, only DNS is known to have requests and replies.
    fn transfer_datagrams(
        &mut self,
        used: &SocketUse<'_>,
        is_write: bool,
        (event, task, syscall): CurrentCall<'_>,
    ) {
        let at = io_call(event, task, is_write);
        for datagram in lookups::datagrams(&syscall.call, &used.file) {
            let connection = self
                .sockets
                .touch(used, task.pid, at.ended, Stream::default);
            connection.state.datagram(datagram, &used.file, at);
        }
        self.advance(used.file.stat.inode, Some(event));
    }

    fn end(&mut self, inode: u64, now: Nanos, ending: RequestEnding) {
        let Some(connection) = self.sockets.connection_mut(inode) else {
            return;
        };
        let at = IoCall {
            ended: now,
            ..IoCall::default()
        };
        connection.state.end(at, ending);
        self.advance(inode, None);
        self.remove(inode);
    }

    fn remove(&mut self, inode: u64) {
        if let Some(missed) = self.pairing.tls.remove(inode) {
            self.take_step(inode, missed, None);
        }
        self.sockets.remove(inode);
    }

    fn lose_track(&mut self, inode: u64) {
        if let Some(connection) = self.sockets.connection_mut(inode) {
            connection.state.lose_track();
            connection.is_seen_from_start = false;
        }
        self.advance(inode, None);
    }

    /// Applies the steps that a connection has ready.
    fn advance(&mut self, inode: u64, call: Option<&Event<'_>>) {
        let Some(connection) = self.sockets.connection_mut(inode) else {
            return;
        };
        if let Some(ids) = &mut self.pairing.ids {
            (connection.state).each_new_header(|value| ids.note_header(value));
        }
        let mut steps = mem::take(&mut self.pairing.steps);
        let own_end = connection.role.zip(connection.socket.as_ref());
        connection.state.take_steps(inode, own_end, &mut steps);
        self.pairing.tls.review(inode, &mut steps);
        for (queue, step) in steps.drain(..) {
            if let PairingStep::Ended(..) = step {
                self.settle_children(queue);
            }
            self.take_step(queue, step, call);
        }
        self.pairing.steps = steps;
    }

    fn take_step(&mut self, inode: u64, step: PairingStep, call: Option<&Event<'_>>) {
        if let Some(writer) = &mut self.pairing.writer {
            writer.write(inode, &step);
        }
        self.open.apply(inode, step, call);
    }

    /// The oldest request on `inode` is about to end, so the replies to its children must be
    /// complete. This ends those whose end is not marked.
    fn settle_children(&mut self, inode: u64) {
        let Some(parent) = self.open.oldest(inode).map(|it| it.handle.id) else {
            return;
        };
        for inode in self.open.output.connections_of_children(parent) {
            let child = self.open.oldest(inode);
            if child.is_some_and(|it| it.handle.parent == Some(parent))
                && let Some(connection) = self.sockets.connection_mut(inode)
            {
                connection.state.end_turn();
                self.advance(inode, None);
            }
        }
    }
}
