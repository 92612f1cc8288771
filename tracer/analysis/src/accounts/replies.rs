//! How long a client is sure to have waited for its peer.
//!
//! An event loop reads a reply some time after it arrives, so the latency of an outgoing request
//! does not all belong to the peer. Only time during which the socket is known to have had nothing
//! to read does: a poll that watched the socket did not report it, or a read found nothing.

use rustc_hash::FxHashMap;

use crate::sockets::{FdOperation, PollTargets, is_epoll, is_poll, ready_descriptors};
use rtrace_model::{Call, Event, Fd, Kind, Nanos, OpenFile, Pid};

#[derive(Default)]
pub struct AwaitedReplies {
    /// The sockets on which a request is open, by inode.
    sockets: FxHashMap<u64, AwaitedSocket>,
    /// For each epoll instance, the latest time at which it had reported all that was ready.
    emptied: FxHashMap<(Pid, Fd), Nanos>,
}

#[derive(Default)]
struct AwaitedSocket {
    requests: u32,
    /// The silence before the latest read.
    earlier: Nanos,
    /// The end of the latest read or write.
    used: Nanos,
    /// The latest time at which the socket had nothing to read.
    silent_until: Nanos,
    /// The epoll instance that watches the socket, and since when.
    watcher: Option<((Pid, Fd), Nanos)>,
    /// That instance has reported the socket since it was last read.
    is_reported: bool,
}

impl AwaitedSocket {
    /// Notes that the socket's epoll instance had nothing to report about it until `time`.
    fn unreported_until(&mut self, time: Nanos) {
        if !self.is_reported && self.watcher.is_some_and(|(_, since)| since < time) {
            self.silent_until = self.silent_until.max(time);
        }
    }
}

impl AwaitedReplies {
    /// Starts to time a request that was sent at `now`. Returns the socket's silence so far.
    pub fn begin(&mut self, inode: u64, epoll: Option<(Pid, Fd)>, now: Nanos) -> Nanos {
        let socket = self.sockets.entry(inode).or_insert_with(|| AwaitedSocket {
            used: now,
            watcher: epoll.map(|it| (it, now)),
            ..AwaitedSocket::default()
        });
        socket.requests += 1;
        socket.earlier
    }

    pub fn end(&mut self, inode: u64) {
        if let Some(socket) = self.sockets.get_mut(&inode) {
            socket.requests -= 1;
            if socket.requests == 0 {
                self.sockets.remove(&inode);
            }
        }
    }

    /// The total time for which the socket has had nothing to read, while a request was open on it.
    pub fn silence(&mut self, inode: u64) -> Nanos {
        let Some(socket) = self.unreported(inode) else {
            return Nanos(0);
        };
        socket.earlier + (socket.silent_until - socket.used)
    }

    /// The socket, with the time added for which its epoll instance has not reported it.
    fn unreported(&mut self, inode: u64) -> Option<&mut AwaitedSocket> {
        let socket = self.sockets.get_mut(&inode)?;
        if let Some(emptied) = socket.watcher.and_then(|(it, _)| self.emptied.get(&it)) {
            socket.unreported_until(*emptied);
        }
        Some(socket)
    }

    /// Call this for every event, after `polls` has observed it.
    #[inline]
    pub fn observe(&mut self, event: &Event<'_>, polls: &PollTargets) {
        if self.sockets.is_empty() {
            return self.emptied.clear();
        }
        let (Kind::Syscall(syscall), Some(task)) = (event.kind, event.task) else {
            return;
        };
        let blocked = syscall
            .spent
            .off_cpu
            .map_or(Nanos(0), |(blocked, _)| blocked);
        // Nothing that the syscall waited for was ready before this time.
        let woken = (blocked.0 != 0).then_some(event.began + blocked);
        let call = &syscall.call;
        if is_epoll(call) {
            let is_full = call.result >= Some(syscall.registers[2] as i32 as i64);
            self.epoll(task.pid, call, (event.began, woken), is_full, polls);
        } else if is_poll(call) {
            for watched in call.descriptors() {
                let is_ready = || ready_descriptors(call).any(|it| it.fd == watched.fd);
                if let Some(socket) = watched
                    .file
                    .and_then(|it| self.sockets.get_mut(&it.stat.inode))
                    && (woken.is_some() || call.result >= Some(0) && !is_ready())
                {
                    socket.silent_until = event.began + blocked;
                }
            }
        } else if call.name == "epoll_ctl" && call.result == Some(0) {
            self.epoll_ctl(task.pid, call, syscall.registers[1] as i32, event.ended);
        } else {
            self.transfer(call, (event.began, event.ended), woken);
        }
    }

    fn epoll(
        &mut self,
        pid: Pid,
        call: &Call<'_>,
        (began, woken): (Nanos, Option<Nanos>),
        is_full: bool,
        polls: &PollTargets,
    ) -> Option<()> {
        let instance = (pid, call.descriptors().next()?.fd);
        let emptied = self.emptied.entry(instance).or_default();
        let quiet_until = woken.unwrap_or(began.min(*emptied));
        let mut seen = 0;
        for readable in polls.reported(pid, call) {
            seen += 1;
            let inode = readable.as_ref().map(|it: &OpenFile<'_>| it.stat.inode);
            if let Some(socket) = inode.and_then(|it| self.sockets.get_mut(&it)) {
                // The socket was registered before the trace, and has only now been identified.
                socket.watcher.get_or_insert((instance, socket.used));
                socket.unreported_until(quiet_until);
                socket.is_reported = true;
            }
        }
        if call.result.is_none_or(|count| count <= seen) && !is_full {
            *emptied = woken.unwrap_or(began).max(*emptied);
        }
        Some(())
    }

    fn epoll_ctl(&mut self, pid: Pid, call: &Call<'_>, operation: i32, now: Nanos) -> Option<()> {
        let mut descriptors = call.descriptors();
        let (epoll, inode) = (descriptors.next()?.fd, descriptors.next()?.file?.stat.inode);
        let is_removed = operation == libc::EPOLL_CTL_DEL;
        let socket = match is_removed {
            true => self.unreported(inode),
            false => self.sockets.get_mut(&inode),
        };
        socket?.watcher = (!is_removed).then_some(((pid, epoll), now));
        Some(())
    }

    fn transfer(
        &mut self,
        call: &Call<'_>,
        (began, ended): (Nanos, Nanos),
        woken: Option<Nanos>,
    ) -> Option<()> {
        let operation = FdOperation::of(call.name)?;
        let socket = self
            .sockets
            .get_mut(&call.descriptors().next()?.file?.stat.inode)?;
        match operation {
            FdOperation::Read(_) => {
                let is_empty = call
                    .errno()
                    .is_some_and(|it| i32::from(it.0) == libc::EAGAIN);
                let silent_until = woken.or(is_empty.then_some(began));
                socket.silent_until = silent_until.unwrap_or(socket.silent_until);
                socket.earlier += socket.silent_until - socket.used;
                (socket.used, socket.is_reported) = (ended, false);
            }
            // The peer may have been waiting for these bytes, so the silence so far is not its fault.
            FdOperation::Write(_) | FdOperation::SendFile => socket.used = ended,
            _ => {}
        }
        Some(())
    }
}
