//! The evidence that ties a wait to another thread: who holds each lock, who is at the other end of
//! each pipe or socket, and which client each thread is working for. Having woken the waiter is not
//! evidence by itself.

use super::{
    interpreter_locks::{InterpreterLocks, LockStep},
    locks::{LockKey, LockTenures},
    peers::{ConnectionKey, Peers, is_sender},
    purpose, suspects,
    threads::KnownThreads,
};
use crate::sockets::{FdOperation, PollScope, Sockets, is_epoll, is_poll};
use rtrace_model::{
    Call, CallOutcome, Nanos, Reason, Relation, Stack, Suspect, Syscall, Task, WaitObject,
};

#[derive(Default)]
pub struct Ties {
    pub threads: KnownThreads,
    pub peers: Peers,
    pub locks: LockTenures,
    pub interpreter_locks: InterpreterLocks,
}

/// A sign that a thread has turned from one job to another.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum JobSwitch {
    /// The thread's event loop has polled, and may have slept.
    Poll { has_slept: bool },
    /// The thread has accepted a client, or has used the socket of another client than before.
    Client,
}

/// The off-CPU time of one syscall.
#[derive(Default)]
pub struct BlockedTime<'a> {
    pub from: Nanos,
    /// When the thread was last woken.
    pub to: Nanos,
    pub blocked: Nanos,
    /// The wake-ups that are known to come from a task, in order.
    pub wakeups: Vec<Wakeup<'a>>,
}

pub struct Wakeup<'a> {
    pub time: Nanos,
    pub task: &'a Task,
    /// The task did not wake the thread itself, but ran the soft interrupt that did.
    pub is_by_interrupt: bool,
}

impl Ties {
    /// Notes a poll that spans `began` to `ended`. `is_shared` says that other threads wait on the
    /// same epoll instance, as they do when a runtime moves tasks between them.
    pub fn observe_poll(
        &mut self,
        task: &Task,
        syscall: &Syscall<'_>,
        scope: PollScope,
        is_shared: bool,
        (began, ended): (Nanos, Nanos),
    ) -> Option<JobSwitch> {
        self.threads.process_mut(task.pid).serves |= scope == PollScope::Clients;
        let thread = self.threads.get_mut(task.tid)?;
        thread.interleaves |= is_shared;
        // A PostgreSQL backend has one client, even if what its epoll instance watches is not known.
        let is_backend = scope == PollScope::SeveralJobs && task.comm.bytes() == b"postgres";
        if !scope.is_event_loop() || is_backend {
            return None;
        }
        thread.stretches.restart(began, ended);
        let off_cpu = syscall.spent.off_cpu;
        let has_slept = off_cpu.is_none_or(|(blocked, _)| blocked.0 != 0);
        Some(JobSwitch::Poll { has_slept })
    }

    /// Notes which client the thread is serving, and which sockets are waiting for a reply.
    #[inline]
    pub fn observe_socket_call<T>(
        &mut self,
        task: &Task,
        call: &Call<'_>,
        operation: FdOperation,
        (began, ended): (Nanos, Nanos),
        sockets: &Sockets<T>,
    ) -> Option<JobSwitch> {
        let socket = call.descriptors().next()?.file?;
        socket.socket()?;
        let is_write = match operation {
            FdOperation::Accept => {
                self.threads.process_mut(task.pid).serves = true;
                self.threads
                    .get_mut(task.tid)?
                    .stretches
                    .restart(began, ended);
                return Some(JobSwitch::Client);
            }
            FdOperation::Connect => true,
            FdOperation::Write(_) | FdOperation::SendFile if call.result > Some(0) => true,
            FdOperation::Read(_) if call.result > Some(0) => false,
            _ => return None,
        };
        if operation == FdOperation::Connect || !sockets.is_server_end(&socket) {
            self.peers.set_awaiting(socket.stat.inode, is_write);
            return None;
        }
        let connection = ConnectionKey::at_server(&socket);
        if !is_write {
            self.peers.set_server(connection, task);
            self.threads.process_mut(task.pid).serves = true;
        }
        let stretches = &mut self.threads.get_mut(task.tid)?.stretches;
        let is_another = stretches.serve(connection, is_write, (began, ended));
        is_another.then_some(JobSwitch::Client)
    }

    /// What a futex wait was for, if it belongs to the thread's runtime.
    pub fn suspect(
        &self,
        task: &Task,
        syscall: &Syscall<'_>,
        stack: Option<&Stack>,
        time: &BlockedTime<'_>,
    ) -> Option<Suspect> {
        if self.interpreter_locks.step(task.pid, syscall).is_some() {
            return Some(Suspect::InterpreterLock);
        }
        let is_seen_at_monitor = self.threads.get(task.tid)?.monitor.is_some();
        let by_waker = || {
            let last = time.wakeups.last().filter(|it| !it.is_by_interrupt)?;
            let is_safepoint = last.task.pid == task.pid && suspects::runs_safepoints(last.task);
            is_safepoint.then_some(Suspect::Collection)
        };
        let suspect = stack.and_then(suspects::awaited_in).or_else(by_waker);
        let suspect = suspect.or(is_seen_at_monitor.then_some(Suspect::Monitor));
        suspect.filter(|_| !purpose::is_runtime_thread(task))
    }

    /// The lock that `wait`, the thread's current syscall, is for.
    pub fn lock_of(&self, task: &Task, wait: &Reason) -> Option<LockKey> {
        match wait.suspect() {
            Some(Suspect::Monitor) => Some(LockKey::Mutex(
                task.pid,
                self.threads.get(task.tid)?.monitor?,
            )),
            _ => LockKey::of(task.pid, wait),
        }
    }

    /// The thread that a wait was for, if its object shows that.
    pub fn awaited_thread(
        &mut self,
        task: &Task,
        syscall: &Syscall<'_>,
        wait: &Reason,
        time: &BlockedTime<'_>,
    ) -> Option<(Relation, Task)> {
        if wait.suspect() == Some(Suspect::RowLock) {
            return (self.threads.get(task.tid)?.row_waits).holder(time.from, time.to);
        }
        // A syscall that failed may have been woken by the sender of a signal.
        let has_succeeded = syscall.outcome == CallOutcome::Succeeded;
        let wakeups = time.wakeups.iter();
        let mut wakeups =
            wakeups.filter(|it| has_succeeded && it.task.tid.0 != 0 && it.task.tid != task.tid);
        let lock = match self.interpreter_locks.step(task.pid, syscall) {
            Some(LockStep::Waits(address)) => Some(LockKey::Mutex(task.pid, address)),
            _ => self.lock_of(task, wait),
        };
        if let Some(lock) = lock {
            for Wakeup { task, time: at, .. } in wakeups.filter(|it| !it.is_by_interrupt) {
                match wait.suspect() {
                    // Short waits for a monitor are not inspected, so their wake-ups are not seen.
                    Some(Suspect::Monitor) => self.locks.add_lone_release(lock, task, *at),
                    _ => self.locks.add(lock, task, (time.from, *at), true),
                }
            }
            let holder = self.locks.holder(lock, time.from, time.to)?;
            return Some((lock.relation(), holder.clone()));
        }
        let current = self
            .threads
            .get(task.tid)
            .and_then(|it| it.history.current.as_ref());
        let inspected = current.and_then(|it| it.other.clone());
        if let WaitObject::Child(Some(tid)) = wait.object
            && let Some(child) = self.threads.get(tid).filter(|_| has_succeeded)
        {
            return Some((Relation::Child, child.task.clone()));
        }
        let Some(file) = wait.object.file() else {
            return inspected;
        };
        // If `poll` finds several descriptors ready, its waker may belong to any of them.
        let call = &syscall.call;
        let is_one_file =
            !is_poll(call) || call.result == Some(1) || is_epoll(call) && call.result > Some(0);
        let last = wakeups.rfind(|it| it.time == time.to);
        let sender = last
            .filter(|it| is_one_file && is_sender(&file, it.is_by_interrupt))
            .map(|it| it.task);
        if file.socket().is_none() {
            let known = || sender.or(self.peers.of(&file)).cloned();
            return known().map(|it| (Relation::Peer, it)).or(inspected);
        }
        if let Some(sender) = sender {
            self.peers.set_sender(file.stat.inode, sender);
        }
        Some((Relation::Peer, self.peers.of(&file)?.clone()))
    }
}
