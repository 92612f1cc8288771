//! A process's CPU time, from the readings of its threads.

use rustc_hash::FxHashMap;

use rtrace_model::{Nanos, Tid};

/// Sums the CPU time of a process's threads. If any reading is missing, the total is unknown.
#[derive(Default)]
pub struct ProcessCpu {
    alive: FxHashMap<Tid, ThreadCpu>,
    of_ended: Nanos,
    is_unknown: bool,
}

#[derive(Clone, Copy, Default)]
struct ThreadCpu {
    first: Option<Nanos>,
    last: Option<Nanos>,
}

impl ThreadCpu {
    fn used(self) -> Option<Nanos> {
        Some(self.last? - self.first?)
    }
}

impl ProcessCpu {
    pub fn see(&mut self, tid: Tid) {
        self.alive.entry(tid).or_default();
    }

    pub fn begin(&mut self, tid: Tid, total: Nanos) {
        let thread = ThreadCpu {
            first: Some(total),
            last: None,
        };
        self.alive.insert(tid, thread);
    }

    pub fn read(&mut self, tid: Tid, total: Nanos) {
        if let Some(thread) = self.alive.get_mut(&tid) {
            thread.last = Some(total);
        }
    }

    /// Moves a thread's readings to its new id: a thread that calls exec takes its leader's id.
    pub fn rename(&mut self, former: Tid, tid: Tid) {
        let thread = self.alive.remove(&former).unwrap_or_default();
        let leader = self.alive.insert(tid, thread);
        self.is_unknown |= leader.is_some_and(|unended| unended.first.is_some());
    }

    /// Adds an exited thread's CPU time to the total, and returns the thread's last reading.
    pub fn end(&mut self, tid: Tid) -> Option<Nanos> {
        let thread = self.alive.remove(&tid).unwrap_or_default();
        self.is_unknown |= thread.used().is_none();
        self.add(thread.used().unwrap_or_default());
        if self.alive.is_empty() {
            self.alive.shrink_to_fit();
        }
        thread.last
    }

    pub fn add(&mut self, more: Nanos) {
        self.of_ended += more;
    }

    pub fn threads(&self) -> usize {
        self.alive.len()
    }

    /// Forgets all threads and makes the total unknown. Otherwise threads whose exits were lost
    /// would be kept for ever.
    pub fn give_up(&mut self) {
        (self.alive, self.is_unknown) = (FxHashMap::default(), true);
    }

    pub fn total(&self) -> Option<Nanos> {
        let mut threads = self.alive.values();
        let total = threads.try_fold(self.of_ended, |sum, thread| Some(sum + thread.used()?));
        total.filter(|_| !self.is_unknown)
    }
}
