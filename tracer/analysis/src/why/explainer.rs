//! Says of each wait what it was on, what for, and for whom. That takes knowing what all threads do.

use std::{collections::VecDeque, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    clients::Clients,
    objects,
    purpose::{self, BlockedCall},
    timeline::{Spell, Timeline},
};
use crate::{
    command_lines::CommandLines,
    polls::{PollTarget, PollTargets},
};
use rtrace_model::{
    CallOutcome, CallSite, ChainLink, Event, EventType, Fact, Finding, Kind, Meanwhile, Nanos,
    OpenFile, Pid, Reason, Relation, Stack, Syscall, Task, ThreadActivity, Tid, WaitObject,
    WaitPurpose,
};

/// How many threads that have ended, or were never traced, are remembered.
const RECENT: usize = 256;
const LONGEST_CHAIN: usize = 8;
const MOST_LOCK_NAMES: usize = 1 << 14;
/// A shorter wait for a CPU counts, in what a thread did meanwhile, as running.
const NOTABLE: Nanos = Nanos(100_000);

#[derive(Default)]
pub struct Explainer {
    pub polls: PollTargets,
    pub commands: CommandLines,
    clients: Clients,
    threads: FxHashMap<Tid, KnownThread>,
    recent: VecDeque<Tid>,
    lock_names: FxHashMap<(Pid, u64), Arc<str>>,
}

#[derive(Default)]
struct KnownThread {
    task: Task,
    timeline: Timeline,
    is_recent: bool,
    /// Of the call that it is blocked in.
    stack: Option<Stack>,
}

/// What is known of a call's time off the CPU.
pub struct BlockedTime<'a> {
    pub from: Nanos,
    pub blocked: Nanos,
    /// The task that ended most of it, and whether it did so through a soft interrupt.
    pub waker: Option<(&'a Task, bool)>,
}

pub struct Explanation {
    pub object: WaitObject,
    pub purpose: WaitPurpose,
    pub chain: Vec<ChainLink>,
    /// Even without `-k`, a long wait has one.
    pub stack: Option<Stack>,
}

impl Explainer {
    /// To be shown every event, before it is asked about.
    pub fn observe(&mut self, event: &Event<'_>) {
        self.polls.observe(event);
        self.commands.observe(event);
        if matches!(event.kind, Kind::Lost(lost) if [EventType::Syscall, EventType::Wait].contains(&lost.kind))
        {
            // Waits that were lost would pass for running.
            for timeline in self.threads.values_mut().map(|it| &mut it.timeline) {
                (timeline.since, timeline.current) = (timeline.since.and(Some(event.ended)), None);
            }
        }
        let Some(task) = event.task else { return };
        self.clients.observe(event);
        if let Kind::Fact(Fact::Finding(finding)) = event.kind {
            return self.found(event.ended, task, finding);
        }
        let thread = self.threads.entry(task.tid).or_default();
        if thread.is_recent && event.kind.event_type().is_none() {
            *thread = KnownThread::default();
        }
        if thread.task != *task {
            thread.task = task.clone();
        }
        thread.timeline.since.get_or_insert(event.began);
        if let Kind::Wait(wait) = event.kind
            && let Some(runnable) = wait.runnable.filter(|it| *it >= NOTABLE)
        {
            thread.timeline.push(Spell::plain(
                ThreadActivity::Runnable,
                event.ended - runnable,
                event.ended,
            ));
        } else if let (Kind::Sample(_), Some(stack)) = (event.kind, event.stack) {
            CallSite::of(stack)
                .into_iter()
                .for_each(|site| thread.timeline.sample(event.ended, site));
        } else if let Kind::Blocked(syscall) = event.kind {
            thread.stack = event.stack.cloned();
            let from = if syscall.took.is_some() {
                event.began
            } else {
                Nanos(0)
            };
            let spell = self.spell(
                event,
                task,
                syscall,
                &BlockedTime {
                    from,
                    blocked: Nanos(0),
                    waker: None,
                },
            );
            self.threads.entry(task.tid).or_default().timeline.current = Some(spell);
        } else if let Kind::Exit(_) = event.kind {
            thread.timeline.current = None;
            self.let_fade(task.tid);
        }
    }

    fn let_fade(&mut self, tid: Tid) {
        self.threads.entry(tid).or_default().is_recent = true;
        self.recent.push_back(tid);
        if self.recent.len() > RECENT
            && let Some(oldest) = self.recent.pop_front()
            && self.threads.get(&oldest).is_some_and(|it| it.is_recent)
        {
            self.threads.remove(&oldest);
        }
    }

    fn found(&mut self, time: Nanos, task: &Task, finding: &Finding) {
        let mut spell = Spell::plain(ThreadActivity::User, time, time);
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
            Finding::Stopped => spell.doing.reason.activity = ThreadActivity::Stopped,
            Finding::Blocked { call, on } => {
                spell.doing.reason.activity = ThreadActivity::Blocked;
                spell.doing.reason.call = call
                    .as_deref()
                    .and_then(rtrace_syscall::by_name)
                    .map(|row| row.name);
                spell.other = on
                    .as_ref()
                    .map(|(relation, other)| (*relation, other.into()));
            }
        }
        if !self.threads.contains_key(&task.tid) {
            self.let_fade(task.tid);
        }
        let thread = self.threads.entry(task.tid).or_default();
        if thread.timeline.since.is_none() {
            thread.task = task.clone();
            thread.timeline.push(spell);
        } else if let Some(current) = &mut thread.timeline.current
            && current.doing.reason.call == spell.doing.reason.call
        {
            if current.purpose != WaitPurpose::NewWork
                && spell.other.as_ref().is_some_and(|it| it.1.pid != task.pid)
            {
                current.purpose = WaitPurpose::InHand;
            }
            current.other = spell.other;
        }
    }

    fn spell(
        &self,
        event: &Event<'_>,
        task: &Task,
        syscall: &Syscall<'_>,
        time: &BlockedTime<'_>,
    ) -> Spell {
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
        let seen = || thread?.timeline.current.as_ref()?.other.clone();
        let other = self.ender(task, syscall, &object, time).or_else(seen);
        let stack = event.stack.or(thread.and_then(|it| it.stack.as_ref()));
        let blocked = BlockedCall {
            task,
            syscall,
            object: &object,
            stack,
            has_peer: other
                .as_ref()
                .is_some_and(|(_, other)| other.pid != task.pid),
        };
        Spell {
            from: time.from,
            to: event.ended,
            off_cpu: time.blocked,
            purpose: purpose::of(&blocked, &self.clients),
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

    /// Who ended a wait, where that must be the one that it was for.
    fn ender(
        &self,
        task: &Task,
        syscall: &Syscall<'_>,
        object: &WaitObject,
        time: &BlockedTime<'_>,
    ) -> Option<(Relation, Task)> {
        // A signal's sender wakes a thread too.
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

    /// To be called for every call that is over, with `time` if it was blocked.
    pub fn explain(
        &mut self,
        event: &Event<'_>,
        task: &Task,
        syscall: &Syscall<'_>,
        time: Option<BlockedTime<'_>>,
    ) -> Option<Explanation> {
        let spell = time.map(|time| self.spell(event, task, syscall, &time));
        let chain = spell.as_ref().map(|spell| self.chain(task, spell));
        let thread = self.threads.get_mut(&task.tid)?;
        thread.timeline.current = None;
        let (stack, spell) = (thread.stack.take(), spell?);
        let explanation = Explanation {
            object: spell.doing.reason.object.clone(),
            purpose: spell.purpose,
            chain: chain?,
            stack: event.stack.cloned().or(stack),
        };
        thread.timeline.push(spell);
        Some(explanation)
    }

    fn chain(&self, task: &Task, first: &Spell) -> Vec<ChainLink> {
        let mut chain: Vec<ChainLink> = Vec::new();
        let (mut next, mut span) = (first.other.clone(), (first.from, first.to));
        while let Some((relation, other)) = next.take() {
            let is_new = other.tid != task.tid && chain.iter().all(|it| it.task.tid != other.tid);
            let spell = self
                .mostly(other.tid, span.0, span.1)
                .filter(|_| is_new && first.purpose != WaitPurpose::NewWork);
            if let Some(spell) = spell
                .as_ref()
                .filter(|it| it.purpose != WaitPurpose::NewWork && chain.len() < LONGEST_CHAIN)
            {
                (next, span) = (spell.other.clone(), (spell.from, spell.to));
            }
            chain.push(ChainLink {
                relation,
                command: self
                    .commands
                    .of(other.pid)
                    .filter(|_| other.pid != task.pid)
                    .cloned(),
                task: other,
                meanwhile: spell
                    .filter(|it| it.purpose != WaitPurpose::Background)
                    .map(|it| it.doing),
            });
        }
        chain
    }

    pub fn mostly(&self, tid: Tid, from: Nanos, to: Nanos) -> Option<Spell> {
        self.threads.get(&tid)?.timeline.mostly(from, to)
    }

    /// The call that it is blocked in, with its stack.
    pub fn current(&self, tid: Tid) -> Option<(&Spell, Option<&Stack>)> {
        let thread = self.threads.get(&tid)?;
        Some((thread.timeline.current.as_ref()?, thread.stack.as_ref()))
    }

    pub fn symbol(&self, pid: Pid, object: &WaitObject) -> Option<Arc<str>> {
        let (WaitObject::Lock(address) | WaitObject::Futex(address)) = object else {
            return None;
        };
        self.lock_names.get(&(pid, *address)).cloned()
    }
}
