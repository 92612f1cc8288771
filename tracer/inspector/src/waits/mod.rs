//! The stage that has a background thread inspect waits, and inserts its findings among the
//! records.
//!
//! It comes before the unwinder, whose first stack can take seconds on a crowded machine. Reading
//! `/proc` for a sick process may hang, so every wait for the background thread has a time limit.

mod clients;
mod pacing;
mod rounds;
mod row_locks;
mod runtime_locks;

use std::{
    collections::VecDeque,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender},
    thread::Thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rtrace_ebpf::record::{Call, Identity, Wait, call_flag, exit_flag, kind, wait_flag, waker};
use rustc_hash::{FxHashMap, FxHashSet};
use syscalls::Sysno;
use zerocopy::FromBytes;

use self::{
    clients::{ClientDescriptors, ClientWrite},
    rounds::{DatedFinding, InspectionJob},
};
use rtrace_capture::Inspection;
use rtrace_kernel::{inspect::TcpEnds, threads};
use rtrace_model::{Finding, FoundThread, Nanos, Pid, Record, RecordSink, Tid};
use rtrace_stacks::runtimes::RowLocks;
use rtrace_syscall::pieces;

/// The capacity of the queues to and from the background thread.
const QUEUE: usize = 1 << 15;
/// The most futexes and epoll instances of one process that are inspected.
const MOST_INSPECTED: usize = 256;
/// The waker of a wait that is shorter than this many nanoseconds is not inspected.
const LONG_WAIT: u64 = 1_000_000;
/// The least time between two looks at who holds a process's interpreter lock.
const HOLDER_PERIOD: Nanos = Nanos(100_000_000);
/// How long the end of a run waits for the last round.
const LAST_ROUND: Duration = Duration::from_secs(1);
/// How long a record is held back for a finding that explains it, such as what its poll watches.
const PATIENCE: Duration = Duration::from_millis(250);

pub struct InspectorThread {
    depth: Inspection,
    /// `None` once the run has ended.
    jobs: Option<SyncSender<InspectionJob>>,
    handle: Thread,
    findings: Receiver<DatedFinding>,
}

impl InspectorThread {
    pub fn start(depth: Inspection) -> Result<Self> {
        let ((jobs, queued), (found, findings)) =
            (mpsc::sync_channel(QUEUE), mpsc::sync_channel(QUEUE));
        let thread = threads::named("inspect")
            .spawn(move || pacing::run(&queued, found))
            .context(threads::CANNOT_START)?;
        Ok(Self {
            depth,
            jobs: Some(jobs),
            handle: thread.thread().clone(),
            findings,
        })
    }

    fn submit(&self, job: InspectionJob) {
        _ = self.jobs.as_ref().map(|it| it.try_send(job));
    }
}

pub struct Inspector<'a> {
    thread: InspectorThread,
    /// Findings that are dated later than the records so far.
    early: VecDeque<DatedFinding>,
    /// Whether time may have passed since the last record.
    has_paused: bool,
    /// Records are held back for their findings, until the background thread has once been too slow.
    is_prompt: bool,
    blocked: FxHashSet<u32>,
    /// The epoll descriptors and futex addresses that have been inspected, by pid.
    inspected: FxHashMap<u32, FxHashSet<u64>>,
    /// When each process's interpreter lock was last looked for.
    timed_waits: FxHashMap<Pid, Nanos>,
    clients: ClientDescriptors<Option<(u64, TcpEnds)>>,
    next: &'a mut dyn RecordSink,
}

impl<'a> Inspector<'a> {
    pub fn new(thread: InspectorThread, next: &'a mut dyn RecordSink) -> Self {
        Self {
            thread,
            early: VecDeque::new(),
            has_paused: false,
            is_prompt: true,
            blocked: FxHashSet::default(),
            inspected: FxHashMap::default(),
            timed_waits: FxHashMap::default(),
            clients: ClientDescriptors::new(),
            next,
        }
    }

    fn job_for(&mut self, record: &Record<'_>) -> Option<InspectionJob> {
        let header = &record.header;
        let (pid, tid) = (header.task.pid, Tid(header.task.tid));
        match header.kind {
            kind::PLACE => Some(InspectionJob::Traced(tid)),
            kind::EXEC => {
                self.forget(pid);
                None
            }
            kind::EXIT => {
                if header.flags & exit_flag::LAST != 0 {
                    self.forget(pid);
                }
                self.blocked.remove(&tid.0);
                Some(InspectionJob::Gone(tid))
            }
            _ if self.thread.depth == Inspection::Polls => None,
            kind::BLOCKED => {
                let is_on_futex = Sysno::new(header.code as usize) == Some(Sysno::futex);
                let may_be_on_lock = is_on_futex || RowLocks::may_have(&header.task.comm);
                let job = InspectionJob::Blocked {
                    tid,
                    may_be_on_lock,
                };
                self.blocked.insert(tid.0).then_some(job)
            }
            kind::CALL => self
                .blocked
                .remove(&tid.0)
                .then_some(InspectionJob::Returned(tid)),
            kind::WAIT => {
                let (wait, _) = record.split::<Wait>()?;
                let is_named = header.flags & wait_flag::WAKER == waker::TASK
                    || header.flags & wait_flag::HOSTED != 0;
                (is_named && wait.woken.saturating_sub(wait.left) >= LONG_WAIT).then_some(())?;
                let comm = header.task.comm;
                if RowLocks::may_have(&comm) && wait.waker.comm == comm && wait.waker.pid != pid {
                    let backend = FoundThread {
                        pid,
                        tid: tid.0,
                        comm,
                    };
                    self.thread.submit(InspectionJob::Contended(backend));
                }
                Some(InspectionJob::Waker(Tid(wait.waker.tid)))
            }
            _ => None,
        }
    }

    fn forget(&mut self, pid: u32) {
        self.inspected.remove(&pid);
        self.timed_waits.remove(&Pid(pid));
        self.clients.forget(Pid(pid));
        self.thread.submit(InspectionJob::Replaced(Pid(pid)));
    }

    fn submit_due_clients(&mut self, now: Nanos) {
        while let Some((pid, ClientWrite { tid, fd, socket })) = self.clients.next_due(now) {
            if let Some((inode, ends)) = socket.flatten() {
                self.thread.submit(InspectionJob::Ends(inode, ends));
            }
            self.thread.submit(match socket {
                Some(_) => InspectionJob::Client(tid, fd),
                None => InspectionJob::Unanswered(pid, fd),
            });
        }
    }

    /// Has a futex or an epoll instance inspected, the first time that a syscall waits on it, and
    /// the process's runtime with the first of them.
    fn inspect_wait_object(&mut self, record: &Record<'_>) -> Option<()> {
        let header = &record.header;
        if !matches!(header.kind, kind::CALL | kind::BLOCKED)
            || header.flags & call_flag::COMPAT != 0
        {
            return None;
        }
        let (Call { result, .. }, arguments) = record.split()?;
        let ([first, operation, value, timeout], _) =
            <[u64; 4]>::read_from_prefix(arguments).ok()?;
        let (pid, tid) = (Pid(header.task.pid), Tid(header.task.tid));
        let (call, explains_waits) = (
            Sysno::new(header.code as usize)?.name(),
            self.thread.depth == Inspection::Waits,
        );
        if explains_waits && header.kind == kind::CALL {
            let (call, socket) = ((call, first as i32, result), || first_connection(record));
            self.clients
                .observe(record.time(), (pid, tid), call, socket);
        }
        let is_poll = matches!(call, "epoll_wait" | "epoll_pwait" | "epoll_pwait2");
        if !is_poll && (call != "futex" || !explains_waits) {
            return None;
        }
        // Python waits for its interpreter lock on a condition variable, which glibc turns into a
        // FUTEX_WAIT_BITSET with a timeout.
        if !is_poll
            && operation as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET
            && timeout != 0
        {
            self.inspect_timed_wait(record.time(), pid, tid, first);
        }
        let is_lock = matches!(
            (operation as i32 & libc::FUTEX_CMD_MASK, value as u32),
            (libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET, 2) | (libc::FUTEX_LOCK_PI, _)
        );
        // Every program that uses the C++ library wakes a futex when it starts, but few of them wait.
        if !is_poll && !is_lock && operation as i32 & libc::FUTEX_CMD_MASK != libc::FUTEX_WAIT {
            return None;
        }
        let is_first = explains_waits && !self.inspected.contains_key(&pid.0);
        let inspected = self.inspected.entry(pid.0).or_default();
        let is_new =
            (is_poll || is_lock) && inspected.len() < MOST_INSPECTED && inspected.insert(first);
        if is_first {
            self.inspect_now(|pending| InspectionJob::Runtime(tid, pending));
        }
        is_new.then(|| match is_poll {
            true => self.inspect_now(|pending| InspectionJob::Epoll(tid, first as i32, pending)),
            false => self.thread.submit(InspectionJob::Lock(pid, first)),
        })
    }

    fn inspect_timed_wait(&mut self, now: Nanos, pid: Pid, tid: Tid, address: u64) {
        let job = |pending| InspectionJob::TimedWait(pid, tid, address, pending);
        match self.timed_waits.get(&pid) {
            Some(last) if now - *last < HOLDER_PERIOD => return,
            Some(_) => self.thread.submit(job(None)),
            None => self.inspect_now(|pending| job(Some(pending))),
        }
        self.timed_waits.insert(pid, now);
    }

    /// Submits a job, and waits for its result. Otherwise a whole backlog of records could pass
    /// before the result came, and none of them would be explained by it.
    fn inspect_now(&mut self, job: impl FnOnce(Sender<()>) -> InspectionJob) {
        let (pending, answered) = mpsc::channel();
        self.thread.submit(job(pending));
        if self.is_prompt {
            self.thread.handle.unpark();
            self.is_prompt = answered.recv_timeout(PATIENCE) != Err(RecvTimeoutError::Timeout);
            self.has_paused = true;
        }
    }

    fn collect(&mut self) {
        let room = QUEUE.saturating_sub(self.early.len());
        self.early
            .extend(self.thread.findings.try_iter().take(room));
        self.early.make_contiguous().sort_by_key(|it| it.0);
    }

    /// Lets the background thread finish its last round, and passes on all remaining findings.
    fn conclude(&mut self, now: Nanos) -> Result<()> {
        if self.thread.jobs.take().is_some() {
            self.thread.handle.unpark();
            let deadline = Instant::now() + LAST_ROUND;
            while let Some(left) = deadline.checked_duration_since(Instant::now())
                && let Ok(finding) = self.thread.findings.recv_timeout(left)
            {
                self.early.push_back(finding);
            }
        }
        self.pass_on(Nanos(u64::MAX), now)
    }

    /// Passes on the findings that were made by `until`. None is dated later than `now`.
    fn pass_on(&mut self, until: Nanos, now: Nanos) -> Result<()> {
        while let Some((time, thread, finding)) = self.early.pop_front_if(|it| it.0 <= Some(until))
        {
            let body = serde_json::to_vec(&finding)?;
            let mut record =
                Record::about_the_trace(time.unwrap_or(now).min(now), Finding::KIND, &body);
            record.header.task = Identity {
                pid: thread.pid,
                tid: thread.tid,
                comm: thread.comm,
            };
            self.next.record(&record)?;
        }
        Ok(())
    }
}

/// The inode and the addresses of the first Internet socket that a syscall's record describes.
fn first_connection(record: &Record<'_>) -> Option<(u64, TcpEnds)> {
    let arguments = usize::from(record.header.flags & call_flag::ARGS).min(6);
    let captured = record.body.get(size_of::<Call>() + 8 * arguments..)?;
    let mut files = pieces(captured).filter_map(|it| it.file());
    files.find_map(|file| Some((file.stat.inode, file.addresses()?)))
}

impl RecordSink for Inspector<'_> {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if let Some(job) = self.job_for(record) {
            if let InspectionJob::Blocked { .. } = job
                && let Some((inode, ends)) = first_connection(record)
            {
                self.thread.submit(InspectionJob::Ends(inode, ends));
            }
            self.thread.submit(job);
        }
        self.inspect_wait_object(record);
        self.submit_due_clients(record.time());
        if std::mem::take(&mut self.has_paused) {
            self.collect();
        }

        // The syscalls still in progress at the end come last, and the findings must precede them.
        if record.header.kind == kind::CALL && record.header.flags & call_flag::DETACHED != 0 {
            self.conclude(record.time())?;
        }
        self.pass_on(record.time(), record.time())?;
        // This record may have the run's first stack, which can take seconds to unwind.
        self.has_paused = record.header.kind == kind::BLOCKED;
        self.next.record(record)
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.submit_due_clients(now);
        self.has_paused = true;
        self.collect();
        self.pass_on(now, now)?;
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        let passed = self.conclude(now);
        self.next.finish(now).and(passed)
    }
}
