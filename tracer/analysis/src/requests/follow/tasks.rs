//! The work of each goroutine and asyncio task, until it is known which request that was for.
//!
//! A goroutine reads its own request. An asyncio task does not, and is known as a request's task
//! only when it writes the reply.

use super::work::{Suspension, Work};
use crate::accounts::Generations;
use rtrace_model::{CallSite, Nanos, Pid, RuntimeTask, TaskLabel, TaskRuntime};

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
    last_serial: u64,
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

    /// The task that a running task works for: the one that awaits it, the one that started it while
    /// serving its current request, or else itself.
    fn principal(&mut self, pid: Pid, task: &RuntimeTask, now: Nanos) -> TaskKey {
        let key = |label| TaskKey::new(pid, task.runtime, label);
        let own = key(&task.own);
        let Some(creator) = task.started_by().map(key) else {
            return task.awaited_by().map_or(own, key);
        };
        let first_seen = *self.first_seen.entry(own).get_or_insert(now);
        let serves = |key| self.jobs.get(key).filter(|it| it.request.is_some());
        let is_helper = serves(&creator).is_some_and(|it| it.since <= Some(first_seen));
        if is_helper && serves(&own).is_none() {
            creator
        } else {
            own
        }
    }

    /// The job that an event of `task` belongs to, which began at `began`.
    pub fn running(&mut self, pid: Pid, task: &RuntimeTask, began: Nanos) -> (TaskJob, &mut Work) {
        let key = self.principal(pid, task, began);
        let job = self.job(key, began);
        job.since.get_or_insert(began);
        (
            TaskJob {
                key,
                serial: job.serial,
            },
            &mut job.work,
        )
    }

    pub fn suspended(&mut self, key: TaskKey, site: CallSite, now: Nanos) {
        let suspensions = &mut self.job(key, now).suspensions;
        if let Some(last) = suspensions.last_mut().filter(|it| it.site == site) {
            last.to = now;
            return;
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
    }

    /// The work of a job that has not ended, and that may be a request's.
    pub fn work_mut(&mut self, job: TaskJob) -> Option<&mut Work> {
        let found = self.jobs.get_mut(&job.key)?;
        let may_serve = found.request.is_some() || !job.key.is_goroutine();
        (found.serial == job.serial && may_serve).then_some(&mut found.work)
    }

    /// A request was read from the socket `inode` at `read`, by `reader` if a task did that. Whatever
    /// the connection's task did before was not for this request.
    pub fn begin(
        &mut self,
        id: u64,
        inode: u64,
        reader: Option<(Pid, &RuntimeTask)>,
        read: Nanos,
    ) -> Option<TaskJob> {
        let writer = self.writers.get(&inode).copied().flatten();
        let Some((pid, reader)) = reader else {
            self.jobs.remove(&writer?);
            return None;
        };
        let key = |label| TaskKey::new(pid, reader.runtime, label);
        // Go's HTTP server may read a request's first byte in a goroutine that only watches the socket.
        let creator = reader
            .started_by()
            .map(key)
            .filter(|it| Some(*it) == writer);
        let key = creator.unwrap_or(key(&reader.own));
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
