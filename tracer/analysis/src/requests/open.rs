//! The requests that have begun and not yet ended.
//!
//! This half of the analysis never sees a connection's bytes, only the [`PairingStep`]s that pairing
//! derives from them. So a recording can store the steps instead of the bytes.

use std::{collections::VecDeque, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    arrivals::Arrivals,
    finishing::Finisher,
    follow::Place,
    joins::NOTABLE,
    output_queue::{FinishedRequest, OutputQueue},
    protocols::IoCall,
    runners::RequestRunners,
    state::{RequestSettings, RequestState},
};
use crate::{runner::Runner, sockets::Sockets};
use rtrace_model::{
    Event, EventType, Kind, Nanos, OpenFile, RequestEnding, RequestLabel, RequestRole,
};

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
    /// The open requests of each queue, with the oldest first. No queue is empty. A connection whose
    /// requests end in order has one queue, under its socket's inode.
    queues: FxHashMap<u64, VecDeque<RequestState>>,
    count: usize,
    last_id: u64,
    arrivals: Arrivals,
    finisher: Finisher,
    pub runners: RequestRunners,
    pub output: OutputQueue,
    pub omissions: Omissions,
}

/// Whether the event reports lost syscalls. Any connection may then have missed some bytes.
pub fn is_loss_of_calls(event: &Event<'_>) -> bool {
    matches!(event.kind, Kind::Lost(lost) if lost.kind == EventType::Syscall && lost.count != 0)
}

impl OpenRequests {
    pub fn new(settings: RequestSettings) -> Self {
        Self {
            queues: FxHashMap::default(),
            count: 0,
            last_id: 0,
            arrivals: Arrivals::default(),
            finisher: Finisher::new(settings),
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
        self.arrivals.observe(event);
        self.runners.observe(event, sockets);
        take_steps(sockets, self);
        self.follow_parts();
        self.finisher.end_event(&mut self.output);
        if let Kind::Syscall(syscall) = event.kind {
            self.omissions.has_uring |= syscall.call.name == "io_uring_enter";
        } else if let (Kind::Exit(_), Some(runner)) = (event.kind, Runner::of(event)) {
            self.runners.forget(runner);
        } else if is_loss_of_calls(event) {
            self.omissions.unpaired += self.output.discard_recent(event.ended);
        }
    }

    /// Notes a read or a write that moved part of a served request or of its reply, and caused no step.
    #[inline]
    fn follow_parts(&mut self) {
        let follower = &mut self.runners.follower;
        let (read, written) = (follower.unexplained_read(), follower.written_socket());
        if let Some(inode) = read.or(written)
            && let Some(open) = self.queues.get_mut(&inode).and_then(VecDeque::front_mut)
            && open.handle.role == RequestRole::Server
        {
            match read {
                Some(_) => follower.continue_served(&open.followed, inode),
                None => follower.replied(&mut open.followed, false),
            }
        }
        follower.end_event();
    }

    /// Returns the requests that are ready to be passed on. See [`OutputQueue::turn`].
    pub fn turn(&mut self, now: Nanos) -> impl Iterator<Item = FinishedRequest> {
        let mut oldest = FxHashMap::default();
        let open = self.queues.values().filter_map(VecDeque::front);
        for open in open.filter(|it| it.handle.role == RequestRole::Server && !it.is_one_way) {
            let time = oldest.entry(open.task.pid).or_insert(open.began);
            *time = open.began.min(*time);
        }
        self.runners.follower.sweep(&oldest);
        self.output
            .sweep(self.queues.values().flatten().map(|it| it.handle.id));
        let finisher = &self.finisher;
        self.output.turn(now).map(|it| finisher.complete(it))
    }

    /// Call this when the trace has ended, so that no request waits for its parent any longer.
    pub fn stop_holding(&mut self) {
        self.finisher.end_event(&mut self.output);
        self.output.release(Nanos(0), true);
    }

    /// The number of open requests on all connections.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn count_on(&self, queue: u64) -> usize {
        self.queues.get(&queue).map_or(0, VecDeque::len)
    }

    pub fn oldest(&self, queue: u64) -> Option<&RequestState> {
        self.queues.get(&queue)?.front()
    }

    /// Drops every open request, and counts it as unpaired.
    pub fn abandon_all(&mut self) {
        let mut queues = Vec::from_iter(self.queues.keys().copied());
        queues.sort_unstable();
        for queue in queues {
            while self.apply(queue, PairingStep::Unpaired, None).is_some() {}
        }
    }

    /// Applies a step that the event `cause` led to. Returns `None` if the step does not apply.
    pub fn apply(
        &mut self,
        queue: u64,
        step: PairingStep,
        cause: Option<&Event<'_>>,
    ) -> Option<()> {
        match step {
            PairingStep::Began(beginning) => self.begin(queue, beginning, cause?)?,
            PairingStep::Replied(at) => {
                let open = self.queues.get_mut(&queue)?.front_mut()?;
                let context = (&mut self.runners, &mut self.arrivals);
                open.reply = Some(self.finisher.reply(open, at, None, context).into());
                self.runners.deactivate(&mut open.handle);
            }
            PairingStep::Ended(label, ending, at) => {
                let mut open = self.take_oldest(queue)?;
                let outcome = (self.finisher.shown_label(label), ending);
                let context = (&mut self.runners, &mut self.arrivals);
                let reply = match at {
                    Some(at) => Some(self.finisher.reply(&mut open, at, Some(&outcome), context)),
                    None => open.reply.take().map(|reply| *reply),
                };
                let end = reply.map(|reply| (reply, outcome));
                self.finisher
                    .finish(open, end, &mut self.runners, &mut self.output);
            }
            PairingStep::Unpaired | PairingStep::Withdrawn => {
                let open = self.take_oldest(queue)?;
                self.omissions.unpaired += u64::from(step == PairingStep::Unpaired);
                self.finisher
                    .finish(open, None, &mut self.runners, &mut self.output);
            }
            PairingStep::OneWay => {
                for open in self.queues.get_mut(&queue)? {
                    open.is_one_way = true;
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

    fn begin(&mut self, key: u64, beginning: Beginning, call: &Event<'_>) -> Option<()> {
        let Beginning {
            role,
            socket,
            stream,
            time,
        } = beginning;
        let task = call.task?;
        let inode = OpenFile::parse(&socket).map_or(key, |it| it.stat.inode);
        self.last_id += 1;
        let handle = self.runners.begin(self.last_id, role, &socket, call)?;
        self.count += 1;
        // Most connections have one request at a time.
        let queue = self
            .queues
            .entry(key)
            .or_insert_with(|| VecDeque::with_capacity(1));
        let is_alone = queue.is_empty();
        if let Some(earlier) = queue.back_mut() {
            earlier.is_alone = false;
        }
        let follower = &mut self.runners.follower;
        let (began, queued, followed) = match role {
            RequestRole::Server => {
                let read = time.unwrap_or(call.ended);
                let place = match stream {
                    0 if is_alone && key == inode => Place::Alone,
                    0 => Place::Other,
                    _ => Place::Stream,
                };
                let followed = follower.begin_served(handle.id, inode, call, read, place);
                (read, self.arrivals.take(inode, read), followed)
            }
            RequestRole::Client => (time.unwrap_or(call.began), None, follower.begin_sent(inode)),
        };
        if let Some(parent) = followed.direct_parent().or(handle.parent) {
            self.output.expect_child(parent, key);
        }
        // What the thread did meanwhile is known best now.
        let notable = queued.filter(|it| it.time >= NOTABLE);
        let queue_cause = notable.and_then(|it| self.runners.queued(task, it).map(Box::new));
        queue.push_back(RequestState {
            handle,
            followed,
            task: task.clone(),
            socket,
            inode,
            stream,
            began,
            queued,
            queue_cause,
            is_alone,
            is_one_way: false,
            stack: call.stack.cloned(),
            reply: None,
        });
        Some(())
    }

    fn take_oldest(&mut self, key: u64) -> Option<RequestState> {
        let queue = self.queues.get_mut(&key)?;
        let oldest = queue.pop_front()?;
        if queue.is_empty() {
            self.queues.remove(&key);
        } else if queue.len() < queue.capacity() / 4 {
            queue.shrink_to(2 * queue.len());
        }
        self.count -= 1;
        Some(oldest)
    }
}
