//! The stage that says where the goroutines and asyncio tasks of busy servers are suspended, again
//! and again while they wait. Its findings have stacks, so it comes after the unwinder.
//!
//! Requests are paired only in a later stage, and with HTTP/2 or a streamed reply no syscall shows
//! that one is unanswered. So any process that reads from sockets is taken to have requests.

mod reader;
mod waits;

use std::{
    mem::offset_of,
    sync::mpsc::{self, Receiver, SyncSender},
};

use anyhow::{Context, Result};
use rtrace_ebpf::{
    piece,
    record::{Call, Fork, Identity, call_flag, exit_flag, kind},
    runtimes::tasks::{CURRENT_TASK, CurrentTask},
};
use rustc_hash::FxHashSet;
use syscalls::Sysno;
use zerocopy::FromBytes;

use self::{
    reader::{Activity, Change, TaskReader},
    waits::{Sighting, key_of},
};
use rtrace_capture::Targets;
use rtrace_kernel::threads;
use rtrace_model::{Finding, FoundThread, Nanos, Pid, Record, RecordSink};
use rtrace_syscall::pieces;

/// How much of the trace's time one message to the background thread covers.
const BATCH: Nanos = Nanos(20_000_000);
/// The capacity of the queues to and from the background thread.
const BATCHES: usize = 256;
const SIGHTINGS: usize = 1 << 15;

/// The stage's state. The background thread ends when this is dropped, and is never waited for,
/// because reading a sick process may hang.
pub struct Suspensions {
    activity: SyncSender<Activity>,
    sightings: Receiver<(FoundThread, Sighting)>,
    /// What the records since `last_sent` have shown. `noted` keeps repeats out of that.
    changes: Vec<(Pid, Change)>,
    noted: FxHashSet<(Pid, Change)>,
    last_sent: Nanos,
    /// The next sighting, if it is dated later than the records so far.
    early: Option<(FoundThread, Sighting)>,
}

impl Suspensions {
    /// `launching` is the command, if that is traced.
    pub fn start(targets: &Targets, launching: Option<Pid>) -> Result<Self> {
        let (activity, news) = mpsc::sync_channel(BATCHES);
        let (found, sightings) = mpsc::sync_channel(SIGHTINGS);
        // On a whole machine, only the processes that turn out to poll are read.
        let running = match targets.is_system_wide() {
            true => Vec::new(),
            false => targets.running_processes(),
        };
        threads::named("tasks")
            .spawn(move || TaskReader::new(running, launching, found).run(&news))
            .context(threads::CANNOT_START)?;
        Ok(Self {
            activity,
            sightings,
            changes: Vec::new(),
            noted: FxHashSet::default(),
            last_sent: Nanos(0),
            early: None,
        })
    }

    fn note(&mut self, pid: Pid, change: Change) {
        if matches!(change, Change::Began | Change::Exited) || self.noted.insert((pid, change)) {
            self.changes.push((pid, change));
        }
    }

    fn observe(&mut self, record: &Record<'_>) -> Option<()> {
        let (header, pid) = (&record.header, Pid(record.header.task.pid));
        match header.kind {
            kind::EXEC => self.note(pid, Change::Began),
            kind::FORK => {
                let child = Pid(record.split::<Fork>()?.0.child_pid);
                (child != pid).then(|| self.note(child, Change::Began));
            }
            kind::EXIT if header.flags & exit_flag::LAST != 0 => self.note(pid, Change::Exited),
            // The task follows the time of its event.
            CURRENT_TASK => self.note(pid, ran(record.body.get(8..)?)?),
            kind::CALL | kind::BLOCKED | kind::PART if header.flags & call_flag::COMPAT == 0 => {
                self.observe_call(pid, record)?;
            }
            _ => {}
        }
        Some(())
    }

    fn observe_call(&mut self, pid: Pid, record: &Record<'_>) -> Option<()> {
        let (call, rest) = record.split::<Call>()?;
        let name = Sysno::new(record.header.code as usize)?.name();
        if matches!(name, "epoll_wait" | "epoll_pwait" | "epoll_pwait2") {
            self.note(pid, Change::Polled);
        }
        let is_read = matches!(name, "read" | "readv" | "recvfrom" | "recvmsg");
        let has_data = is_read && (call.result > 0 || record.header.kind == kind::PART);
        let arguments = usize::from(record.header.flags & call_flag::ARGS).min(6);
        for found in pieces(rest.get(8 * arguments..)?) {
            if found.kind == piece::kind::CURRENT_TASK {
                self.note(pid, ran(found.bytes)?);
            } else if has_data && found.file().is_some_and(|it| it.socket().is_some()) {
                self.note(pid, Change::Received);
            }
        }
        Some(())
    }

    /// Sends what the records have shown to the background thread.
    fn send_activity(&mut self, now: Nanos) {
        let changes = std::mem::take(&mut self.changes);
        _ = self.activity.try_send(Activity {
            until: now,
            changes,
        });
        self.noted.clear();
        self.last_sent = now;
    }

    /// Passes on the sightings that were made by `now`.
    fn pass_on(&mut self, now: Nanos, next: &mut dyn RecordSink) -> Result<()> {
        if now - self.last_sent >= BATCH {
            self.send_activity(now);
        }
        while let Some((process, sighting)) = self.next_until(now) {
            let body = serde_json::to_vec(&Finding::Suspended(sighting.task))?;
            let mut record = Record::about_the_trace(sighting.time, Finding::KIND, &body);
            let FoundThread { pid, tid, comm } = process;
            record.header.task = Identity { pid, tid, comm };
            record.stack = Some(&sighting.stack);
            next.record(&record)?;
        }
        Ok(())
    }

    fn next_until(&mut self, now: Nanos) -> Option<(FoundThread, Sighting)> {
        self.early = self.early.take().or_else(|| self.sightings.try_recv().ok());
        self.early.take_if(|it| it.1.time <= now)
    }
}

/// `sent` is the start of a `CurrentTask`. A goroutine's ends before the address.
fn ran(sent: &[u8]) -> Option<Change> {
    let word = |offset: usize| {
        let (word, _) = u64::read_from_prefix(sent.get(offset..)?).ok()?;
        Some(word).filter(|&it| it != 0)
    };
    let id = word(offset_of!(CurrentTask, number));
    let address = word(offset_of!(CurrentTask, address));
    id.or(address).map(|_| Change::Ran(key_of(id, address)))
}

/// Without `suspensions`, this passes records on unchanged.
pub struct WithSuspensions<'a, S> {
    pub suspensions: Option<Suspensions>,
    pub next: &'a mut S,
}

impl<S: RecordSink> RecordSink for WithSuspensions<'_, S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if let Some(suspensions) = &mut self.suspensions {
            suspensions.observe(record);
            suspensions.pass_on(record.time(), self.next)?;
        }
        self.next.record(record)
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        if let Some(suspensions) = &mut self.suspensions {
            suspensions.pass_on(now, self.next)?;
        }
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        let passed = (self.suspensions.take()).map_or(Ok(()), |mut it| it.pass_on(now, self.next));
        self.next.finish(now).and(passed)
    }
}
