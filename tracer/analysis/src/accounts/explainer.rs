//! Explains each blocked syscall: the object that it waited on, its purpose, and the chain of
//! threads that it waited for.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    chains,
    history::Episode,
    interpreter_locks::{LockStep, LockWait},
    locks::{LockKey, LockTenures},
    objects,
    purpose::{self, BlockedCall, OtherEnd},
    suspects::{self, SampledWork},
    ties::{BlockedTime, JobSwitch, Ties},
};
use crate::{
    command_lines::CommandLines,
    runner::Runner,
    sockets::{
        FdOperation, PollScope, PollTarget, PollTargets, Sockets, is_epoll, is_listener, is_poll,
    },
};
use rtrace_model::{
    AccountedCause, CallOutcome, CallSite, ChainLink, Event, EventType, Fact, Finding, Kind,
    Meanwhile, Nanos, OpenFile, Pid, Reason, Relation, Stack, Suspect, Syscall, Task,
    ThreadActivity, Tid, WaitObject, WaitPurpose,
};

const MOST_LOCK_NAMES: usize = 1 << 14;
/// In a thread's history, a wait for a CPU that is shorter than this counts as running.
const NOTABLE: Nanos = Nanos(100_000);

#[derive(Default)]
pub struct WaitExplainer {
    pub polls: PollTargets,
    pub commands: CommandLines,
    pub(super) ties: Ties,
    lock_names: FxHashMap<(Pid, u64), Arc<str>>,
}

pub struct Explanation {
    pub object: WaitObject,
    pub purpose: WaitPurpose,
    pub chain: Vec<ChainLink>,
    /// The syscall's stack. A long wait has one even without `-k`.
    pub stack: Option<Stack>,
}

/// When a syscall began, or 0 if that was before the trace.
fn start_of(event: &Event<'_>, syscall: &Syscall<'_>) -> Nanos {
    syscall.took.map_or(Nanos(0), |_| event.began)
}

impl WaitExplainer {
    /// Call this for every event, before asking anything about that event.
    pub fn observe<T>(&mut self, event: &Event<'_>, sockets: &Sockets<T>) -> Option<JobSwitch> {
        self.polls.observe(event);
        self.commands.observe(event);
        if matches!(event.kind, Kind::Lost(lost) if [EventType::Syscall, EventType::Wait].contains(&lost.kind))
        {
            self.ties.threads.forget_histories(event.ended);
            self.ties.locks = LockTenures::default();
        }
        let task = event.task?;
        if let Kind::Fact(Fact::Finding(finding)) = event.kind {
            self.add_finding(event.ended, task, finding);
            return None;
        }
        if matches!(event.kind, Kind::Exec { .. })
            || matches!(event.kind, Kind::Exit(exit) if exit.ends_process)
        {
            self.ties.interpreter_locks.forget(task.pid);
        }
        let thread = self.ties.threads.observe(event, task);
        if let Kind::Syscall(syscall) = event.kind {
            return self.observe_call(event, task, syscall, sockets);
        } else if let Kind::Wait(wait) = event.kind
            && let Some(runnable) = wait.runnable.filter(|it| *it >= NOTABLE)
        {
            let mut episode = Episode::plain(
                ThreadActivity::Runnable,
                event.ended - runnable,
                event.ended,
            );
            if wait.throttled.is_most_of(runnable) {
                episode.doing.reason.object = WaitObject::Suspect(Suspect::Throttling);
            } else {
                episode.doing.site = event.stack.and_then(suspects::site_unless_interrupted);
            }
            thread.history.push(episode);
        } else if let (Kind::Sample(_), Some(_)) = (event.kind, event.stack) {
            thread
                .history
                .sample(event.ended, SampledWork::of(event.stack));
        } else if let Kind::Blocked(syscall) = event.kind {
            thread.stack = event.stack.cloned();
            self.observe_call(event, task, syscall, sockets);
            let time = BlockedTime {
                from: start_of(event, syscall),
                to: event.ended,
                ..BlockedTime::default()
            };
            let episode = self.episode(event, task, syscall, &time, sockets);
            self.ties.threads.get_mut(task.tid)?.history.current = Some(episode);
        } else if let Kind::Exit(_) = event.kind {
            thread.history.current = None;
        }
        None
    }

    #[inline]
    fn observe_call<T>(
        &mut self,
        event: &Event<'_>,
        task: &Task,
        syscall: &Syscall<'_>,
        sockets: &Sockets<T>,
    ) -> Option<JobSwitch> {
        let (call, began) = (&syscall.call, start_of(event, syscall));
        // The thread's next job begins when the syscall returns, which it may not have done yet.
        let span = (began, call.result.map_or(Nanos(u64::MAX), |_| event.ended));
        // A release of the interpreter lock wakes nobody if the waiter is between two of its timed
        // waits. So the releasing syscall is noted as well as the wake-up.
        if let Some(LockStep::Releases(address)) = self.interpreter_lock_step(task, syscall) {
            let lock = LockKey::Mutex(task.pid, address);
            self.ties.locks.add(lock, task, (Nanos(0), began), true);
        }
        if let Some(operation) = FdOperation::of(call.name) {
            return self
                .ties
                .observe_socket_call(task, call, operation, span, sockets);
        }
        let scope = self.polls.scope(task.pid, call, sockets)?;
        let epoll = call.descriptors().next().filter(|_| is_epoll(call));
        let is_shared = epoll.is_some_and(|it| self.polls.is_shared(task.pid, it.fd));
        self.ties
            .observe_poll(task, syscall, scope, is_shared, span)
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
            Finding::Watched { file, .. } => {
                if OpenFile::parse(file).is_some_and(|it| is_listener(&it)) {
                    self.ties.threads.process_mut(task.pid).serves = true;
                }
                return;
            }
            Finding::Peer { inode, process } => {
                return self.ties.peers.set_owner(*inode, process.into());
            }
            Finding::RunsTasks => return self.ties.threads.process_mut(task.pid).runs_tasks = true,
            Finding::ServesMany => return self.ties.threads.found(task).interleaves = true,
            Finding::AllWatched { .. } | Finding::Deadlock(_) => return,
            Finding::Parked(_) | Finding::Suspended(_) => return,
            Finding::InterpreterLock(place) => {
                return self.ties.interpreter_locks.add(task.pid, place);
            }
            Finding::HoldsInterpreterLock { address } => {
                let lock = LockKey::Mutex(task.pid, *address);
                return self.ties.locks.add(lock, task, (Nanos(0), time), false);
            }
            Finding::AwaitsMonitor { address } => {
                let thread = self.ties.threads.found(task);
                if let Some(current) = &mut thread.history.current
                    && let WaitObject::Futex(_) | WaitObject::Suspect(Suspect::Monitor) =
                        current.doing.reason.object
                {
                    thread.monitor = Some(*address);
                    current.doing.reason.object = WaitObject::Suspect(Suspect::Monitor);
                    current.purpose = WaitPurpose::CurrentWork;
                }
                return;
            }
            Finding::AwaitsRow(wait) => {
                let thread = self.ties.threads.found(task);
                return thread.row_waits.add(&mut thread.history, wait, time);
            }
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
        let lock = self
            .current(task.tid)
            .and_then(|(it, _)| self.ties.lock_of(task, &it.doing.reason));
        let history = &mut self.ties.threads.found(task).history;
        if history.since.is_none() {
            history.add_look(episode);
        } else if let Some(current) = &mut history.current
            && current.doing.reason.call == episode.doing.reason.call
            && let Some((relation, other)) = &episode.other
        {
            if let Some(lock) = lock {
                self.ties
                    .locks
                    .add(lock, other, (current.from, time), false);
            } else if let Some(file) = current.doing.reason.object.file()
                // A pipe may have other writers later, unless it is the process's own.
                && (file.socket().is_some() || other.pid == task.pid)
                && *relation == Relation::Peer
            {
                self.ties.peers.set_owner(file.stat.inode, other.clone());
            }
            if current.purpose != WaitPurpose::NewWork && other.pid != task.pid {
                current.purpose = WaitPurpose::CurrentWork;
            }
            current.other = episode.other;
        }
    }

    fn episode<T>(
        &mut self,
        event: &Event<'_>,
        task: &Task,
        syscall: &Syscall<'_>,
        time: &BlockedTime<'_>,
        sockets: &Sockets<T>,
    ) -> Episode {
        let (call, threads) = (&syscall.call, &self.ties.threads);
        let stack = event.stack.cloned();
        let stack = stack.or_else(|| threads.get(task.tid)?.stack.clone());
        let is_sibling = |tid| threads.get(tid).is_some_and(|it| it.task.pid == task.pid);
        let mut reason = Reason {
            activity: ThreadActivity::Blocked,
            call: call.known_as,
            object: match self.polls.of(task.pid, call) {
                Some(PollTarget::File(file)) => WaitObject::File(file.identity()),
                Some(PollTarget::Several) => WaitObject::Several,
                None => objects::of_call(syscall, task, stack.as_ref(), is_sibling),
            },
        };
        if let WaitObject::Futex(_) | WaitObject::Lock(_) = reason.object
            && let Some(suspect) = self.ties.suspect(task, syscall, stack.as_ref(), time)
        {
            reason.object = WaitObject::Suspect(suspect);
        }
        let began = start_of(event, syscall);
        if (threads.get(task.tid)).is_some_and(|it| it.row_waits.is_seen_within(began, event.ended))
        {
            reason.object = WaitObject::Suspect(Suspect::RowLock);
        }
        let is_interrupted = reason.suspect().is_some_and(Suspect::interrupts);
        let other = self.ties.awaited_thread(task, syscall, &reason, time);
        let (file, scope) = (
            reason.object.file(),
            self.polls.scope(task.pid, call, sockets),
        );
        let process = self.ties.threads.process(task.pid);
        // A server's event loop that has asked nothing on a socket was only woken by what came there.
        let is_unasked = process.serves
            && scope.is_some_and(PollScope::is_event_loop)
            && file.is_some_and(|it| !self.ties.peers.is_awaiting(it.stat.inode));
        let other_end = match (file, other.as_ref().map(|(_, it)| it.pid)) {
            (Some(file), _) if sockets.is_server_end(&file) => OtherEnd::Client,
            (Some(file), Some(pid)) if pid == task.pid && file.addresses().is_none() => {
                OtherEnd::Itself
            }
            (Some(_), _) if is_unasked => OtherEnd::Unasked,
            (Some(file), pid) if pid.is_some() || file.addresses().is_some() => OtherEnd::Process,
            _ => OtherEnd::Unknown,
        };
        let purpose = purpose::of(&BlockedCall {
            task,
            syscall,
            object: &reason.object,
            stack: stack.as_ref(),
            process,
            scope,
            is_serving: Runner::of(event).is_some_and(|it| sockets.is_serving(it)),
            other_end,
        });
        Episode {
            other: other.filter(|_| !is_unasked),
            purpose,
            off_cpu: time.blocked,
            is_unfinished: syscall.outcome == CallOutcome::Detached,
            doing: Meanwhile::new(
                reason,
                stack
                    .as_ref()
                    .filter(|_| !is_interrupted)
                    .and_then(CallSite::of),
            ),
            ..Episode::plain(ThreadActivity::Blocked, time.from, time.to)
        }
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
        let chain = episode
            .as_ref()
            .map(|it| chains::follow(&self.ties, &self.commands, task, it));
        let thread = self.ties.threads.get_mut(task.tid)?;
        (thread.history.current, thread.monitor) = (None, None);
        thread.row_waits.clear();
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

    #[inline]
    pub fn interpreter_lock_step(&self, task: &Task, syscall: &Syscall<'_>) -> Option<LockStep> {
        self.ties.interpreter_locks.step(task.pid, syscall)
    }

    /// The cause for a whole wait for an interpreter lock, with the thread that held it meanwhile.
    pub fn with_holder(&self, task: &Task, whole: LockWait) -> AccountedCause {
        let LockWait {
            lock,
            from,
            to,
            cause,
        } = whole;
        let holder = self
            .ties
            .locks
            .holder(LockKey::Mutex(task.pid, lock), from, to);
        let holder = holder.filter(|it| it.tid != task.tid);
        let wait = Episode {
            off_cpu: cause.time,
            other: holder.map(|it| (Relation::Holder, it.clone())),
            ..Episode::plain(ThreadActivity::Blocked, from, to)
        };
        self.with_chain(task, &wait, cause)
    }

    fn with_chain(&self, task: &Task, wait: &Episode, mut cause: AccountedCause) -> AccountedCause {
        let chain = chains::follow(&self.ties, &self.commands, task, wait);
        let time = cause.time;
        cause
            .chains
            .extend((!chain.is_empty()).then_some((chain, time)));
        cause
    }

    /// Whether a syscall was, or may have been, a wait for new work. This needs no events from the
    /// scheduler. A main thread's sleep or read counts as work.
    pub fn is_idle_wait<T>(&mut self, event: &Event<'_>, sockets: &Sockets<T>) -> bool {
        let (Kind::Syscall(syscall) | Kind::Blocked(syscall), Some(task)) =
            (event.kind, event.task)
        else {
            return false;
        };
        let wait = self.episode(event, task, syscall, &BlockedTime::default(), sockets);
        let is_parked =
            is_poll(&syscall.call) || matches!(wait.doing.reason.object, WaitObject::Futex(_));
        match wait.purpose {
            WaitPurpose::CurrentWork => false,
            WaitPurpose::Unknown => is_parked || !task.is_main(),
            WaitPurpose::Background | WaitPurpose::NewWork => true,
        }
    }

    /// The cause for `time` that `task` spent waiting for a reply on `socket`, starting at `from`.
    /// It has no syscall, because the thread may have done other things meanwhile.
    pub fn awaited_reply(
        &self,
        task: &Task,
        socket: &OpenFile<'_>,
        from: Nanos,
        time: Nanos,
    ) -> AccountedCause {
        let mut wait = Episode::plain(ThreadActivity::Blocked, from, from + time);
        wait.doing.reason.object = WaitObject::File(socket.identity());
        wait.other = self
            .ties
            .peers
            .of(socket)
            .map(|it| (Relation::Peer, it.clone()));
        let cause = AccountedCause::new(wait.doing.reason.clone(), time, 1, wait.purpose);
        self.with_chain(task, &wait, cause)
    }

    /// Whether a thread may switch between jobs without a sign of it in the trace.
    pub fn interleaves(&self, task: &Task) -> bool {
        self.ties.threads.interleaves(task)
    }

    /// What a thread spent more time on than anything else between `from` and `to`.
    pub fn mostly(&self, tid: Tid, from: Nanos, to: Nanos) -> Option<Episode> {
        Some(self.ties.threads.get(tid)?.history.mostly(from, to)?.0)
    }

    /// The syscall that a thread is blocked in, and its stack.
    pub fn current(&self, tid: Tid) -> Option<(&Episode, Option<&Stack>)> {
        let thread = self.ties.threads.get(tid)?;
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
