//! Looks at the locks of language runtimes: Python's interpreter lock, and Java's monitors.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use rtrace_kernel::inspect::{ThreadState, identify, inner_tid, sibling};
use rtrace_model::{Finding, FoundThread, InterpreterLockPlace, Pid, Relation, Tid};
use rtrace_stacks::runtimes::{self, RuntimeLocks};

const MOST_PROCESSES: usize = 1024;
/// A process may load a runtime later, so one that has none is examined again after this long.
const EXAMINED_AGAIN: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct RuntimeInspection(FxHashMap<Pid, InspectedProcess>);

struct InspectedProcess {
    examined: Instant,
    readers: Vec<Box<dyn RuntimeLocks>>,
    reported: Vec<InterpreterLockPlace>,
}

impl RuntimeInspection {
    /// Call this when a process exits or calls exec.
    pub fn forget(&mut self, pid: Pid) {
        self.0.remove(&pid);
    }

    fn process(&mut self, pid: Pid, tid: Tid) -> &mut InspectedProcess {
        let is_outdated =
            |it: &InspectedProcess| it.readers.is_empty() && it.examined.elapsed() > EXAMINED_AGAIN;
        if self.0.get(&pid).is_some_and(is_outdated) {
            self.forget(pid);
        }
        if self.0.len() == MOST_PROCESSES && !self.0.contains_key(&pid) {
            self.0.clear();
        }
        self.0.entry(pid).or_insert_with(|| InspectedProcess {
            examined: Instant::now(),
            readers: runtimes::locks_of(pid, tid),
            reported: Vec::new(),
        })
    }

    /// If the futex at `address` belongs to an interpreter lock of process `pid`: where that lock
    /// is, unless that has been said before, and who holds it now.
    pub fn interpreter_lock(
        &mut self,
        pid: Pid,
        waiter: Tid,
        address: u64,
    ) -> Vec<(FoundThread, Finding)> {
        // The waiter may have exited by now. So may the main thread, but rarely both.
        let Some(thread) = identify(waiter).or_else(|| identify(Tid(pid.0))) else {
            return Vec::new();
        };
        let (tid, mut findings) = (Tid(thread.tid), Vec::new());
        let process = self.process(pid, tid);
        let readers = process.readers.iter_mut();
        for (place, holder) in readers.flat_map(|it| it.interpreter_locks(tid)) {
            let start = place.whole.start;
            let holder = holder.filter(|_| place.whole.contains(&address));
            if !process.reported.contains(&place) && process.reported.len() < MOST_PROCESSES {
                process.reported.push(place.clone());
                findings.push((thread, Finding::InterpreterLock(place)));
            }
            let holder = holder.and_then(|it| sibling(pid, it));
            findings
                .extend(holder.map(|it| (it, Finding::HoldsInterpreterLock { address: start })));
        }
        findings
    }

    /// If a thread's futex wait is for a monitor, adds the monitor's owner to `observed`, and
    /// returns the monitor's address.
    pub fn add_monitor(&mut self, observed: &mut ThreadState) -> Option<u64> {
        let (pid, tid) = (Pid(observed.thread.pid), Tid(observed.thread.tid));
        let (Some(_), Finding::Blocked { on: on @ None, .. }) =
            (observed.futex, &mut observed.finding)
        else {
            return None;
        };
        let mut readers = self.process(pid, tid).readers.iter_mut();
        let (address, owner) = readers.find_map(|it| it.awaited_monitor(tid, inner_tid(tid)?))?;
        *on = owner.and_then(|it| Some((Relation::Holder, sibling(pid, it)?)));
        (observed.is_certain, observed.futex) = (on.is_some(), None);
        Some(address)
    }
}
