//! What is left to say of a process's stacks once it has ended, or the run has.

use rustc_hash::FxHashSet;

use rtrace_model::{Frame, Notice, Pid};

/// The most bytes of late names in a run. A recording keeps them all in its last chunk.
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

    /// Raises `notice` unless one was raised on this topic: a build starts the same runtime often.
    pub fn tell_once(&mut self, topic: &'static str, notice: Notice) {
        if self.told.insert(topic) {
            notice.raise();
        }
    }
}
