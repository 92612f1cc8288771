//! What the beginning and the end of a request mean for the tasks and trails that are being followed.

use std::sync::Arc;

use super::{
    follower::{Current, Follower},
    tasks::{Reader, TaskJob, TaskKey},
    trails::Trail,
    work::{Suspension, Work},
};
use crate::requests::sent::Sent;
use rtrace_model::{Event, Nanos};

/// What has been followed of one open request.
#[derive(Default)]
pub struct Followed {
    pub root: u64,
    /// When a served request was read.
    read: Nanos,
    /// The job that read the request, sent it, or wrote some of its reply.
    job: Option<TaskJob>,
    trail: Option<Box<Trail>>,
    /// For a stream, the goroutine that read it.
    reader: Option<TaskKey>,
}

/// How a served request shares its connection.
pub enum Place {
    Alone,
    Stream,
    /// It is pipelined, or came in a datagram.
    Other,
}

/// All that was done for a served request.
#[derive(Default)]
pub struct Found {
    pub work: Work,
    pub suspensions: Vec<Suspension>,
    /// `work` has the request's time, and not only the requests that were sent for it.
    pub is_timed: bool,
    /// Some of its CPU time is known to be missing.
    pub has_gap: bool,
    /// The request came in one read with others, so this holds only if its reply went out alone.
    pub is_shared: bool,
}

impl Followed {
    /// For a sent request, the parent in whose first callback it was sent. That needs no confirmation.
    pub fn direct_parent(&self) -> Option<u64> {
        Some(self.trail.as_ref().filter(|it| it.is_direct)?.root)
    }
}

impl Follower {
    /// A served request was read at `read`.
    pub fn begin_served(
        &mut self,
        id: u64,
        inode: u64,
        event: &Event<'_>,
        read: Nanos,
        place: Place,
    ) -> Followed {
        let mut followed = Followed {
            root: id,
            read,
            ..Followed::default()
        };
        let Some(Current { pid, tid, .. }) = self.current else {
            return followed;
        };
        let reader = event.runtime_task.map(|it| Reader::new(pid, it));
        let reader = reader.or_else(|| self.tasks.last_reader(inode));
        match place {
            Place::Alone => followed.job = self.tasks.begin(id, inode, reader, read),
            Place::Stream => {
                followed.reader = reader.and_then(|it| self.tasks.begin_stream(id, it, read))
            }
            Place::Other => {}
        }
        match self.pending().and_then(|it| it.fresh(inode)) {
            Some(trail) => (followed.root, trail.is_shared) = (trail.root, true),
            None => self.continue_served(&followed, inode),
        }
        if let Some((job, thread)) = followed.job.zip(self.threads.get_mut(tid)) {
            let read_it = thread
                .last_task
                .as_mut()
                .filter(|it| Some(it.0) == reader.map(|it| it.own));
            read_it.into_iter().for_each(|it| it.1 = job);
            self.tasks
                .work_mut(job)
                .into_iter()
                .for_each(|it| it.resume(tid, read));
        }
        followed
    }

    /// The current event has read some of a served request.
    pub fn continue_served(&mut self, followed: &Followed, inode: u64) {
        if let Some((Current { tid, now, .. }, pending)) = self.current.zip(self.pending()) {
            let trail = Trail {
                root: followed.root,
                ..Trail::default()
            };
            pending.take_up(inode, trail, tid, now);
        }
    }

    pub fn begin_sent(&mut self, inode: u64) -> Followed {
        let connected = self.connecting.remove(&inode).flatten().map(|it| it.2);
        let now = self.current.map_or(Nanos(0), |it| it.now);
        let trail = connected.or_else(|| self.pending()?.send(now));
        Followed {
            job: self.current.and_then(|it| it.job),
            trail: trail.map(Box::new),
            ..Followed::default()
        }
    }

    /// Whether a sent request may turn out to have a parent.
    pub fn may_have_parent(&mut self, followed: &Followed) -> bool {
        followed.trail.is_some()
            || followed
                .job
                .is_some_and(|it| self.tasks.work_mut(it).is_some())
    }

    /// The current event has read the reply to a sent request, or has given up on it. `inode` is its
    /// socket's.
    pub fn answered(&mut self, followed: &Followed, inode: u64, sent: &Arc<Sent>) {
        if let Some(work) = followed.job.and_then(|it| self.tasks.work_mut(it)) {
            work.sent.push(sent.clone());
        }
        if let Some(trail) = &followed.trail
            && let Some((Current { tid, now, .. }, pending)) = self.current.zip(self.pending())
        {
            let mut trail = Trail::clone(trail);
            trail.work.sent.push(sent.clone());
            pending.take_up(inode, trail, tid, now);
        }
    }

    /// The current event has written some of the reply to a served request, or all of it.
    pub fn replied(&mut self, followed: &mut Followed, is_whole: bool) {
        let Some(Current { now, job, .. }) = self.current else {
            return;
        };
        followed.job = followed.job.or(job);
        let trail = self
            .pending()
            .and_then(|it| it.reply((followed.root, followed.read), is_whole, now));
        let sent = |it: &Trail| it.work.sent.iter().count();
        if let Some(trail) =
            trail.filter(|it| followed.trail.as_deref().map(sent) <= Some(sent(it)))
        {
            followed.trail = Some(trail.into());
        }
    }

    /// Ends a served request.
    pub fn end_served(&mut self, followed: Followed, id: u64, inode: u64) -> Found {
        for work in followed
            .job
            .map(|it| self.threads.recall(it))
            .unwrap_or_default()
        {
            self.tasks.credit(&mut { followed.job }, &work);
        }
        let job = followed
            .job
            .and_then(|it| self.tasks.end(it, id, inode, followed.read));
        let now = self.current.map_or(Nanos(u64::MAX), |it| it.now);
        let handler = followed
            .reader
            .and_then(|it| self.tasks.end_stream(id, it, now));
        let (job, mut found) = (job.or(handler), Found::default());
        if let Some(trail) = followed.trail {
            // Where the reply names a task, the thread's time may have been any task's.
            found.is_timed = followed.job.is_none() && !trail.is_shared;
            found.has_gap = trail.has_gap && job.is_none();
            (found.work, found.is_shared) = (trail.work, trail.is_shared);
        }
        if let Some(job) = job {
            let sent = std::mem::replace(&mut found.work, job.work).sent;
            found.work.sent.unite(sent);
            (found.suspensions, found.is_timed) = (job.suspensions, true);
        }
        found.is_timed &= self.has_waits;
        found
    }
}
