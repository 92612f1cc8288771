//! A source that sends an `INTERVAL` record at the end of each period of a summary.

use std::time::Duration;

use anyhow::Result;
use rtrace_ebpf::record::kind;

use super::source::Source;
use rtrace_model::{Nanos, Record, push_frame};

pub struct Intervals {
    length: Nanos,
    /// When the current period ends. The first period starts at the drain's first pass.
    next: Option<Nanos>,
}

impl Intervals {
    pub fn new(length: Duration) -> Self {
        Self {
            length: length.into(),
            next: None,
        }
    }

    pub fn is_over(&mut self, now: Nanos) -> bool {
        now >= *self.next.get_or_insert(now + self.length)
    }
}

impl Source for Intervals {
    fn read(&mut self, now: Nanos, frames: &mut Vec<u8>) -> Result<bool> {
        if self.is_over(now) {
            self.next = self.next.map(|next| (next + self.length).max(now));
            push_frame(frames, &Record::about_the_trace(now, kind::INTERVAL, &[]));
        }
        Ok(true)
    }
}
