//! The pipeline stage that turns snapshots and mappings into a finished stack on each event's
//! record. Only this stage reads binaries. Recordings are written after it, so they hold finished
//! stacks.

use anyhow::Result;
use rtrace_ebpf::{
    heap::HeapCall,
    record::{Call, Fault, Uring, Wait, call_flag, kind},
    stack::{self, Snapshot},
    uprobe::{HeapChange, ending},
};
use zerocopy::FromBytes;

use super::{elf::debuginfod::Debuginfod, runtimes::InterpreterSetup, tracker::StackTracker};
use rtrace_kernel::mappings::Pins;
use rtrace_model::{LateNames, Nanos, Pid, Record, RecordSink, Stack, Truncation};

pub struct Unwinder<'a, C> {
    stacks: StackTracker,
    /// The launched command's pid, until its exec. Its user frames are rtrace's until then, and are
    /// dropped.
    launching: Option<Pid>,
    /// Whether samples come with snapshots. Those that only name a runtime's task do not.
    has_samples: bool,
    /// Whether a snapshot has arrived for a syscall that a task scan found blocked.
    has_blocked: bool,
    /// Whether a snapshot has arrived for a signal. A run may take stacks only of crashes.
    has_signals: bool,
    /// Whether a snapshot has arrived for any other event.
    has_others: bool,
    /// Whether a fault, which then has no snapshot, gets the one frame of its instruction.
    names_faults: bool,
    next: &'a mut C,
}

impl<'a, C: RecordSink> Unwinder<'a, C> {
    pub fn new(
        pins: Pins,
        server: Option<Debuginfod>,
        interpreters: &InterpreterSetup,
        launching: Option<Pid>,
        names_faults: bool,
        next: &'a mut C,
    ) -> Self {
        // Generated code is not named for faults, so no virtual machine's memory is copied for them.
        if !names_faults {
            interpreters.watch_virtual_machines(&pins);
        }
        let mut stacks = StackTracker::new(Some(pins));
        stacks.symbolizer().use_debuginfod(server);
        stacks.symbolizer().use_interpreters(interpreters);
        Self {
            stacks,
            launching,
            has_samples: !interpreters.hides_stacks,
            has_blocked: false,
            has_signals: false,
            has_others: false,
            names_faults,
            next,
        }
    }

    fn place_of_fault(&mut self, record: &Record<'_>) -> Option<Stack> {
        let pid = Some(Pid(record.header.task.pid)).filter(|it| self.launching != Some(*it))?;
        let (fault, _) = record.split::<Fault>()?;
        self.stacks.symbolizer().place_in_file(pid, fault.ip)
    }

    fn observe(&mut self, record: &Record<'_>) {
        let is_launching = self.launching == Some(Pid(record.header.task.pid));
        if is_launching && record.header.kind == stack::kind::SNAPSHOT {
            let mut body = record.body.to_vec();
            if let Ok((snapshot, _)) = Snapshot::mut_from_prefix(&mut body) {
                (snapshot.registers.sp, snapshot.user_frames) = (0, 0);
            }
            return self.stacks.observe(&record.header, &body);
        }
        if is_launching && record.header.kind == kind::EXEC {
            self.launching = None;
        }
        self.stacks.observe(&record.header, record.body);
    }
}

impl<C: RecordSink> RecordSink for Unwinder<'_, C> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.stacks
            .symbolizer()
            .keeper
            .reach(Nanos(record.header.time));
        self.observe(record);
        if stack::kind::ALL.contains(&record.header.kind) {
            if record.header.kind == stack::kind::SNAPSHOT {
                match record.header.code as u16 {
                    kind::SAMPLE => self.has_samples = true,
                    kind::BLOCKED => self.has_blocked = true,
                    kind::SIGNAL => self.has_signals = true,
                    _ => self.has_others = true,
                }
            }
            return Ok(());
        }
        let is_wanted = match record.header.kind {
            kind::SAMPLE => self.has_samples,
            kind::BLOCKED => self.has_blocked || self.has_others,
            kind::SIGNAL => self.has_signals,
            _ => self.has_others,
        };
        let stack = match record.header.kind {
            kind::FAULT if self.names_faults => self.place_of_fault(record),
            _ if is_wanted => stack_of(&mut self.stacks, record),
            _ => None,
        };
        self.next.record(&Record {
            stack: stack.as_ref(),
            ..*record
        })
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.stacks.symbolizer().keeper.reach(now);
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        let told = self
            .stacks
            .symbolizer()
            .finish()
            .iter()
            .try_for_each(|(pid, frame)| {
                let body = LateNames::body(frame);
                let mut record = Record::about_the_trace(now, LateNames::KIND, &body);
                record.header.task.pid = pid.0;
                self.next.record(&record)
            });
        self.next.finish(now).and(told)
    }
}

fn stack_of(stacks: &mut StackTracker, record: &Record<'_>) -> Option<Stack> {
    let header = &record.header;
    // When the event began, and whether it must have had a snapshot.
    let (began, is_due) = match header.kind {
        // A task scan takes its snapshot just before it timestamps its record.
        kind::CALL | kind::BLOCKED => {
            let began = record.split::<Call>()?.0.entered;
            let is_instant =
                began == 0 && header.kind == kind::CALL && header.flags & call_flag::DETACHED == 0;
            (
                if is_instant { header.time } else { began },
                header.flags & call_flag::UNFINISHED == 0,
            )
        }
        kind::WAIT => (record.split::<Wait>()?.0.left, false),
        kind::SIGNAL => (header.time, false),
        kind::FUNCTION => (header.time, header.flags & ending::MASK != ending::NEVER),
        kind::HEAP => {
            // A release must leave the stack for the allocation that the same call makes.
            let (_, rest) = record.split::<HeapChange>().filter(|it| it.0.weight != 0)?;
            let entered = HeapCall::read_from_prefix(rest).ok()?.0.entered;
            (if entered == 0 { header.time } else { entered }, true)
        }
        kind::PROBE => (header.time, header.task.comm[0] != 0),
        kind::FAULT | kind::SAMPLE => (header.time, true),
        kind::URING => {
            let submitted = record.split::<Uring>()?.0.submitted;
            return Some(stacks.take_submitter(header, submitted));
        }
        // Any other event gets the stack that its program sent, if it sent one.
        other if kind::is_event(other) => (0, false),
        _ => return None,
    };
    stacks
        .take_if_any(header, began)
        .or_else(|| is_due.then(|| Stack::new([], Some(Truncation::Lost))))
}
