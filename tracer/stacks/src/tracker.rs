//! Tracks address spaces, unwinds each snapshot as it arrives, and keeps the stack until its event
//! does.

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

/// The minimum time between reads of one process's `/proc/PID/maps`, in nanoseconds.
const PROC_MAPS_INTERVAL: u64 = 250_000_000;
/// The most stacks that wait for their events. A stack whose event was lost stays until its
/// thread's next one, so at this limit all are dropped.
const WAITING_LIMIT: usize = 1 << 17;

pub struct StackTracker {
    symbolizer: Symbolizer,
    /// The mapped files that were opened early. `Some` only in a live run, where `/proc` and the
    /// clocks describe the same machine and time as the records.
    pins: Option<Pins>,
    /// Stacks that wait for their events, by thread and kind of event, with the snapshot's time.
    waiting: FxHashMap<(Tid, u16), (u64, Stack)>,
    /// The stacks that submitted io_uring operations, by thread and time. A thread may have many
    /// operations in flight, and they may outlive it.
    submitted: FxHashMap<(Tid, u64), Stack>,
    /// When each process's mappings were last read from `/proc`, because mapping records were
    /// missing.
    proc_maps_read_at: FxHashMap<Pid, u64>,
    /// Processes that get no mapping records: perf events stop following a process when it execs a
    /// set-user-ID program.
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
            proc_maps_read_at: FxHashMap::default(),
            unfollowed: FxHashSet::default(),
            copies: StackCopies::default(),
            addresses: Vec::new(),
            lost: Stack::new([], Some(Truncation::Lost)),
        }
    }

    pub fn symbolizer(&mut self) -> &mut Symbolizer {
        &mut self.symbolizer
    }

    /// Updates the tracker from a record. Call it for every record, in order.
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
                self.proc_maps_read_at.remove(&pid);
                self.unfollowed.remove(&pid);
                self.symbolizer.exec(pid, self.time_of_day(header));
            }
            kind::SPACE_ENDED => self.end(pid),
            record::kind::EXEC => {
                if self.unfollowed.contains(&pid) {
                    self.end(pid);
                }
                // A non-leader thread that execs takes over its leader's tid.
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

    /// Takes the stack of the event in this record, which began at `began`. If the snapshot never
    /// arrived, returns an empty stack marked as lost.
    pub fn take(&mut self, header: &Header, began: u64) -> Stack {
        self.take_if_any(header, began)
            .unwrap_or_else(|| self.lost.clone())
    }

    /// Like [`Self::take`], but returns `None` if the event has no snapshot.
    pub(crate) fn take_if_any(&mut self, header: &Header, began: u64) -> Option<Stack> {
        let (time, stack) = self.waiting.remove(&(Tid(header.task.tid), header.kind))?;
        // A snapshot may be timestamped a nanosecond early, so that it sorts before its event.
        (time.saturating_add(1) >= began).then_some(stack)
    }

    /// The stack that submitted the io_uring operation in this record.
    pub(crate) fn take_submitter(&mut self, header: &Header, submitted: u64) -> Stack {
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
            // A snapshot is timestamped a nanosecond early, so that it sorts before its event.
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
        self.proc_maps_read_at.remove(&pid);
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
        if ends_nowhere && self.pins.is_some() && self.read_proc_maps(header) {
            return self.unwind_once(header, body);
        }
        Some(stack)
    }

    /// Adds a process's mappings from `/proc`, if its `comm` shows that it has not called exec
    /// since the snapshot. Returns whether they were read.
    fn read_proc_maps(&mut self, header: &Header) -> bool {
        let (pid, tid) = (Pid(header.task.pid), Tid(header.task.tid));
        if self
            .proc_maps_read_at
            .get(&pid)
            .is_some_and(|&last| header.time < last.saturating_add(PROC_MAPS_INTERVAL))
        {
            return false;
        }
        let mut mappings = mappings_of(pid, tid);
        let Some(name) = rtrace_kernel::status::name_of(pid, tid) else {
            return false;
        };
        self.proc_maps_read_at.insert(pid, header.time);
        if Some(&name[..]) != header.task.comm.split(|&byte| byte == 0).next() {
            return false;
        }
        if !self.symbolizer.knows(pid) {
            self.unfollowed.insert(pid);
        }
        // Keep the mappings known from records, which are closer in time to the snapshot.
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
