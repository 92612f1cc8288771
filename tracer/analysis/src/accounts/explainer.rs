//! Explains each blocked syscall: the object that it waited on, its purpose, and the chain of
//! threads that it waited for. That needs a short history of every thread.
//!
//! Everything here is keyed by tid, because the kernel blocks and wakes threads.

use std::{collections::VecDeque, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    history::{Episode, ThreadHistory},
    objects,
    purpose::{self, BlockedCall},
};
use crate::{
    command_lines::CommandLines,
    runner::Runner,
    sockets::{PollTarget, PollTargets, Sockets},
};
use rtrace_model::{
    AccountedCause, CallOutcome, CallSite, ChainLink, Event, EventType, Fact, Finding, Kind,
    Meanwhile, Nanos, OpenFile, Pid, Reason, Relation, Stack, Syscall, Task, ThreadActivity, Tid,
    WaitObject, WaitPurpose,
};

/// How many threads that have exited, or were never traced, are remembered.
const MOST_EXPIRING: usize = 256;
const LONGEST_CHAIN: usize = 8;
const MOST_LOCK_NAMES: usize = 1 << 14;
/// In a thread's history, a wait for a CPU that is shorter than this counts as running.
const NOTABLE: Nanos = Nanos(100_000);

#[derive(Default)]
pub struct WaitExplainer {
    pub polls: PollTargets,
    pub commands: CommandLines,
    threads: FxHashMap<Tid, KnownThread>,
    expiring: VecDeque<Tid>,
    lock_names: FxHashMap<(Pid, u64), Arc<str>>,
}

#[derive(Default)]
struct KnownThread {
    task: Task,
    history: ThreadHistory,
    is_expiring: bool,
    /// The stack of the syscall that the thread is blocked in.
    stack: Option<Stack>,
}

/// The off-CPU time of one syscall.
pub struct BlockedTime<'a> {
    pub from: Nanos,
    pub blocked: Nanos,
    /// The task that ended the longest interval, and whether it did so through a soft interrupt.
    pub waker: Option<(&'a Task, bool)>,
}

pub struct Explanation {
    pub object: WaitObject,
    pub purpose: WaitPurpose,
    pub chain: Vec<ChainLink>,
    /// The syscall's stack. A long wait has one even without `-k`.
    pub stack: Option<Stack>,
}

impl WaitExplainer {
    /// Call this for every event, before asking anything about that event.
    pub fn observe<T>(&mut self, event: &Event<'_>, sockets: &Sockets<T>) {
        self.polls.observe(event);
        self.commands.observe(event);
        if matches!(event.kind, Kind::Lost(lost) if [EventType::Syscall, EventType::Wait].contains(&lost.kind))
        {
            // The lost waits would count as running, so each history starts again here.
            for history in self.threads.values_mut().map(|it| &mut it.history) {
                (history.since, history.current) = (history.since.and(Some(event.ended)), None);
            }
        }
        let Some(task) = event.task else { return };
        if let Kind::Fact(Fact::Finding(finding)) = event.kind {
            return self.add_finding(event.ended, task, finding);
        }
        let thread = self.threads.entry(task.tid).or_default();
        if thread.is_expiring && event.kind.event_type().is_none() {
            *thread = KnownThread::default();
        }
        if thread.task != *task {
            thread.task = task.clone();
        }
        thread.history.since.get_or_insert(event.began);
        if let Kind::Wait(wait) = event.kind
            && let Some(runnable) = wait.runnable.filter(|it| *it >= NOTABLE)
        {
            thread.history.push(Episode::plain(
                ThreadActivity::Runnable,
                event.ended - runnable,
                event.ended,
            ));
        } else if let (Kind::Sample(_), Some(stack)) = (event.kind, event.stack) {
            CallSite::of(stack)
                .into_iter()
                .for_each(|site| thread.history.sample(event.ended, site));
        } else if let Kind::Blocked(syscall) = event.kind {
            thread.stack = event.stack.cloned();
            let time = BlockedTime {
                from: syscall.took.map_or(Nanos(0), |_| event.began),
                blocked: Nanos(0),
                waker: None,
            };
            let episode = self.episode(event, task, syscall, &time, sockets);
            self.threads.entry(task.tid).or_default().history.current = Some(episode);
        } else if let Kind::Exit(_) = event.kind {
            thread.history.current = None;
            self.mark_expiring(task.tid);
        }
    }

    fn mark_expiring(&mut self, tid: Tid) {
        self.threads.entry(tid).or_default().is_expiring = true;
        self.expiring.push_back(tid);
        if self.expiring.len() > MOST_EXPIRING
            && let Some(oldest) = self.expiring.pop_front()
            && self.threads.get(&oldest).is_some_and(|it| it.is_expiring)
        {
            self.threads.remove(&oldest);
        }
    }

    fn add_finding(&mut self, time: Nanos, task: &Task, finding: &Finding) {
        let mut episode = Episode::plain(ThreadActivity::User, time, time);
        match finding {
            Finding::LockName { address, name } => {
                if self.lock_names.len() < MOST_LOCK_NAMES {
                    self.lock_names
                        .insert((task.pid, *address), name[..].into());
                }
                return;
            }
            Finding::Watched { .. } | Finding::AllWatched { .. } | Finding::Deadlock(_) => return,
            Finding::Running => {}
            Finding::Stopped => episode.doing.reason.activity = ThreadActivity::Stopped,
            Finding::Blocked { call, on } => {
                episode.doing.reason.activity = ThreadActivity::Blocked;
                episode.doing.reason.call = call
                    .as_deref()
                    .and_then(rtrace_syscall::by_name)
                    .map(|row| row.name);
                episode.other = on
                    .as_ref()
                    .map(|(relation, other)| (*relation, other.into()));
            }
        }
        if !self.threads.contains_key(&task.tid) {
            self.mark_expiring(task.tid);
        }
        let thread = self.threads.entry(task.tid).or_default();
        if thread.history.since.is_none() {
            thread.task = task.clone();
            thread.history.push(episode);
        } else if let Some(current) = &mut thread.history.current
            && current.doing.reason.call == episode.doing.reason.call
        {
            if current.purpose != WaitPurpose::NewWork
                && episode
                    .other
                    .as_ref()
                    .is_some_and(|it| it.1.pid != task.pid)
            {
                current.purpose = WaitPurpose::CurrentWork;
            }
            current.other = episode.other;
        }
    }

    fn episode<T>(
        &self,
        event: &Event<'_>,
        task: &Task,
        syscall: &Syscall<'_>,
        time: &BlockedTime<'_>,
        sockets: &Sockets<T>,
    ) -> Episode {
        let (call, thread) = (&syscall.call, self.threads.get(&task.tid));
        let object = match self.polls.of(task.pid, call) {
            Some(PollTarget::File(file)) => WaitObject::File(file.identity()),
            Some(PollTarget::Several) => WaitObject::Several,
            None => objects::of_call(syscall, task, |tid| {
                self.threads
                    .get(&tid)
                    .is_some_and(|it| it.task.pid == task.pid)
            }),
        };
        let seen = || thread?.history.current.as_ref()?.other.clone();
        let other = self
            .awaited_thread(task, syscall, &object, time)
            .or_else(seen);
        let stack = event.stack.or(thread.and_then(|it| it.stack.as_ref()));
        let blocked = BlockedCall {
            runner: Runner::of(event),
            task,
            syscall,
            object: &object,
            stack,
            has_peer: other
                .as_ref()
                .is_some_and(|(_, other)| other.pid != task.pid),
        };
        Episode {
            from: time.from,
            to: event.ended,
            off_cpu: time.blocked,
            purpose: purpose::of(&blocked, sockets),
            doing: Meanwhile {
                site: stack.and_then(CallSite::of),
                reason: Reason {
                    activity: ThreadActivity::Blocked,
                    call: call.known_as,
                    object,
                },
            },
            other,
        }
    }

    /// The thread that ended a wait, if the kind of object shows that the wait was for that thread.
    fn awaited_thread(
        &self,
        task: &Task,
        syscall: &Syscall<'_>,
        object: &WaitObject,
        time: &BlockedTime<'_>,
    ) -> Option<(Relation, Task)> {
        // A syscall that failed may have been woken by the sender of a signal.
        if syscall.outcome != CallOutcome::Succeeded {
            return None;
        }
        if let WaitObject::Child(Some(tid)) = object {
            return Some((Relation::Child, self.threads.get(tid)?.task.clone()));
        }
        let (waker, is_interrupt) = time
            .waker
            .filter(|(waker, _)| waker.tid.0 != 0 && waker.tid != task.tid)?;
        let relation = match object {
            WaitObject::Lock(_) if !is_interrupt => Relation::Holder,
            WaitObject::File(_)
                if matches!(syscall.call.name, "flock" | "fcntl" | "fcntl64") && !is_interrupt =>
            {
                Relation::Owner
            }
            WaitObject::File(bytes) => {
                let file = OpenFile::parse(bytes)?;
                let is_peer = match file.addresses() {
                    Some((local, remote)) => {
                        is_interrupt
                            && (remote.ip().is_loopback()
                                || remote.ip() == local.ip() && remote.port() != 0)
                    }
                    None => {
                        !is_interrupt
                            && (file.is_pipe()
                                || i32::from(file.socket()?.0.family) == libc::AF_UNIX)
                    }
                };
                is_peer.then_some(Relation::Peer)?
            }
            _ => return None,
        };
        Some((relation, waker.clone()))
    }

    /// Call this for every finished syscall, with `time` if it was blocked. Returns `None` if it
    /// was not blocked.
    pub fn explain<T>(
        &mut self,
        event: &Event<'_>,
        task: &Task,
        syscall: &Syscall<'_>,
        time: Option<BlockedTime<'_>>,
        sockets: &Sockets<T>,
    ) -> Option<Explanation> {
        let episode = time.map(|time| self.episode(event, task, syscall, &time, sockets));
        let chain = episode.as_ref().map(|episode| self.chain(task, episode));
        let thread = self.threads.get_mut(&task.tid)?;
        thread.history.current = None;
        let (stack, episode) = (thread.stack.take(), episode?);
        let explanation = Explanation {
            object: episode.doing.reason.object.clone(),
            purpose: episode.purpose,
            chain: chain?,
            stack: event.stack.cloned().or(stack),
        };
        thread.history.push(episode);
        Some(explanation)
    }

    fn chain(&self, task: &Task, first: &Episode) -> Vec<ChainLink> {
        let mut chain: Vec<ChainLink> = Vec::new();
        let (mut next, mut span) = (first.other.clone(), (first.from, first.to));
        while let Some((relation, other)) = next.take() {
            let is_new = other.tid != task.tid && chain.iter().all(|it| it.task.tid != other.tid);
            let episode = self
                .mostly(other.tid, span.0, span.1)
                .filter(|_| is_new && first.purpose != WaitPurpose::NewWork);
            if let Some(episode) = episode
                .as_ref()
                .filter(|it| it.purpose != WaitPurpose::NewWork && chain.len() < LONGEST_CHAIN)
            {
                (next, span) = (episode.other.clone(), (episode.from, episode.to));
            }
            chain.push(ChainLink {
                relation,
                command: self
                    .commands
                    .of(other.pid)
                    .filter(|_| other.pid != task.pid)
                    .cloned(),
                task: other,
                meanwhile: episode
                    .filter(|it| it.purpose != WaitPurpose::Background)
                    .map(|it| it.doing),
            });
        }
        chain
    }

    pub fn mostly(&self, tid: Tid, from: Nanos, to: Nanos) -> Option<Episode> {
        self.threads.get(&tid)?.history.mostly(from, to)
    }

    /// The syscall that a thread is blocked in, and its stack.
    pub fn current(&self, tid: Tid) -> Option<(&Episode, Option<&Stack>)> {
        let thread = self.threads.get(&tid)?;
        Some((thread.history.current.as_ref()?, thread.stack.as_ref()))
    }

    /// Gives each wait on a futex the name of the variable that holds the futex, if that is known.
    pub fn name_locks(&self, pid: Pid, causes: &mut [AccountedCause]) {
        for cause in causes {
            cause.symbol = self.symbol(pid, &cause.reason.object);
        }
    }

    /// The name of the global variable that holds a futex.
    pub fn symbol(&self, pid: Pid, object: &WaitObject) -> Option<Arc<str>> {
        let (WaitObject::Lock(address) | WaitObject::Futex(address)) = object else {
            return None;
        };
        self.lock_names.get(&(pid, *address)).cloned()
    }
}
