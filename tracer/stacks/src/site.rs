//! The frames and unwind rule of one instruction, independent of process and load address.

use std::{
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering},
};

use super::elf::rule::UnwindRule;
use rtrace_model::Frame;

pub struct Site {
    /// A unique id, which stands for the site's frames in cache keys.
    pub serial: u64,
    /// The functions at the instruction, innermost first, with `addr` unset. Never empty.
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

    /// The approximate memory use, in bytes.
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
