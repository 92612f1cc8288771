//! Finds the file descriptor that a wait in `poll`, `select` or `epoll_wait` is charged to: the one
//! that ended the wait, or the only one that was watched.

use rustc_hash::FxHashMap;

use super::{
    operation::{is_epoll, is_poll},
    ports::is_listener,
    table::Sockets,
};
use rtrace_model::{
    Call, Descriptor, Event, EventType, Fact, Fd, Finding, Kind, OpenFile, Pid, Task, Tid, Value,
};

/// The most epoll registrations that are tracked, over all processes. A wait that is ended by a
/// further descriptor is charged to its epoll instance.
const MOST_WATCHED: usize = 200_000;

pub enum PollTarget<'a> {
    File(OpenFile<'a>),
    Several,
}

/// A poll that watches more descriptors than this is taken for an event loop's.
const MOST_OF_ONE_JOB: usize = 8;

/// What a poll watches, which shows whether its thread waits for one job or for any of several.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum PollScope {
    /// A few pipes, signals or timers.
    NoSockets,
    /// A few descriptors, with one network connection at most.
    OneJob,
    /// Several connections, or descriptors that are not all known.
    SeveralJobs,
    /// A listening socket, or a client's socket among others.
    Clients,
}

impl PollScope {
    pub fn is_event_loop(self) -> bool {
        matches!(self, Self::SeveralJobs | Self::Clients)
    }

    /// `watched` has `None` for each descriptor that is not known.
    fn of<'a, T>(watched: impl Iterator<Item = Option<OpenFile<'a>>>, table: &Sockets<T>) -> Self {
        let (mut count, mut unknown, mut sockets, mut connections, mut clients) = (0, 0, 0, 0, 0);
        for file in watched.take(MOST_OF_ONE_JOB + 1) {
            count += 1;
            unknown += usize::from(file.is_none());
            if let Some(socket) = file.filter(|it| it.socket().is_some()) {
                if is_listener(&socket) {
                    return Self::Clients;
                }
                sockets += 1;
                connections += usize::from(socket.addresses().is_some());
                clients += usize::from(table.is_server_end(&socket));
            }
        }
        match () {
            () if clients != 0 && count > 1 => Self::Clients,
            () if unknown != 0 || count > MOST_OF_ONE_JOB || connections > 1 => Self::SeveralJobs,
            () if sockets != 0 => Self::OneJob,
            () => Self::NoSockets,
        }
    }
}

/// The descriptors that a `poll` or a `select` was asked to watch.
fn given_descriptors<'a>(call: &Call<'a>) -> impl Iterator<Item = Descriptor<'a>> + use<'a> {
    let given = Call {
        remarks: &[],
        returned: None,
        ..*call
    };
    given.descriptors()
}

/// The descriptors that a `poll` or a `select` found ready.
pub fn ready_descriptors<'a>(call: &Call<'a>) -> impl Iterator<Item = Descriptor<'a>> + use<'a> {
    call.descriptors().skip(given_descriptors(call).count())
}

/// Tracks epoll registrations, because `epoll_wait` returns a word that the program chose and not
/// the descriptor.
#[derive(Default)]
pub struct PollTargets {
    processes: FxHashMap<Pid, ProcessPolls>,
    watched: usize,
}

#[derive(Default)]
struct ProcessPolls {
    instances: FxHashMap<Fd, EpollInstance>,
    /// The latest description of each watched file. A socket is often registered before it
    /// connects.
    files: FxHashMap<Fd, Box<[u8]>>,
}

#[derive(Default)]
struct EpollInstance {
    by_data: FxHashMap<u64, Vec<Fd>>,
    by_fd: FxHashMap<Fd, u64>,
    /// Every descriptor that the instance watches is known.
    is_whole: bool,
    poller: Option<Tid>,
    is_shared: bool,
}

impl ProcessPolls {
    fn file(&self, fd: Fd) -> Option<OpenFile<'_>> {
        OpenFile::parse(self.files.get(&fd)?)
    }

    /// The file that was registered with `data`, if only one was.
    fn file_with(&self, instance: &EpollInstance, data: u64) -> Option<OpenFile<'_>> {
        match instance.by_data.get(&data)?[..] {
            [fd] => self.file(fd),
            _ => None,
        }
    }
}

impl EpollInstance {
    fn add(&mut self, fd: Fd, data: u64) {
        self.remove(fd);
        self.by_fd.insert(fd, data);
        self.by_data.entry(data).or_default().push(fd);
    }

    fn remove(&mut self, fd: Fd) -> Option<()> {
        let data = self.by_fd.remove(&fd)?;
        let alike = self.by_data.get_mut(&data)?;
        alike.retain(|it| *it != fd);
        alike.is_empty().then(|| _ = self.by_data.remove(&data))
    }
}

impl PollTargets {
    /// Call this for every event, before asking anything about that event.
    pub fn observe(&mut self, event: &Event<'_>) {
        if matches!(event.kind, Kind::Lost(lost) if lost.kind == EventType::Syscall) {
            *self = Self::default();
        }
        let Some(task) = event.task else { return };
        let count = |it: &Self| it.processes.get(&task.pid).map_or(0, |it| it.files.len());
        let before = count(self);
        if let Kind::Syscall(syscall) = event.kind {
            self.call(task, &syscall.call);
        } else if let Kind::Fact(Fact::Finding(finding)) = event.kind {
            self.found(task.pid, finding);
        } else if matches!(event.kind, Kind::Exec { .. })
            || matches!(event.kind, Kind::Exit(exit) if exit.ends_process)
        {
            self.processes.remove(&task.pid);
        }
        self.watched = self.watched + count(self) - before;
    }

    fn register(&mut self, pid: Pid, epoll: Fd, fd: Fd, data: u64, file: Box<[u8]>) {
        let process = self.processes.entry(pid).or_default();
        let instance = process.instances.entry(epoll).or_default();
        if self.watched >= MOST_WATCHED {
            instance.is_whole = false;
            instance.remove(fd);
            return;
        }
        instance.add(fd, data);
        process.files.insert(fd, file);
    }

    fn found(&mut self, pid: Pid, finding: &Finding) {
        if let Finding::Watched {
            epoll,
            fd,
            data,
            file,
        } = finding
        {
            self.register(pid, Fd(*epoll), Fd(*fd), *data, file[..].into());
        } else if let Finding::AllWatched { epoll } = finding
            && self.watched < MOST_WATCHED
        {
            self.instance(pid, Fd(*epoll)).is_whole = true;
        }
    }

    fn instance(&mut self, pid: Pid, epoll: Fd) -> &mut EpollInstance {
        self.processes
            .entry(pid)
            .or_default()
            .instances
            .entry(epoll)
            .or_default()
    }

    fn call(&mut self, task: &Task, call: &Call<'_>) -> Option<()> {
        let mut descriptors = call.descriptors();
        let first = descriptors.next()?;
        match call.name {
            "epoll_create" | "epoll_create1" => {
                *self.instance(task.pid, first.fd) = EpollInstance {
                    is_whole: true,
                    ..EpollInstance::default()
                };
            }
            "epoll_ctl" if call.result == Some(0) => {
                let watched = descriptors.next()?;
                match call.number_of("data").zip(watched.file) {
                    Some((data, file)) => {
                        self.register(task.pid, first.fd, watched.fd, data, file.identity())
                    }
                    None => _ = self.instance(task.pid, first.fd).remove(watched.fd),
                }
            }
            _ if is_epoll(call) => {
                let instance = self.instance(task.pid, first.fd);
                instance.is_shared |= instance
                    .poller
                    .replace(task.tid)
                    .is_some_and(|it| it != task.tid);
            }
            "close" | "dup2" | "dup3" => {
                let closed = descriptors.next().unwrap_or(first).fd;
                let process = self.processes.get_mut(&task.pid)?;
                process.instances.remove(&closed);
                process.files.remove(&closed)?;
                process
                    .instances
                    .values_mut()
                    .for_each(|it| _ = it.remove(closed));
            }
            _ => {
                let known = self
                    .processes
                    .get_mut(&task.pid)?
                    .files
                    .get_mut(&first.fd)?;
                *known = first.file?.identity();
            }
        }
        Some(())
    }

    /// Whether more than one thread has waited on an epoll instance.
    pub fn is_shared(&self, pid: Pid, epoll: Fd) -> bool {
        let instance = self
            .processes
            .get(&pid)
            .and_then(|it| it.instances.get(&epoll));
        instance.is_some_and(|it| it.is_shared)
    }

    /// An epoll instance that watches `fd`.
    pub fn watcher_of(&self, pid: Pid, fd: Fd) -> Option<Fd> {
        let mut instances = self.processes.get(&pid)?.instances.iter();
        Some(*instances.find(|(_, it)| it.by_fd.contains_key(&fd))?.0)
    }

    fn polled_by(&self, pid: Pid, call: &Call<'_>) -> Option<(&ProcessPolls, &EpollInstance)> {
        let process = self.processes.get(&pid)?;
        Some((
            process,
            process.instances.get(&call.descriptors().next()?.fd)?,
        ))
    }

    /// Returns `None` if the syscall is not a poll.
    pub fn scope<T>(&self, pid: Pid, call: &Call<'_>, table: &Sockets<T>) -> Option<PollScope> {
        if !is_epoll(call) {
            let files = given_descriptors(call).map(|it| it.file);
            return is_poll(call).then(|| PollScope::of(files, table));
        }
        let Some((process, instance)) = self.polled_by(pid, call) else {
            return Some(PollScope::SeveralJobs);
        };
        let files = instance.by_fd.keys().map(|fd| process.file(*fd));
        let unknown = (!instance.is_whole).then_some(None);
        Some(PollScope::of(files.chain(unknown), table))
    }

    /// For each event that `epoll_wait` returned, its file if that is known and can now be read.
    pub fn reported<'a>(
        &'a self,
        pid: Pid,
        call: &Call<'a>,
    ) -> impl Iterator<Item = Option<OpenFile<'a>>> + use<'a> {
        const READABLE: i32 = libc::EPOLLIN | libc::EPOLLHUP | libc::EPOLLERR | libc::EPOLLRDHUP;
        let (polled, mut is_readable) = (self.polled_by(pid, call), true);
        let nodes = call.args.nodes.iter();
        nodes.filter_map(move |node| match (node.name.key, node.value) {
            ("events", Value::Number(bits, _)) => {
                is_readable = bits as i32 & READABLE != 0;
                None
            }
            ("data", Value::Number(data, _)) => {
                let polled = polled.filter(|_| is_readable);
                Some(polled.and_then(|(process, instance)| process.file_with(instance, data)))
            }
            _ => None,
        })
    }

    /// Returns `None` if the syscall is not a poll, or nothing is known about its descriptors.
    pub fn of<'a>(&'a self, pid: Pid, call: &Call<'a>) -> Option<PollTarget<'a>> {
        if is_epoll(call) {
            let (process, instance) = self.polled_by(pid, call)?;
            let file = match call.number_of("data").filter(|_| call.result > Some(0)) {
                Some(data) => process.file_with(instance, data),
                None if instance.is_whole && instance.by_fd.len() == 1 => {
                    process.file(*instance.by_fd.keys().next()?)
                }
                None => None,
            };
            return file.map(PollTarget::File);
        }
        if !is_poll(call) {
            return None;
        }
        let first = given_descriptors(call).next()?;
        let fd = match ready_descriptors(call).next() {
            Some(ready) => ready.fd,
            None if given_descriptors(call).all(|it| it.fd == first.fd) => first.fd,
            None => return Some(PollTarget::Several),
        };
        let file = call
            .descriptors()
            .filter(|it| it.fd == fd)
            .find_map(|it| it.file);
        Some(file.map_or(PollTarget::Several, PollTarget::File))
    }
}
