//! The programs that are attached to tracepoints, and the counts that all programs keep.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use rtrace_ebpf::{
    control::Counters,
    record::{cause, kind},
};

use super::collector::SkippedRun;
use crate::{losses::Losses, source::Source};
use rtrace_kernel::ebpf::{MappedCell, Program};

pub struct Probes {
    counters: MappedCell<Counters>,
    attached: Mutex<Vec<(Program, SkippedRun)>>,
}

impl Probes {
    pub fn new(counters: MappedCell<Counters>, attached: Vec<(Program, SkippedRun)>) -> Self {
        Self {
            counters,
            attached: Mutex::new(attached),
        }
    }

    fn attached(&self) -> MutexGuard<'_, Vec<(Program, SkippedRun)>> {
        self.attached.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn counters(&self) -> Counters {
        self.counters.get()
    }

    /// How many followed tasks have not ended.
    pub fn alive(&self) -> u64 {
        // The two counters are not read atomically. Reading `ended` first means that a fork and an
        // exit in between cannot make the result too low.
        let ended = self.counters().ended;
        self.counters().followed.saturating_sub(ended)
    }

    pub fn detach(&self) {
        for (program, _) in self.attached().iter_mut().rev() {
            program.detach();
        }
    }
}

impl Source for Arc<Probes> {
    fn count_losses(&mut self, losses: &mut Losses) -> Result<()> {
        let counters = self.counters();
        for (cause, counts) in [
            (cause::FULL, counters.lost),
            (cause::SKIPPED, counters.skipped),
        ] {
            losses[cause]
                .iter_mut()
                .zip(counts)
                .for_each(|(sum, count)| *sum += count);
        }
        let (skipped, mut entries, mut exits) = (&mut losses[cause::SKIPPED], 0, 0);
        for (program, if_skipped) in self.attached().iter() {
            match *if_skipped {
                SkippedRun::Nothing => {}
                SkippedRun::Record(kind) => skipped[usize::from(kind)] += program.misses(),
                SkippedRun::CallEntry => entries = program.misses(),
                SkippedRun::CallExit => exits = program.misses(),
            }
        }
        // If either the entry or the exit of a syscall was seen, it is already shown or counted.
        skipped[usize::from(kind::CALL)] += entries.min(exits.saturating_sub(counters.unreturned));
        Ok(())
    }
}
