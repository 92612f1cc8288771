//! The table of sockets. It is keyed by inode, because descriptors are duplicated and passed on.

use std::{collections::hash_map::Entry, mem, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    actions::SocketUse,
    operation::{FdOperation, IoForm, is_poll},
    ports::ListeningPorts,
};
use crate::runner::Runner;
use rtrace_model::{Call, Event, Fact, Fd, Finding, Kind, Nanos, OpenFile, Pid, RequestRole};

/// Roughly how many bytes all connections together may use.
const MOST_WEIGHT: usize = 64 << 20;

/// The sockets of the traced programs, and which runner owes which client a reply.
///
/// An analysis that follows connections keeps a `T` with each. A socket has a row only while it is
/// followed or is owed a reply, and a runner owes one reply at most, so memory is bounded.
pub struct Sockets<T = ()> {
    by_inode: FxHashMap<u64, SocketRow<T>>,
    ports: ListeningPorts,
    /// Only the explanation of waits needs to know who owes a reply.
    tracks_replies: bool,
    /// The reverse of [`SocketRow::served_by`].
    serving: FxHashMap<Runner, u64>,
    /// The processes that have moved bytes on a followed connection.
    users: FxHashSet<Pid>,
    weight: usize,
}

struct SocketRow<T> {
    /// The runner that has read from this server socket and has not written to it since.
    served_by: Option<Runner>,
    connection: Option<Connection<T>>,
}

pub struct Connection<T> {
    pub role: Option<RequestRole>,
    /// The trace has seen every byte since the connection was opened.
    pub is_seen_from_start: bool,
    /// The bytes of the socket's [`OpenFile`], as it was at the first request.
    pub socket: Option<Arc<[u8]>>,
    /// The process and descriptor that last moved bytes. Closing another copy ends nothing.
    pub user: Option<(Pid, Fd)>,
    pub last_used: Nanos,
    pub state: T,
    weight: usize,
}

impl<T> Default for SocketRow<T> {
    fn default() -> Self {
        Self {
            served_by: None,
            connection: None,
        }
    }
}

impl<T> Connection<T> {
    fn new(role: Option<RequestRole>, is_seen_from_start: bool, now: Nanos, state: T) -> Self {
        Self {
            role,
            is_seen_from_start,
            socket: None,
            user: None,
            last_used: now,
            state,
            weight: 0,
        }
    }
}

impl<T> Sockets<T> {
    /// Without `tracks_replies`, [`Self::is_serving`] is always false, and events cost less.
    pub fn new(tracks_replies: bool) -> Self {
        Self {
            by_inode: FxHashMap::default(),
            ports: ListeningPorts::default(),
            tracks_replies,
            serving: FxHashMap::default(),
            users: FxHashSet::default(),
            weight: 0,
        }
    }

    /// Call this for every event, before asking anything about that event.
    #[inline]
    pub fn observe(&mut self, event: &Event<'_>) {
        let Some(runner) = Runner::of(event) else {
            return;
        };
        if let Kind::Syscall(syscall) | Kind::Blocked(syscall) = event.kind {
            self.observe_call(
                runner,
                &syscall.call,
                matches!(event.kind, Kind::Blocked(_)),
            );
        } else if let Kind::Fact(Fact::Finding(Finding::Watched { file, .. })) = event.kind {
            if let Some(file) = OpenFile::parse(file) {
                self.ports.add(&file, false);
            }
        } else if let Kind::Exit(_) = event.kind
            && let Some(&inode) = self.serving.get(&runner)
        {
            self.end_service(inode);
        }
    }

    /// A server's read is taken for a request and its next write for the reply, without looking at
    /// the bytes. Only the usual syscalls count here, while `socket_uses` knows them all.
    #[inline]
    fn observe_call(
        &mut self,
        runner: Runner,
        call: &Call<'_>,
        is_in_progress: bool,
    ) -> Option<()> {
        let socket = || {
            call.descriptors()
                .next()?
                .file
                .filter(|it| it.socket().is_some())
        };
        // A master process may sleep in a poll on its listeners throughout, while its workers serve.
        if is_in_progress && is_poll(call) {
            let watched = call.descriptors().filter_map(|it| it.file);
            watched.for_each(|it| self.ports.add(&it, true));
        }
        match FdOperation::of(call.name)? {
            FdOperation::Listen | FdOperation::Accept => self.ports.add(&socket()?, is_in_progress),
            _ if !self.tracks_replies => {}
            read if read.is_usual_read() && call.result > Some(0) => {
                let socket = socket().filter(|it| self.is_server_end(it))?;
                self.begin_service(runner, socket.stat.inode);
            }
            FdOperation::Write(IoForm::Plain | IoForm::Message)
            | FdOperation::SendFile
            | FdOperation::Shutdown
            | FdOperation::Close
                if call.name != "sendfile64" =>
            {
                self.end_service(socket()?.stat.inode);
            }
            _ => {}
        }
        Some(())
    }

    fn begin_service(&mut self, runner: Runner, inode: u64) {
        if let Some(earlier) = self.serving.insert(runner, inode) {
            self.change_row(earlier, |row| row.served_by.take());
        }
        let row = self.by_inode.entry(inode).or_default();
        if let Some(other) = row.served_by.replace(runner) {
            self.serving.remove(&other);
        }
    }

    fn end_service(&mut self, inode: u64) {
        if let Some(runner) = self.change_row(inode, |row| row.served_by.take()) {
            self.serving.remove(&runner);
        }
    }

    /// Changes a row, and deletes the row if that leaves it empty.
    fn change_row<R>(
        &mut self,
        inode: u64,
        change: impl FnOnce(&mut SocketRow<T>) -> Option<R>,
    ) -> Option<R> {
        let Entry::Occupied(mut row) = self.by_inode.entry(inode) else {
            return None;
        };
        let result = change(row.get_mut());
        if row.get().served_by.is_none() && row.get().connection.is_none() {
            row.remove();
        }
        result
    }

    /// Whether the runner has read a client's request and not yet answered it.
    pub fn is_serving(&self, runner: Runner) -> bool {
        self.serving.contains_key(&runner)
    }

    /// Guesses whether a socket is listening or was accepted.
    pub fn is_server_end(&self, file: &OpenFile<'_>) -> bool {
        let role = self.connection(file.stat.inode).and_then(|it| it.role);
        // The ends of a socket pair get roles too, but only by which of them writes first.
        match role.filter(|_| file.addresses().is_some()) {
            Some(role) => role == RequestRole::Server,
            None => self.ports.is_server_end(file),
        }
    }

    /// Starts to follow a connection that has just been opened. [Remove](Self::remove) any earlier
    /// connection with that inode first.
    pub fn open(&mut self, inode: u64, role: Option<RequestRole>, now: Nanos, state: T) {
        let row = self.by_inode.entry(inode).or_default();
        row.connection = Some(Connection::new(role, true, now, state));
    }

    /// Notes that a process has moved bytes on a connection. If the connection is not followed yet,
    /// `joined` makes its state.
    #[inline]
    pub fn touch(
        &mut self,
        used: &SocketUse<'_>,
        pid: Pid,
        now: Nanos,
        joined: impl FnOnce() -> T,
    ) -> &mut Connection<T> {
        let row = self.by_inode.entry(used.file.stat.inode).or_default();
        let new = || Connection::new(self.ports.role(&used.file), false, now, joined());
        let connection = row.connection.get_or_insert_with(new);
        let earlier = connection.user.replace((pid, used.fd));
        if earlier.is_none_or(|(earlier, _)| earlier != pid) {
            self.users.insert(pid);
        }
        connection.last_used = now;
        connection
    }

    pub fn connection(&self, inode: u64) -> Option<&Connection<T>> {
        self.by_inode.get(&inode)?.connection.as_ref()
    }

    pub fn connection_mut(&mut self, inode: u64) -> Option<&mut Connection<T>> {
        self.by_inode.get_mut(&inode)?.connection.as_mut()
    }

    /// The followed connections with their inodes, in no particular order.
    pub fn connections(&self) -> impl Iterator<Item = (u64, &Connection<T>)> {
        let rows = self.by_inode.iter();
        rows.filter_map(|(inode, row)| Some((*inode, row.connection.as_ref()?)))
    }

    /// Stops following a connection.
    pub fn remove(&mut self, inode: u64) -> Option<Connection<T>> {
        self.change_row(inode, |row| row.connection.take())
            .inspect(|connection| self.weight -= connection.weight)
    }

    /// Forgets a process that has exited, and returns whether it ever used a followed connection.
    pub fn forget_user(&mut self, pid: Pid) -> bool {
        self.users.remove(&pid)
    }

    /// Updates the memory charged to a connection, whose state holds `bytes` on the heap. If the
    /// table is then too large, returns the least recently used connections, for the caller to
    /// remove.
    pub fn weigh(&mut self, inode: u64, bytes: impl FnOnce(&T) -> usize) -> Vec<u64> {
        if let Some(connection) = self.connection_mut(inode) {
            // The hash table may be half empty.
            let weight = 2 * size_of::<Connection<T>>() + bytes(&connection.state);
            let earlier = mem::replace(&mut connection.weight, weight);
            self.weight = self.weight + weight - earlier;
        }
        if self.weight <= MOST_WEIGHT {
            return Vec::new();
        }
        let ages = self
            .connections()
            .map(|(inode, it)| (it.last_used, inode, it.weight));
        let mut ages = Vec::from_iter(ages);
        ages.sort_unstable();
        let mut freed = 0;
        let is_needed = |(_, _, weight): &(Nanos, u64, usize)| {
            freed += weight;
            freed - weight < MOST_WEIGHT / 4
        };
        let oldest = ages.into_iter().take_while(is_needed);
        oldest.map(|(_, inode, _)| inode).collect()
    }
}
