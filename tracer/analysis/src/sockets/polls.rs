//! Finds the file descriptor that a wait in `poll`, `select` or `epoll_wait` is charged to: the one
//! that ended the wait, or the only one that was watched.

use rustc_hash::FxHashMap;

use rtrace_model::{
    Call, Event, EventType, Fact, Fd, Finding, Kind, OpenFile, Pid, Task, Tid, Value,
};

/// The most epoll registrations that are tracked, over all processes. A wait that is ended by a
/// further descriptor is charged to its epoll instance.
const MOST_WATCHED: usize = 200_000;

pub enum PollTarget<'a> {
    File(OpenFile<'a>),
    Several,
}

pub fn is_epoll(call: &Call<'_>) -> bool {
    matches!(call.name, "epoll_wait" | "epoll_pwait" | "epoll_pwait2")
}

pub fn is_poll(call: &Call<'_>) -> bool {
    is_epoll(call)
        || matches!(
            call.name,
            "poll"
                | "ppoll"
                | "ppoll_time64"
                | "select"
                | "_newselect"
                | "pselect6"
                | "pselect6_time64"
        )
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

fn number(call: &Call<'_>, key: &str) -> Option<u64> {
    match call
        .args
        .nodes
        .iter()
        .find(|node| node.name.key == key)?
        .value
    {
        Value::Number(number, _) => Some(number),
        _ => None,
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
                match number(call, "data").zip(watched.file) {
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

    /// Returns `None` if the syscall is not a poll, or nothing is known about its descriptors.
    pub fn of<'a>(&'a self, pid: Pid, call: &Call<'a>) -> Option<PollTarget<'a>> {
        if is_epoll(call) {
            let process = self.processes.get(&pid)?;
            let instance = process.instances.get(&call.descriptors().next()?.fd)?;
            let fd = match number(call, "data").filter(|_| call.result > Some(0)) {
                Some(data) => match instance.by_data.get(&data)?[..] {
                    [fd] => fd,
                    _ => return None,
                },
                None if instance.is_whole && instance.by_fd.len() == 1 => {
                    *instance.by_fd.keys().next()?
                }
                None => return None,
            };
            return OpenFile::parse(process.files.get(&fd)?).map(PollTarget::File);
        }
        if !is_poll(call) {
            return None;
        }
        let given = Call {
            remarks: &[],
            returned: None,
            ..*call
        };
        let first = given.descriptors().next()?;
        let fd = match call.descriptors().nth(given.descriptors().count()) {
            Some(ready) => ready.fd,
            None if given.descriptors().all(|it| it.fd == first.fd) => first.fd,
            None => return Some(PollTarget::Several),
        };
        let file = call
            .descriptors()
            .filter(|it| it.fd == fd)
            .find_map(|it| it.file);
        Some(file.map_or(PollTarget::Several, PollTarget::File))
    }
}
