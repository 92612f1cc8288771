//! The requests that have begun and not yet ended.
//!
//! This half of the analysis never sees a connection's bytes, only the [`PairingStep`]s that pairing
//! derives from them. So a recording can store the steps instead of the bytes.

use std::{collections::VecDeque, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    output_queue::{FinishedRequest, OutputQueue},
    protocols::IoCall,
    runners::{RequestHandle, RequestRunners},
};
use crate::{runner::Runner, sockets::Sockets};
use rtrace_model::{
    Event, EventType, Kind, Nanos, PairedRequest, RequestEnding, RequestLabel, RequestRole, Stack,
    Task, Tid, TimeAccount,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct RequestSettings {
    /// A shorter request is left out, and no account is computed for it.
    pub shortest: Nanos,
    pub has_accounts: bool,
    pub has_names: bool,
    /// `-v`: an HTTP request is named by its real path, not by its route.
    pub has_paths: bool,
}

/// A change to the requests of one connection. They end in the order in which they began.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum PairingStep {
    /// A request began in the thread of the current event.
    Began(Beginning),
    /// This syscall moved part of the reply to the oldest request, which may prove to be the last
    /// part.
    Replied(IoCall),
    /// The oldest request is over. If no syscall is given, it ended at its last `Replied`.
    Ended(RequestLabel, RequestEnding, Option<IoCall>),
    /// The reply to the oldest request cannot be told apart from other replies.
    Unpaired,
    /// What seemed to be the oldest request was not a request.
    Withdrawn,
    /// The connection seems to be one-way, like a log, so its runner is not waiting for replies.
    OneWay,
    /// The connection has ended, and some or all of its requests could not be followed.
    PassedOver(PassedOver),
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Beginning {
    pub role: RequestRole,
    /// The bytes of the socket's `OpenFile`.
    pub socket: Arc<[u8]>,
    /// The id by which both ends know the request, on a connection that carries several at once.
    /// Otherwise 0.
    pub stream: u32,
    /// When the request began, if that was not in the current event's syscall.
    pub time: Option<Nanos>,
}

impl PairingStep {
    /// A request began in the current syscall, on a connection whose requests end in order.
    pub fn began(role: RequestRole, socket: Arc<[u8]>) -> Self {
        Self::Began(Beginning {
            role,
            socket,
            stream: 0,
            time: None,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct PassedOver {
    /// Connections that are multiplexed, or on which the server sends without a request.
    pub unpairable: u64,
    /// Connections older than the trace, whose server could not be told from their client.
    pub undecided: u64,
    /// How many times the end of a request was not captured.
    pub unseen: u64,
}

/// Everything that is missing from the output, and must be reported to the user.
#[derive(Default)]
pub struct Omissions {
    /// How many requests were seen but will not be shown, since the last loss event for them.
    pub unpaired: u64,
    pub passed_over: PassedOver,
    pub has_uring: bool,
}

pub struct OpenRequests {
    settings: RequestSettings,
    /// The open requests of each socket, by inode and with the oldest first. No queue is empty.
    queues: FxHashMap<u64, VecDeque<OpenRequest>>,
    count: usize,
    last_id: u64,
    pub runners: RequestRunners,
    pub output: OutputQueue,
    pub omissions: Omissions,
}

pub struct OpenRequest {
    pub handle: RequestHandle,
    task: Task,
    socket: Arc<[u8]>,
    began: Nanos,
    stack: Option<Stack>,
    /// For a reply whose end is not marked, the request's result as of the latest part.
    reply: Option<Box<Reply>>,
}

struct Reply {
    ended: Nanos,
    tid: Tid,
    account: Option<TimeAccount>,
    is_overlapped: bool,
}

/// Whether the event reports lost syscalls. Any connection may then have missed some bytes.
pub fn is_loss_of_calls(event: &Event<'_>) -> bool {
    matches!(event.kind, Kind::Lost(lost) if lost.kind == EventType::Syscall && lost.count != 0)
}

impl OpenRequests {
    pub fn new(settings: RequestSettings) -> Self {
        Self {
            settings,
            queues: FxHashMap::default(),
            count: 0,
            last_id: 0,
            runners: RequestRunners::new(settings.has_accounts),
            output: OutputQueue::default(),
            omissions: Omissions::default(),
        }
    }

    /// Accounts for an event. `take_steps` must apply the steps that the event caused.
    #[inline]
    pub fn observe<T>(
        &mut self,
        event: &Event<'_>,
        sockets: &mut Sockets<T>,
        take_steps: impl FnOnce(&mut Sockets<T>, &mut Self),
    ) {
        sockets.observe(event);
        self.runners.observe(event, sockets);
        take_steps(sockets, self);
        if let Kind::Syscall(syscall) = event.kind {
            self.omissions.has_uring |= syscall.call.name == "io_uring_enter";
        } else if let (Kind::Exit(_), Some(runner)) = (event.kind, Runner::of(event)) {
            self.runners.forget(runner);
        } else if is_loss_of_calls(event) {
            self.omissions.unpaired += self.output.discard_recent();
        }
    }

    /// The number of open requests on all connections.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn count_on(&self, inode: u64) -> usize {
        self.queues.get(&inode).map_or(0, VecDeque::len)
    }

    pub fn oldest(&self, inode: u64) -> Option<&OpenRequest> {
        self.queues.get(&inode)?.front()
    }

    /// Drops every open request, and counts it as unpaired.
    pub fn abandon_all(&mut self) {
        let mut inodes = Vec::from_iter(self.queues.keys().copied());
        inodes.sort_unstable();
        for inode in inodes {
            while self.apply(inode, PairingStep::Unpaired, None).is_some() {}
        }
    }

    /// Applies a step that the event `cause` led to. Returns `None` if the step does not apply.
    pub fn apply(
        &mut self,
        inode: u64,
        step: PairingStep,
        cause: Option<&Event<'_>>,
    ) -> Option<()> {
        match step {
            PairingStep::Began(beginning) => self.begin(inode, beginning, cause?)?,
            PairingStep::Replied(at) => {
                let open = self.queues.get_mut(&inode)?.front_mut()?;
                open.reply = Some(Box::new(open.reply_at(
                    at,
                    &mut self.runners,
                    self.settings,
                )));
                self.runners.deactivate(&mut open.handle);
            }
            PairingStep::Ended(label, ending, at) => {
                let open = self.take_oldest(inode)?;
                self.finish(open, label, ending, at);
            }
            PairingStep::Unpaired | PairingStep::Withdrawn => {
                let mut open = self.take_oldest(inode)?;
                self.omissions.unpaired += u64::from(step == PairingStep::Unpaired);
                self.runners.release(&mut open.handle);
                self.output.close(open.handle.id, None);
            }
            PairingStep::OneWay => {
                for open in self.queues.get_mut(&inode)? {
                    self.runners.release(&mut open.handle);
                }
            }
            PairingStep::PassedOver(more) => {
                let sum = &mut self.omissions.passed_over;
                sum.unpairable = sum.unpairable.saturating_add(more.unpairable);
                sum.undecided = sum.undecided.saturating_add(more.undecided);
                sum.unseen = sum.unseen.saturating_add(more.unseen);
            }
        }
        Some(())
    }

    fn begin(&mut self, inode: u64, beginning: Beginning, call: &Event<'_>) -> Option<()> {
        let (task, role, socket) = (call.task?, beginning.role, beginning.socket);
        self.last_id += 1;
        let handle = self.runners.begin(self.last_id, role, &socket, call)?;
        if let Some(parent) = handle.parent {
            self.output.expect_child(parent, inode);
        }
        self.count += 1;
        let queue = self.queues.entry(inode);
        // Most connections have one request at a time.
        let queue = queue.or_insert_with(|| VecDeque::with_capacity(1));
        queue.push_back(OpenRequest {
            handle,
            task: task.clone(),
            socket,
            began: beginning.time.unwrap_or(match role {
                RequestRole::Server => call.ended,
                RequestRole::Client => call.began,
            }),
            stack: call.stack.cloned(),
            reply: None,
        });
        Some(())
    }

    fn take_oldest(&mut self, inode: u64) -> Option<OpenRequest> {
        let queue = self.queues.get_mut(&inode)?;
        let oldest = queue.pop_front()?;
        if queue.is_empty() {
            self.queues.remove(&inode);
        } else if queue.len() < queue.capacity() / 4 {
            queue.shrink_to(2 * queue.len());
        }
        self.count -= 1;
        Some(oldest)
    }

    fn finish(
        &mut self,
        mut open: OpenRequest,
        mut label: RequestLabel,
        ending: RequestEnding,
        at: Option<IoCall>,
    ) {
        let settings = self.settings;
        let reply = match at {
            Some(at) => Some(open.reply_at(at, &mut self.runners, settings)),
            None => open.reply.take().map(|reply| *reply),
        };
        self.runners.release(&mut open.handle);
        let path = label.real_path.take().filter(|_| settings.has_paths);
        label.name = path.or(label.name).filter(|_| settings.has_names);
        let id = open.handle.id;
        let finished = reply
            .filter(|reply| reply.ended - open.began >= settings.shortest)
            .map(|reply| {
                // The stack at the start of a request says where an outgoing one was sent from. It
                // says nothing about where any request's time went.
                let whole = reply.account.as_ref().filter(|it| !it.is_partial);
                let stack = match whole {
                    Some(account) => account
                        .items
                        .first()
                        .and_then(|it| Some(it.site()?.stack.clone())),
                    None => open
                        .stack
                        .filter(|_| open.handle.role == RequestRole::Client),
                };
                FinishedRequest {
                    stack,
                    request: PairedRequest {
                        id,
                        parent: open.handle.parent,
                        role: open.handle.role,
                        label,
                        ending,
                        socket: open.socket,
                        queued: None,
                        cpu: whole.map(TimeAccount::cpu),
                        folded: Vec::new(),
                        is_folded: false,
                        account: reply.account,
                        is_overlapped: reply.is_overlapped,
                        finished_by: (reply.tid != open.task.tid).then_some(reply.tid),
                    },
                    task: open.task,
                    began: open.began,
                    ended: reply.ended.max(open.began),
                }
            });
        self.output.close(id, finished);
    }
}

impl OpenRequest {
    pub fn has_reply(&self) -> bool {
        self.reply.is_some()
    }

    /// The request's result if its reply ends with `at`. An ending without a thread, such as the
    /// end of the trace, counts as the request's own thread's.
    fn reply_at(
        &self,
        at: IoCall,
        runners: &mut RequestRunners,
        settings: RequestSettings,
    ) -> Reply {
        let tid = if at.tid.0 == 0 { self.task.tid } else { at.tid };
        let wall = at.ended - self.began;
        runners.note_reply(&self.handle, Runner::Thread(tid), at.ended);
        let account = || {
            let own = (tid == self.task.tid).then(|| runners.account(&self.handle, wall));
            let span = (self.began, wall);
            own.flatten()
                .or_else(|| runners.wait_for_reply(&self.handle, &self.task, &self.socket, span))
        };
        Reply {
            ended: at.ended,
            tid,
            account: (wall >= settings.shortest).then(account).flatten(),
            is_overlapped: runners.is_overlapped(&self.handle),
        }
    }
}
