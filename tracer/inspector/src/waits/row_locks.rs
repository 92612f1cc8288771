//! Looks at the row locks that a database's backends wait for.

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
const MOST_CONNECTIONS: usize = 1 << 14;

#[derive(Default)]
pub struct RowLockInspection {
    locks: RowLocks,
    /// The pids of holders that are in another pid namespace, by their server and their pid in there.
    outer_pids: FxHashMap<(Pid, u32), Pid>,
    /// The backend that was last found at the other end of a process's descriptor.
    backends: FxHashMap<(Pid, i32), Tid>,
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
        let read_from_ns = clock::now().0;
        let awaited = self.locks.awaited_by(Pid(thread.pid))?;
        let holder = awaited.holder.and_then(|(inner, since)| {
            Some(RowHolder {
                process: self.other_backend(Pid(thread.pid), inner)?,
                since_ns: since.0,
                ends_wait: awaited.is_first,
            })
        });
        let call = call.clone();
        observed.finding = Finding::AwaitsRow(RowWait {
            call,
            read_from_ns,
            since_ns: awaited.since.map(|it| it.0),
            holder,
        });
        Some(())
    }

    /// The backend of the same server as `backend`, whose pid is `inner` in their own namespace.
    fn other_backend(&mut self, backend: Pid, inner: u32) -> Option<FoundThread> {
        let server = parent_of(&backend)?;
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
