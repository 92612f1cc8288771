//! Names of JIT frames that were learned late, and notices, collected as processes exit.

use rustc_hash::FxHashSet;

use rtrace_model::{Frame, Notice, Pid};

/// The most bytes of late names kept in a run. A recording stores them all in its last chunk.
const LATE_LIMIT: usize = 24 << 20;

#[derive(Default)]
pub struct ClosingNotes {
    pub late: Vec<(Pid, Frame)>,
    weight: usize,
    told: FxHashSet<&'static str>,
}

impl ClosingNotes {
    pub fn add_late(&mut self, pid: Pid, frames: Vec<Frame>) {
        for frame in frames {
            let texts = [&frame.symbol, &frame.file].into_iter().flatten();
            self.weight += size_of::<Frame>() + texts.map(|text| text.len()).sum::<usize>();
            if self.weight <= LATE_LIMIT {
                self.late.push((pid, frame));
            }
        }
    }

    /// Raises `notice` only once for each `topic`, since a build may start the same runtime many
    /// times.
    pub fn raise_once(&mut self, topic: &'static str, notice: Notice) {
        if self.told.insert(topic) {
            notice.raise();
        }
    }
}
