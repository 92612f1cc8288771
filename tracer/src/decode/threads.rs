//! What is remembered of each thread between its records.

use rtrace_ebpf::record::{Identity, Place};
use rustc_hash::FxHashMap;

use super::parts::Parts;
use crate::model::{Comm, Pid, Task, Tid, container_id};

#[derive(Default)]
pub struct KnownThreads(FxHashMap<Tid, KnownThread>);

#[derive(Default)]
pub struct KnownThread {
    pub task: Task,
    pub parts: Parts,
    pub is_detached: bool,
}

impl KnownThreads {
    #[inline]
    pub fn of(&mut self, identity: &Identity) -> &mut KnownThread {
        let thread = self.0.entry(Tid(identity.tid)).or_default();
        let task = &mut thread.task;
        (task.pid, task.tid, task.comm) =
            (Pid(identity.pid), Tid(identity.tid), Comm(identity.comm));
        thread
    }

    pub fn forget(&mut self, tid: Tid) {
        self.0.remove(&tid);
    }

    /// A thread that execs goes on under its leader's id.
    pub fn take_over(&mut self, former: Tid, identity: &Identity) {
        if former != Tid(identity.tid)
            && let Some(thread) = self.0.remove(&former)
        {
            self.of(identity).parts = thread.parts;
        }
    }
}

impl KnownThread {
    pub fn place(&mut self, place: &Place) {
        let inner = (Pid(place.inner_pid), Tid(place.inner_tid));
        self.task.inner = Some(inner).filter(|inner| *inner != (self.task.pid, self.task.tid));
        let names = place
            .cgroups
            .iter()
            .filter_map(|name| name.split(|byte| *byte == 0).next());
        self.task.container = names.filter_map(container_id).next().map(Into::into);
    }
}
