//! Looks at the row locks that a database's backends wait for.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use rtrace_kernel::{
    clock,
    inspect::{ThreadState, identify, inner_tid},
    processes::parent_of,
    status::text_of,
};
use rtrace_model::{Finding, FoundThread, Pid, RowHolder, RowWait, Tid};
use rtrace_stacks::runtimes::RowLocks;

const MOST_HOLDERS: usize = 4096;
const MOST_SAMPLED: usize = 256;
const SAMPLED_FOR: Duration = Duration::from_secs(2);
const MOST_CONNECTIONS: usize = 1 << 14;

#[derive(Default)]
pub struct RowLockInspection {
    locks: RowLocks,
    /// The pids of holders that are in another pid namespace, by their server and their pid in there.
    outer_pids: FxHashMap<(Pid, u32), Pid>,
    /// The backend that was last found at the other end of a process's descriptor.
    backends: FxHashMap<(Pid, i32), Tid>,
    /// The backends that are sampled, by pid, each with the time of its last contended wait.
    contended: FxHashMap<u32, (FoundThread, Instant)>,
}

impl RowLockInspection {
    pub fn note_peer(&mut self, pid: Pid, fd: i32, peer: &FoundThread) {
        if self.backends.len() == MOST_CONNECTIONS {
            self.backends.clear();
        }
        match RowLocks::may_have(&peer.comm) {
            true => self.backends.insert((pid, fd), Tid(peer.tid)),
            false => self.backends.remove(&(pid, fd)),
        };
    }

    pub fn backend_at(&self, pid: Pid, fd: i32) -> Option<Tid> {
        self.backends.get(&(pid, fd)).copied()
    }

    /// Replaces the finding of a blocked backend, if it waits for a row lock.
    pub fn add_row_lock(&mut self, observed: &mut ThreadState) -> Option<()> {
        let (thread, Finding::Blocked { call, on: None }) = (observed.thread, &observed.finding)
        else {
            return None;
        };
        RowLocks::may_have(&thread.comm).then_some(())?;
        let wait = self.read(Pid(thread.pid), &mut None)?;
        let call = call.clone();
        observed.finding = Finding::AwaitsRow(RowWait { call, ..wait });
        Some(())
    }

    /// Has a traced backend sampled for a while, because another backend has ended a wait of its.
    pub fn note_contended(&mut self, backend: FoundThread) {
        if self.contended.len() < MOST_SAMPLED || self.contended.contains_key(&backend.pid) {
            self.contended
                .insert(backend.pid, (backend, Instant::now()));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.contended.is_empty()
    }

    /// Calls `found` for each contended backend that waits for a row now. A busy row changes hands
    /// often, and wakes its waiters each time, so none of their syscalls is long enough to be inspected.
    pub fn sample(&mut self, mut found: impl FnMut(FoundThread, Finding)) {
        self.contended.retain(|_, it| it.1.elapsed() < SAMPLED_FOR);
        let mut last_holder = None;
        for backend in Vec::from_iter(self.contended.values().map(|it| it.0)) {
            if let Some(wait) = self.read(Pid(backend.pid), &mut last_holder) {
                found(backend, Finding::AwaitsRow(wait));
            }
        }
    }

    /// `last_holder` saves looking up the same holder again for the next waiter.
    fn read(
        &mut self,
        pid: Pid,
        last_holder: &mut Option<((Pid, u32), FoundThread)>,
    ) -> Option<RowWait> {
        let read_from_ns = clock::now().0;
        let awaited = self.locks.awaited_by(pid)?;
        let holder = awaited.holder.and_then(|(inner, since)| {
            let key = (awaited.server, inner);
            let known = last_holder.filter(|it| it.0 == key).map(|it| it.1);
            let process = known.or_else(|| self.backend_of(key))?;
            *last_holder = Some((key, process));
            Some(RowHolder {
                process,
                since_ns: since.0,
                ends_wait: awaited.is_first,
            })
        });
        Some(RowWait {
            call: None,
            read_from_ns,
            since_ns: awaited.since.map(|it| it.0),
            holder,
        })
    }

    /// The backend of `server` whose pid is `inner` in their own namespace.
    fn backend_of(&mut self, (server, inner): (Pid, u32)) -> Option<FoundThread> {
        let is_it =
            |pid: &Pid| inner_tid(Tid(pid.0)) == Some(inner) && parent_of(pid) == Some(server);
        let known = self.outer_pids.get(&(server, inner)).copied();
        let among_children = || {
            let children = text_of(Tid(server.0), &format!("task/{server}/children"));
            let children = children.split_whitespace();
            children
                .filter_map(|it| it.parse().ok().map(Pid))
                .find(is_it)
        };
        let found = Some(known.unwrap_or(Pid(inner)))
            .filter(is_it)
            .or_else(among_children)?;
        if self.outer_pids.len() == MOST_HOLDERS {
            self.outer_pids.clear();
        }
        self.outer_pids.insert((server, inner), found);
        identify(Tid(found.0))
    }
}
