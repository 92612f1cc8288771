//! The work of each goroutine and asyncio task, until it is known which request that was for.
//!
//! A goroutine reads its own request. An asyncio task does not, and is known as a request's task
//! only when it writes the reply.

use super::{
    streams::Streams,
    work::{Suspension, Work},
};
use crate::accounts::Generations;
use rtrace_model::{CallSite, Nanos, Pid, RuntimeTask, SuspendedTask, TaskLabel, TaskRuntime};

const MOST_TASKS: usize = 1 << 14;
const MOST_SUSPENSIONS: usize = 16;

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub struct TaskKey {
    pid: Pid,
    runtime: TaskRuntime,
    /// The task's id, or its address if it has none.
    number: u64,
}

/// One task's work since some time. A task that serves one request after another has many.
#[derive(Clone, Copy)]
pub struct TaskJob {
    key: TaskKey,
    serial: u64,
}

#[derive(Default)]
pub struct Tasks {
    jobs: Generations<TaskKey, Job, MOST_TASKS>,
    /// When each goroutine that has a known creator was first seen.
    first_seen: Generations<TaskKey, Option<Nanos>, MOST_TASKS>,
    /// The task that last wrote a reply to each socket.
    writers: Generations<u64, Option<TaskKey>, MOST_TASKS>,
    /// The goroutine that last read from each socket. Plaintext from a TLS library names none.
    readers: Generations<u64, Option<Reader>, MOST_TASKS>,
    /// The goroutines that read connections with several streams.
    streams: Generations<TaskKey, Streams<TaskKey>, MOST_TASKS>,
    last_serial: u64,
}

/// A task that has read from a socket.
#[derive(Clone, Copy)]
pub struct Reader {
    pub own: TaskKey,
    creator: Option<TaskKey>,
}

impl Reader {
    pub fn new(pid: Pid, task: &RuntimeTask) -> Self {
        let key = |label| TaskKey::new(pid, task.runtime, label);
        Self {
            own: key(&task.own),
            creator: task.started_by().map(key),
        }
    }
}

#[derive(Default)]
pub struct Job {
    /// 0 until the job is opened.
    serial: u64,
    /// When the task was first seen to run.
    since: Option<Nanos>,
    last_seen: Nanos,
    /// The request whose read began the job.
    request: Option<u64>,
    /// The task was started by a goroutine that reads streams.
    is_handler: bool,
    pub work: Work,
    pub suspensions: Vec<Suspension>,
}

impl TaskKey {
    pub fn new(pid: Pid, runtime: TaskRuntime, label: &TaskLabel) -> Self {
        let number = label.id.or(label.address).unwrap_or_default();
        Self {
            pid,
            runtime,
            number,
        }
    }

    pub fn is_goroutine(self) -> bool {
        self.runtime == TaskRuntime::Go
    }
}

impl Tasks {
    fn job(&mut self, key: TaskKey, now: Nanos) -> &mut Job {
        let job = self.jobs.entry(key);
        if job.serial == 0 {
            self.last_serial += 1;
            job.serial = self.last_serial;
        }
        job.last_seen = now;
        job
    }

    /// Notes a sight of a goroutine whose creator is known. Returns when it was first seen, and whether
    /// its creator reads streams.
    fn see(&mut self, own: TaskKey, creator: TaskKey, now: Nanos) -> (Nanos, bool) {
        let first_seen = *self.first_seen.entry(own).get_or_insert(now);
        let streams = self.streams.get_mut(&creator);
        (
            first_seen,
            streams.map(|it| it.see(own, first_seen, now)).is_some(),
        )
    }

    /// The job that an event of `task` belongs to, which began at `began`. A task works for the one that
    /// awaits it, or for the one that started it while serving its current request.
    pub fn running(&mut self, pid: Pid, task: &RuntimeTask, began: Nanos) -> (TaskJob, &mut Work) {
        let Reader { own, creator } = Reader::new(pid, task);
        let mut key = task
            .awaited_by()
            .map_or(own, |it| TaskKey::new(pid, task.runtime, it));
        let mut is_handler = false;
        if let Some(creator) = creator {
            let first_seen;
            (first_seen, is_handler) = self.see(own, creator, began);
            let serves = |key| self.jobs.get(key).filter(|it| it.request.is_some());
            if serves(&creator).is_some_and(|it| it.since <= Some(first_seen))
                && serves(&own).is_none()
            {
                key = creator;
            }
        }
        let job = self.job(key, began);
        job.since.get_or_insert(began);
        job.is_handler = is_handler;
        let serial = job.serial;
        (TaskJob { key, serial }, &mut job.work)
    }

    /// The inspector has found a task waiting at `site`.
    pub fn suspended(
        &mut self,
        pid: Pid,
        task: &SuspendedTask,
        site: CallSite,
        now: Nanos,
    ) -> Option<()> {
        let key = TaskKey::new(pid, task.runtime, &task.label()?);
        if let Some(number) = task.started_by() {
            self.see(key, TaskKey { number, ..key }, now);
        }
        let suspensions = &mut self.job(key, now).suspensions;
        if let Some(last) = suspensions.last_mut().filter(|it| it.site == site) {
            last.to = now;
            return Some(());
        }
        if suspensions.len() == MOST_SUSPENSIONS {
            let shortest =
                (0..MOST_SUSPENSIONS).min_by_key(|it| suspensions[*it].to - suspensions[*it].from);
            suspensions.remove(shortest.unwrap_or(0));
        }
        suspensions.push(Suspension {
            site,
            from: now,
            to: now,
        });
        Some(())
    }

    /// The work of a job that has not ended, and that may be a request's.
    pub fn work_mut(&mut self, job: TaskJob) -> Option<&mut Work> {
        let found = self.jobs.get_mut(&job.key)?;
        let may_serve = found.request.is_some() || found.is_handler || !job.key.is_goroutine();
        (found.serial == job.serial && may_serve).then_some(&mut found.work)
    }

    /// Gives a worker's work to the job that it was for, if any, and only once.
    pub fn credit(&mut self, job: &mut Option<TaskJob>, done: &Work) {
        if let Some(work) = job.take().and_then(|it| self.work_mut(it)) {
            work.own.merge(done.own.clone());
            work.sent.unite(done.sent.clone());
            work.has_worker = true;
        }
    }

    pub fn note_read(&mut self, inode: u64, reader: Reader) {
        *self.readers.entry(inode) = Some(reader);
    }

    pub fn last_reader(&self, inode: u64) -> Option<Reader> {
        *self.readers.get(&inode)?
    }

    /// A request was read at `read` from a connection that carries several at once.
    pub fn begin_stream(&mut self, id: u64, reader: Reader, read: Nanos) -> Option<TaskKey> {
        let key = Some(reader.own).filter(|it| it.is_goroutine())?;
        self.streams.entry(key).begin(id, read);
        Some(key)
    }

    /// Returns the job of the stream's own goroutine. `reader` is what [`Self::begin_stream`] returned.
    pub fn end_stream(&mut self, id: u64, reader: TaskKey, now: Nanos) -> Option<Job> {
        let handler = self.streams.get_mut(&reader)?.end(id, now)?;
        self.jobs.remove(&handler).filter(|it| it.request.is_none())
    }

    /// A request was read from the socket `inode` at `read`, by `reader` if a task did that. Whatever
    /// the connection's task did before was not for this request.
    pub fn begin(
        &mut self,
        id: u64,
        inode: u64,
        reader: Option<Reader>,
        read: Nanos,
    ) -> Option<TaskJob> {
        let writer = self.writers.get(&inode).copied().flatten();
        let Some(reader) = reader else {
            self.jobs.remove(&writer?);
            return None;
        };
        // Go's HTTP server may read a request's first byte in a goroutine that only watches the socket.
        let key = reader
            .creator
            .filter(|it| Some(*it) == writer)
            .unwrap_or(reader.own);
        self.jobs.remove(&key);
        let job = self.job(key, read);
        (job.since, job.request) = (Some(read), Some(id));
        Some(TaskJob {
            key,
            serial: job.serial,
        })
    }

    /// Ends the job that read or answered a request, and returns it if it was that request's alone.
    pub fn end(&mut self, job: TaskJob, id: u64, inode: u64, read: Nanos) -> Option<Job> {
        *self.writers.entry(inode) = Some(job.key);
        let found = self
            .jobs
            .remove(&job.key)
            .filter(|it| it.serial == job.serial)?;
        match found.request {
            Some(request) => request == id,
            None => !job.key.is_goroutine() && found.since >= Some(read),
        }
        .then_some(found)
    }

    /// Forgets the jobs that `is_stale` says cannot be for any open request.
    pub fn sweep(&mut self, is_stale: impl Fn(Pid, Nanos) -> bool) {
        self.jobs
            .retain(|key, job| !is_stale(key.pid, job.last_seen));
    }
}

impl TaskJob {
    pub fn is_same(self, other: Self) -> bool {
        self.serial == other.serial
    }
}
