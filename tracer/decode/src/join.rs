//! Joins each record with what earlier ones said: the first parts of a long call, the container
//! of its task, and the steps of the wall clock. Records must come here in order.

use std::sync::Arc;

use rtrace_ebpf::record::{Clock, Identity, Place, call_flag, kind};
use rustc_hash::FxHashMap;

use super::{
    calls,
    parts::CallParts,
    probe::{Description, Descriptions},
    wall::WallClock,
};
use rtrace_model::{Comm, EventType, Nanos, Pid, Record, Run, Task, Tid, container_id};

/// All that is needed to decode one record.
pub struct JoinedRecord<'a> {
    pub record: &'a Record<'a>,
    pub task: Option<&'a Task>,
    /// All pieces of a call, if some came before its own record.
    pub pieces: Option<&'a [u8]>,
    pub clock: &'a WallClock,
    /// That of a tracepoint, a function or a static probe.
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

    /// What the wall clock read at `time`, since 1970.
    pub fn wall(&self, time: Nanos) -> Nanos {
        self.clock.at(time)
    }

    /// Shows the joined record to `take`, unless it is damaged or only adds to later ones.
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
            || matches!(header.kind, kind::PART | kind::PLACE | kind::FUNCTION_ENTRY);
        if !has_task {
            return take(&bare);
        }
        if header.kind == kind::EXEC {
            self.threads.take_over(Tid(header.code), &header.task);
        }
        let thread = self.threads.of(&header.task);
        let mut pieces = None;
        match header.kind {
            kind::PLACE => thread.place(&record.split()?.0),
            // It returned while the trace was ending, and has been shown as detached.
            kind::CALL | kind::BLOCKED | kind::PART if thread.is_detached => return None,
            kind::CALL | kind::BLOCKED | kind::PART => {
                let (call, _, own) = calls::split(record)?;
                let id = (call.entered, header.code);
                // For a call that began before the trace, only the record that found it blocked
                // has its arguments.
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

    /// A thread that execs goes on under its leader's id.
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
