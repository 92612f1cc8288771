//! Follows address spaces, unwinds each snapshot as it comes, and keeps the stack for its event.

use std::time::{Duration, SystemTime};

use rtrace_ebpf::{
    record::{self, Header, exit_flag, uring_flag},
    stack::{BLOCK, Snapshot, kind, snapshot_flag},
};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::FromBytes;

use super::{
    blocks::StackCopies,
    live::LiveThread,
    symbolizer::{Symbolizer, ThreadSnapshot},
};
use rtrace_kernel::{
    clock,
    mappings::{MappedCode, Pins, mappings_of},
};
use rtrace_model::{Nanos, Pid, Stack, Tid, Truncation};

/// How long a process's `/proc` maps are not read again, in nanoseconds.
const RESURVEY: u64 = 250_000_000;
/// Stacks whose event was lost wait until their thread's next. Past this many, the old ones go.
const WAITING_LIMIT: usize = 1 << 17;

pub struct StackTracker {
    symbolizer: Symbolizer,
    /// Only a live run has these. Its records are from this machine, now, so `/proc` and the
    /// clocks can be believed.
    pins: Option<Pins>,
    /// By thread and kind of event, with the time of the snapshot.
    waiting: FxHashMap<(Tid, u16), (u64, Stack)>,
    /// The stacks that submitted io_uring operations, by thread and time. A thread may have many in
    /// flight, and they may outlive it.
    submitted: FxHashMap<(Tid, u64), Stack>,
    /// When the mappings of a process were last taken from `/proc`, for want of records.
    surveyed: FxHashMap<Pid, u64>,
    /// Processes of which no record tells the mappings: perf events do not follow a process through
    /// the exec of a set-user-ID program.
    unfollowed: FxHashSet<Pid>,
    copies: StackCopies,
    addresses: Vec<u64>,
    lost: Stack,
}

impl StackTracker {
    pub fn new(pins: Option<Pins>) -> Self {
        Self {
            symbolizer: Symbolizer::default(),
            pins,
            waiting: FxHashMap::default(),
            submitted: FxHashMap::default(),
            surveyed: FxHashMap::default(),
            unfollowed: FxHashSet::default(),
            copies: StackCopies::default(),
            addresses: Vec::new(),
            lost: Stack::new([], Some(Truncation::Lost)),
        }
    }

    pub fn symbolizer(&mut self) -> &mut Symbolizer {
        &mut self.symbolizer
    }

    /// To be shown every record, in order.
    pub fn observe(&mut self, header: &Header, body: &[u8]) {
        let pid = Pid(header.task.pid);
        match header.kind {
            kind::MAPPING => {
                if let Some(mut mapped) = MappedCode::parse(body) {
                    mapped.pinned = self.pins.as_ref().and_then(|pins| pins.take(&mapped));
                    self.symbolizer.map(pid, mapped);
                }
            }
            kind::SNAPSHOT => {
                let stack = self
                    .unwind(header, body)
                    .unwrap_or_else(|| self.lost.clone());
                self.keep(header, stack);
            }
            other if kind::OF_INTERPRETERS.contains(&other) => {
                for interpreter in &mut self.symbolizer.interpreters {
                    interpreter.observe(header, body);
                }
            }
            kind::STACK_BLOCK => self.copies.patch(header, body),
            kind::SPACE_COPIED => {
                self.symbolizer
                    .fork(Pid(header.code), pid, self.time_of_day(header))
            }
            kind::SPACE_CLEARED => {
                self.surveyed.remove(&pid);
                self.unfollowed.remove(&pid);
                self.symbolizer.exec(pid, self.time_of_day(header));
            }
            kind::SPACE_ENDED => self.end(pid),
            record::kind::EXEC => {
                if self.unfollowed.contains(&pid) {
                    self.end(pid);
                }
                // The thread has taken over its leader's id.
                if let Some(call) = self.waiting.remove(&(Tid(header.code), record::kind::CALL)) {
                    self.waiting
                        .insert((Tid(header.task.tid), record::kind::CALL), call);
                }
            }
            record::kind::EXIT => {
                self.copies.forget(Tid(header.task.tid));
                for &kind in record::kind::EVENTS {
                    self.waiting.remove(&(Tid(header.task.tid), kind));
                }
                if header.flags & exit_flag::LAST != 0 {
                    self.end(pid);
                }
            }
            _ => {}
        }
    }

    /// The stack of the event in this record, which began at `began`. If its snapshot never came,
    /// the stack is empty and says that it was lost.
    pub fn take(&mut self, header: &Header, began: u64) -> Stack {
        self.take_if_any(header, began)
            .unwrap_or_else(|| self.lost.clone())
    }

    /// For an event that need not have had a snapshot.
    pub fn take_if_any(&mut self, header: &Header, began: u64) -> Option<Stack> {
        let (time, stack) = self.waiting.remove(&(Tid(header.task.tid), header.kind))?;
        // A snapshot may be dated a nanosecond early, to put it first.
        (time.saturating_add(1) >= began).then_some(stack)
    }

    /// The stack that submitted the io_uring operation in this record.
    pub fn take_submitter(&mut self, header: &Header, submitted: u64) -> Stack {
        let tid = Tid(header.task.tid);
        let stack = self
            .submitted
            .remove(&(tid, submitted))
            .unwrap_or_else(|| self.lost.clone());
        if header.flags & uring_flag::MORE != 0 {
            // A multishot operation's next completion is timed from this one.
            self.submitted.insert((tid, header.time), stack.clone());
        }
        stack
    }

    fn keep(&mut self, header: &Header, stack: Stack) {
        if header.code == u32::from(record::kind::URING) {
            if self.submitted.len() >= WAITING_LIMIT {
                self.submitted.clear();
            }
            // A snapshot is dated a nanosecond before its event, to put it first.
            self.submitted
                .insert((Tid(header.task.tid), header.time.wrapping_add(1)), stack);
            return;
        }
        if self.waiting.len() >= WAITING_LIMIT {
            self.waiting.clear();
        }
        self.waiting.insert(
            (Tid(header.task.tid), header.code as u16),
            (header.time, stack),
        );
    }

    fn end(&mut self, pid: Pid) {
        self.surveyed.remove(&pid);
        self.unfollowed.remove(&pid);
        self.symbolizer.exit(pid);
    }

    fn time_of_day(&self, header: &Header) -> Option<SystemTime> {
        self.pins.as_ref()?;
        let wall = header.time.checked_add_signed(clock::to_wall())?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(wall))
    }

    fn unwind(&mut self, header: &Header, body: &[u8]) -> Option<Stack> {
        for interpreter in &mut self.symbolizer.interpreters {
            interpreter.select(header);
        }
        let stack = self.unwind_once(header, body)?;
        let ends_nowhere = stack
            .frames()
            .last()
            .is_some_and(|frame| frame.module.is_none());
        if ends_nowhere && self.pins.is_some() && self.survey(header) {
            return self.unwind_once(header, body);
        }
        Some(stack)
    }

    /// Takes a process's mappings from `/proc`, if it still runs the program that it ran then.
    fn survey(&mut self, header: &Header) -> bool {
        let (pid, tid) = (Pid(header.task.pid), Tid(header.task.tid));
        if self
            .surveyed
            .get(&pid)
            .is_some_and(|&last| header.time < last.saturating_add(RESURVEY))
        {
            return false;
        }
        let mut mappings = mappings_of(pid, tid);
        let Some(name) = rtrace_kernel::status::name_of(pid, tid) else {
            return false;
        };
        self.surveyed.insert(pid, header.time);
        if Some(&name[..]) != header.task.comm.split(|&byte| byte == 0).next() {
            return false;
        }
        if !self.symbolizer.knows(pid) {
            self.unfollowed.insert(pid);
        }
        // What the records said is nearer to the time of the snapshot, and stays.
        mappings.retain(|mapped| !self.symbolizer.is_mapped(pid, mapped.range.start));
        for mapped in mappings {
            self.symbolizer.map(pid, mapped);
        }
        true
    }

    fn unwind_once(&mut self, header: &Header, body: &[u8]) -> Option<Stack> {
        let (snapshot, mut rest) = Snapshot::read_from_prefix(body).ok()?;
        self.addresses.clear();
        let mut read = |count: u16| {
            let words = rest
                .split_off(..usize::from(count) * 8)?
                .as_chunks()
                .0
                .iter();
            self.addresses.extend(
                words
                    .map(|&word| u64::from_ne_bytes(word))
                    .take_while(|&word| word != 0),
            );
            Some(self.addresses.len())
        };
        let (kernel_frames, _) = (read(snapshot.kernel_frames)?, read(snapshot.user_frames)?);
        let (kernel_frames, user_frames) = self.addresses.split_at(kernel_frames);
        let is = |flag| header.flags & flag != 0;
        if is(snapshot_flag::IN_BLOCKS) {
            rest = self
                .copies
                .outermost(header, u64::read_from_bytes(rest).ok()? as usize)?;
        }
        let below = if is(snapshot_flag::ROUNDED) {
            snapshot.registers.sp % BLOCK
        } else {
            0
        };
        Some(
            self.symbolizer.stack(&ThreadSnapshot {
                pid: Pid(header.task.pid),
                live: self.pins.as_ref().map(|_| LiveThread {
                    pid: Pid(header.task.pid),
                    tid: Tid(header.task.tid),
                    time: Nanos(header.time),
                }),
                kernel_frames,
                from_program: is(snapshot_flag::FROM_PROGRAM),
                user_frames,
                registers: Some(snapshot.registers).filter(|registers| registers.sp != 0),
                bytes: rest
                    .get(below as usize..snapshot.len as usize)
                    .unwrap_or_default(),
                compat: is(snapshot_flag::COMPAT),
            }),
        )
    }
}
