//! What is known of one instruction, whichever process runs it and wherever that has it mapped.

use std::{
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering},
};

use super::elf::rule::UnwindRule;
use rtrace_model::Frame;

pub struct Site {
    /// No other site has it, so it can stand for the frames in a cache's key.
    pub serial: u64,
    /// Innermost first, with no `addr`. There is at least one.
    pub frames: Vec<Frame>,
    pub rule: UnwindRule,
}

impl Site {
    pub fn new(frames: Vec<Frame>, rule: UnwindRule) -> Rc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Rc::new(Self {
            serial: NEXT.fetch_add(1, Ordering::Relaxed),
            frames,
            rule,
        })
    }

    /// About how many bytes it holds.
    pub fn weight(&self) -> usize {
        let text = |frame: &Frame| -> usize {
            [&frame.symbol, &frame.file]
                .into_iter()
                .flatten()
                .map(|text| text.len() + 32)
                .sum()
        };
        160 + self
            .frames
            .iter()
            .map(|frame| size_of::<Frame>() + text(frame))
            .sum::<usize>()
    }
}
