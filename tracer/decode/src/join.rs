//! Joins each record with state from earlier records: the first parts of a long syscall, the task's
//! container, probe formats and wall-clock steps. Records must arrive in order.

use std::sync::Arc;

use rtrace_ebpf::{
    record::{Clock, Identity, Place, call_flag, kind},
    runtimes::tasks::CURRENT_TASK,
};
use rustc_hash::FxHashMap;

use super::{
    calls,
    current_task::AnnouncedTasks,
    parts::CallParts,
    probe::{Description, Descriptions},
    wall::WallClock,
};
use rtrace_model::{Comm, EventType, Nanos, Pid, Record, Run, Task, Tid, container_id};

/// A record with all the context needed to decode it.
pub struct JoinedRecord<'a> {
    pub record: &'a Record<'a>,
    pub task: Option<&'a Task>,
    /// All of a syscall's pieces, if some of them arrived in earlier records. For a wait or a sample,
    /// the bytes of its runtime's task.
    pub pieces: Option<&'a [u8]>,
    pub clock: &'a WallClock,
    /// The format of the tracepoint, function or static probe that the record comes from.
    pub format: Option<&'a Arc<Description>>,
}

pub struct RecordJoiner {
    threads: KnownThreads,
    clock: WallClock,
    formats: Descriptions,
}

impl RecordJoiner {
    pub fn new(run: &Run) -> Self {
        Self {
            threads: KnownThreads::default(),
            clock: WallClock::new(run),
            formats: Descriptions::default(),
        }
    }

    pub fn clock(&self) -> &WallClock {
        &self.clock
    }

    /// The wall-clock time at `time`, since the Unix epoch.
    pub fn wall(&self, time: Nanos) -> Nanos {
        self.clock.at(time)
    }

    /// Calls `take` with the joined record, unless the record is damaged or only provides context
    /// for later ones.
    #[inline]
    pub fn join<T>(
        &mut self,
        record: &Record<'_>,
        take: impl FnOnce(&JoinedRecord<'_>) -> Option<T>,
    ) -> Option<T> {
        let header = &record.header;
        if header.kind == kind::CLOCK {
            let (Clock { to_wall }, _) = record.split()?;
            self.clock.step(record.time(), to_wall);
            return None;
        }
        if matches!(header.kind, kind::PROBE_FORMAT | kind::FUNCTION_FORMAT) {
            self.formats.add(record);
            return None;
        }
        let format = self.formats.of(record);
        let bare = JoinedRecord {
            record,
            format,
            task: None,
            pieces: None,
            clock: &self.clock,
        };
        let has_task = EventType::of_record(header.kind).is_some()
            || matches!(
                header.kind,
                kind::PART | kind::PLACE | kind::FUNCTION_ENTRY | CURRENT_TASK
            );
        if !has_task {
            return take(&bare);
        }
        if header.kind == kind::EXEC {
            self.threads.take_over(Tid(header.code), &header.task);
        }
        let thread = self.threads.of(&header.task);
        let mut pieces = None;
        match header.kind {
            CURRENT_TASK => {
                thread.announced.add(record);
                return None;
            }
            kind::WAIT | kind::SAMPLE | kind::PLAINTEXT => pieces = thread.announced.of(record),
            kind::PLACE => thread.place(&record.split()?.0),
            // The call returned while the trace was ending, and was already shown as detached.
            kind::CALL | kind::BLOCKED | kind::PART if thread.is_detached => return None,
            kind::CALL | kind::BLOCKED | kind::PART => {
                let (call, _, own) = calls::split(record)?;
                let id = (call.entered, header.code);
                // If a call began before the trace, only its first `BLOCKED` record has its
                // arguments, so keep them.
                let is_first_sight = header.kind == kind::BLOCKED && call.entered == 0;
                if header.kind == kind::PART || is_first_sight || thread.parts.belong_to(id) {
                    pieces = Some(thread.parts.add(id, own));
                }
                if header.kind == kind::PART {
                    return None;
                }
            }
            _ => {}
        }
        let taken = take(&JoinedRecord {
            task: Some(&thread.task),
            pieces,
            ..bare
        });
        if header.kind == kind::CALL {
            thread.parts.clear();
            thread.is_detached = header.flags & call_flag::DETACHED != 0;
        } else if header.kind == kind::EXIT {
            self.threads.forget(Tid(header.task.tid));
        }
        taken
    }
}

#[derive(Default)]
struct KnownThreads(FxHashMap<Tid, KnownThread>);

#[derive(Default)]
struct KnownThread {
    task: Task,
    parts: CallParts,
    announced: AnnouncedTasks,
    is_detached: bool,
}

impl KnownThreads {
    #[inline]
    fn of(&mut self, identity: &Identity) -> &mut KnownThread {
        let thread = self.0.entry(Tid(identity.tid)).or_default();
        let task = &mut thread.task;
        (task.pid, task.tid, task.comm) =
            (Pid(identity.pid), Tid(identity.tid), Comm(identity.comm));
        thread
    }

    fn forget(&mut self, tid: Tid) {
        self.0.remove(&tid);
    }

    /// Moves a thread's pending parts to its new id: a thread that calls exec takes its leader's
    /// id.
    fn take_over(&mut self, former: Tid, identity: &Identity) {
        if former != Tid(identity.tid)
            && let Some(thread) = self.0.remove(&former)
        {
            self.of(identity).parts = thread.parts;
        }
    }
}

impl KnownThread {
    fn place(&mut self, place: &Place) {
        let inner = (Pid(place.inner_pid), Tid(place.inner_tid));
        self.task.inner = Some(inner).filter(|inner| *inner != (self.task.pid, self.task.tid));
        let names = place
            .cgroups
            .iter()
            .filter_map(|name| name.split(|byte| *byte == 0).next());
        self.task.container = names.filter_map(container_id).next().map(Into::into);
    }
}
