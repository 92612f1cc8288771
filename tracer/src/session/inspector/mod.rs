//! The stage that asks a thread of its own to look into waits, and puts what that finds among the
//! records. A look at a sick process may hang, so nothing waits for it but the end, briefly.

mod rounds;

use std::{
    collections::VecDeque,
    sync::mpsc::{self, Receiver, SyncSender},
    thread::Thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rtrace_ebpf::record::{Call, Identity, Wait, call_flag, exit_flag, kind, wait_flag, waker};
use rustc_hash::{FxHashMap, FxHashSet};
use syscalls::Sysno;
use zerocopy::FromBytes;

use self::rounds::{DatedFinding, Question};
use crate::{
    capture::Inspection,
    kernel::threads,
    model::{Finding, Nanos, Pid, Record, RecordSink, Tid},
};

/// The most questions or findings on their way.
const QUEUE: usize = 1 << 15;
/// The most futexes and epoll instances of one process that are asked about.
const MOST_ASKED: usize = 256;
/// Whoever ends a shorter wait is not looked at.
const LONG_WAIT: u64 = 1_000_000;
/// How long the end of a run waits for the last round.
const LAST_ROUND: Duration = Duration::from_secs(1);

pub struct Inspector<'a> {
    depth: Inspection,
    /// `None` once the run has ended.
    questions: Option<SyncSender<Question>>,
    thread: Thread,
    findings: Receiver<DatedFinding>,
    /// Those that are later than the records so far.
    early: VecDeque<DatedFinding>,
    has_paused: bool,
    blocked: FxHashSet<u32>,
    /// Descriptors and addresses, by process.
    asked: FxHashMap<u32, FxHashSet<u64>>,
    next: &'a mut dyn RecordSink,
}

impl<'a> Inspector<'a> {
    pub fn start(depth: Inspection, next: &'a mut dyn RecordSink) -> Result<Self> {
        let ((questions, asked), (found, findings)) =
            (mpsc::sync_channel(QUEUE), mpsc::sync_channel(QUEUE));
        let thread = threads::named("inspect")
            .spawn(move || rounds::run(&asked, found))
            .context(threads::CANNOT_START)?;
        Ok(Self {
            depth,
            questions: Some(questions),
            thread: thread.thread().clone(),
            findings,
            early: VecDeque::new(),
            has_paused: false,
            blocked: FxHashSet::default(),
            asked: FxHashMap::default(),
            next,
        })
    }

    fn question(&mut self, record: &Record<'_>) -> Option<Question> {
        let header = &record.header;
        let (pid, tid) = (header.task.pid, Tid(header.task.tid));
        match header.kind {
            kind::PLACE => Some(Question::Traced(tid)),
            kind::EXEC => self.asked.remove(&pid).and(None),
            kind::EXIT => {
                if header.flags & exit_flag::LAST != 0 {
                    self.asked.remove(&pid);
                }
                self.blocked.remove(&tid.0);
                Some(Question::Gone(tid))
            }
            _ if self.depth == Inspection::Polls => None,
            kind::BLOCKED => self.blocked.insert(tid.0).then_some(Question::Blocked(tid)),
            kind::CALL => self
                .blocked
                .remove(&tid.0)
                .then_some(Question::Returned(tid)),
            kind::WAIT => {
                let (wait, _) = record.split::<Wait>()?;
                let is_named = header.flags & wait_flag::WAKER == waker::TASK
                    || header.flags & wait_flag::HOSTED != 0;
                (is_named && wait.woken.saturating_sub(wait.left) >= LONG_WAIT)
                    .then_some(Question::Waker(Tid(wait.waker.tid)))
            }
            _ => None,
        }
    }

    /// About a futex or an epoll instance that has not been met before.
    fn question_of_call(&mut self, record: &Record<'_>) -> Option<Question> {
        let header = &record.header;
        if !matches!(header.kind, kind::CALL | kind::BLOCKED)
            || header.flags & call_flag::COMPAT != 0
        {
            return None;
        }
        let ([first, operation, value], _) =
            <[u64; 3]>::read_from_prefix(record.split::<Call>()?.1).ok()?;
        let (pid, tid) = (Pid(header.task.pid), Tid(header.task.tid));
        let question = match Sysno::new(header.code as usize)?.name() {
            "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => Question::Epoll(tid, first as i32),
            "futex" if self.depth == Inspection::Waits => {
                match (operation as i32 & libc::FUTEX_CMD_MASK, value as u32) {
                    (libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET, 2) | (libc::FUTEX_LOCK_PI, _) => {
                        Question::Lock(pid, first)
                    }
                    _ => return None,
                }
            }
            _ => return None,
        };
        let asked = self.asked.entry(pid.0).or_default();
        (asked.len() < MOST_ASKED && asked.insert(first)).then_some(question)
    }

    fn collect(&mut self) {
        let room = QUEUE.saturating_sub(self.early.len());
        self.early.extend(self.findings.try_iter().take(room));
        self.early.make_contiguous().sort_by_key(|it| it.0);
    }

    /// Has what is still asked answered, and passes all on.
    fn conclude(&mut self, now: Nanos) -> Result<()> {
        if self.questions.take().is_some() {
            self.thread.unpark();
            let deadline = Instant::now() + LAST_ROUND;
            while let Some(left) = deadline.checked_duration_since(Instant::now())
                && let Ok(finding) = self.findings.recv_timeout(left)
            {
                self.early.push_back(finding);
            }
        }
        self.pass_on(Nanos(u64::MAX), now)
    }

    /// Passes on the findings that were made by `until`, as of `now`.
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

impl RecordSink for Inspector<'_> {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if std::mem::take(&mut self.has_paused) {
            self.collect();
        }
        // The calls that are in progress at the end come last, and need the findings first.
        if record.header.kind == kind::CALL && record.header.flags & call_flag::DETACHED != 0 {
            self.conclude(record.time())?;
        }
        self.pass_on(record.time(), record.time())?;
        for question in [self.question(record), self.question_of_call(record)]
            .into_iter()
            .flatten()
        {
            _ = self.questions.as_ref().map(|it| it.try_send(question));
        }
        self.next.record(record)
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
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
