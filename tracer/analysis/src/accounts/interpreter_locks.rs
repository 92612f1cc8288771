//! Python's global interpreter lock, known by the addresses of its futexes.
//!
//! A thread waits for that lock in a series of futex waits, each of which times out after 5 ms. Who
//! held the lock is known only once it is released, so the series is explained as one wait.

use rustc_hash::FxHashMap;

use rtrace_model::{AccountedCause, InterpreterLockPlace, Nanos, Pid, Syscall};

/// The most locks that are known for one process.
const MOST_LOCKS: usize = 64;

#[derive(Default)]
pub struct InterpreterLocks(FxHashMap<Pid, Vec<InterpreterLockPlace>>);

/// What a futex syscall does with an interpreter lock. The lock is given by its first address.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum LockStep {
    Waits(u64),
    Releases(u64),
    /// The syscall is on one of the other futexes, which are held only while the lock changes hands.
    HandsOver,
}

/// The waits of one thread for an interpreter lock, since it last ran Python code.
pub struct LockWait {
    pub lock: u64,
    pub from: Nanos,
    pub to: Nanos,
    pub cause: AccountedCause,
}

impl InterpreterLocks {
    pub fn add(&mut self, pid: Pid, place: &InterpreterLockPlace) {
        let known = self.0.entry(pid).or_default();
        if known.len() < MOST_LOCKS && !known.contains(place) {
            known.push(place.clone());
        }
    }

    pub fn forget(&mut self, pid: Pid) {
        self.0.remove(&pid);
    }

    #[inline]
    pub fn step(&self, pid: Pid, syscall: &Syscall<'_>) -> Option<LockStep> {
        if self.0.is_empty() || syscall.call.name != "futex" {
            return None;
        }
        let [address, operation, count, ..] = *syscall.registers;
        let lock = self
            .0
            .get(&pid)?
            .iter()
            .find(|it| it.whole.contains(&address))?;
        Some(match operation as i32 & libc::FUTEX_CMD_MASK {
            _ if !lock.condition.contains(&address) => LockStep::HandsOver,
            libc::FUTEX_WAIT_BITSET => LockStep::Waits(lock.whole.start),
            libc::FUTEX_WAKE if count as u32 == 1 => LockStep::Releases(lock.whole.start),
            _ => LockStep::HandsOver,
        })
    }
}
