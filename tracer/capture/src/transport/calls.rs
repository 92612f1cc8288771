//! Does for a syscall's record what the eBPF programs cannot: it fills in arguments from pages that
//! were never touched, and puts the syscall before the signals that it raised. It also marks the
//! signals of the OOM killer, which the programs learn of only after they have sent them.

use anyhow::Result;
use rtrace_ebpf::{
    record::{Call, Header, call_flag, kind, signal_flag},
    stack,
};

use super::pristine::PristinePages;
use rtrace_model::{Nanos, Pid, Record, RecordSink};

/// How long a signal waits for its syscall's record, which a filter in the kernel may have dropped.
const PATIENCE: Nanos = Nanos(200_000_000);
/// The most signals that wait at once. Any more are passed on as they come.
const MOST_HELD: usize = 256;

pub struct CallFinisher<'a, S> {
    pages: PristinePages,
    /// Signals whose syscall has not returned yet: at most one for each thread.
    held: Vec<(Header, Vec<u8>)>,
    /// The thread that the OOM killer has signalled, and that signal's time, until its record comes.
    oom_kill: Option<(u32, u64)>,
    next: &'a mut S,
}

impl<'a, S: RecordSink> CallFinisher<'a, S> {
    pub fn new(next: &'a mut S) -> Self {
        Self {
            pages: PristinePages::default(),
            held: Vec::new(),
            oom_kill: None,
            next,
        }
    }

    fn release(&mut self, is_due: impl Fn(&Header) -> bool) -> Result<()> {
        self.held
            .extract_if(.., |(header, _)| is_due(header))
            .try_for_each(|(header, body)| self.next.record(&Record::new(header, &body)))
    }

    #[cold]
    fn finish_record(&mut self, record: &Record<'_>) -> Result<()> {
        let mut header = record.header;
        if header.kind == kind::OOM_VICTIM {
            self.oom_kill = Some((header.task.tid, header.time + 1));
            return Ok(());
        }
        let is_own = |signal: &Header| signal.task.tid == record.header.task.tid;
        let call = record.split::<Call>().filter(|_| header.kind == kind::CALL);
        // The unwinder keeps one stack for a thread's next signal, so a new one ends the wait too.
        match (header.kind, call) {
            (_, Some((call, _))) => self.release(|it| is_own(it) && it.time < call.entered)?,
            (kind::SIGNAL | kind::EXIT, _) => self.release(is_own)?,
            (stack::kind::SNAPSHOT, _) if header.code == u32::from(kind::SIGNAL) => {
                self.release(is_own)?
            }
            _ => {}
        }
        if is_of_own_call(&header) && self.held.len() < MOST_HELD {
            self.held.push((header, record.body.to_vec()));
            return Ok(());
        }
        let signal = (header.kind == kind::SIGNAL).then_some((header.task.tid, header.time));
        if self.oom_kill.take_if(|it| Some(*it) == signal).is_some() {
            header.flags |= signal_flag::OOM_KILL;
            return self.next.record(&Record::new(header, record.body));
        }
        let Some((_, rest)) = call else {
            return self.next.record(record);
        };
        let args = usize::from(header.flags & call_flag::ARGS) * size_of::<u64>();
        match rest.get(args..).filter(|_| is_pristine(&header)) {
            None => self.next.record(record)?,
            Some(pieces) => {
                let mut body = record.body[..record.body.len() - pieces.len()].to_vec();
                let pid = Pid(header.task.pid);
                self.pages.complete(pid, header.time, pieces, &mut body);
                header.flags &= !call_flag::PRISTINE;
                self.next.record(&Record::new(header, &body))?;
            }
        }
        self.release(is_own)
    }
}

#[inline]
fn is_pristine(header: &Header) -> bool {
    header.kind == kind::CALL && header.flags & call_flag::PRISTINE != 0
}

#[inline]
fn is_of_own_call(header: &Header) -> bool {
    header.kind == kind::SIGNAL && header.flags & signal_flag::OWN_CALL != 0
}

impl<S: RecordSink> RecordSink for CallFinisher<'_, S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let is_signal = matches!(record.header.kind, kind::SIGNAL | kind::OOM_VICTIM);
        if is_pristine(&record.header) || is_signal || !self.held.is_empty() {
            return self.finish_record(record);
        }
        self.next.record(record)
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.pages.close();
        self.release(|signal| Nanos(signal.time) + PATIENCE < now)?;
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        let released = self.release(|_| true);
        self.next.finish(now).and(released)
    }
}
