//! Makes equal stacks share one [`Stack`], and equal frames one [`Frame`], in bounded memory.

use std::{rc::Rc, sync::Arc};

use rustc_hash::FxHashMap;

use super::{elf::rule::UnwindRule, site::Site};
use rtrace_model::{Frame, Stack, Truncation};

/// About the most bytes held. Past it all is forgotten, which costs only time.
const WEIGHT_LIMIT: usize = 24 << 20;

#[derive(Default)]
pub struct Interner {
    /// The stack at hand, innermost first: each address, and its frames. Until it is finished, a
    /// runtime may put steps of its own among them.
    pub steps: Vec<(u64, Rc<Site>)>,
    /// For the steps that were unwound: the index of each, and its stack pointer.
    pub stack_pointers: Vec<(usize, u64)>,
    key: Vec<u64>,
    stacks: FxHashMap<Box<[u64]>, Stack>,
    frames: FxHashMap<(u64, u64), Box<[Arc<Frame>]>>,
    /// Sites outside any binary.
    loose: FxHashMap<Frame, Rc<Site>>,
    weight: usize,
}

impl Interner {
    /// It is that of the next step.
    pub fn note_stack_pointer(&mut self, sp: u64) {
        self.stack_pointers.push((self.steps.len(), sp));
    }

    pub fn push(&mut self, address: u64, site: Rc<Site>) {
        self.steps.push((address, site));
    }

    pub fn push_frame(&mut self, address: u64, frame: Frame) {
        let site = self.site_of(frame);
        self.steps.push((address, site));
    }

    /// Equal frames get the same site, and so equal stacks are found again.
    pub fn site_of(&mut self, frame: Frame) -> Rc<Site> {
        let site = self.loose.entry(frame).or_insert_with_key(|frame| {
            let site = Site::new(vec![frame.clone()], UnwindRule::FramePointer);
            self.weight += site.weight() + size_of::<Frame>();
            site
        });
        site.clone()
    }

    /// The stack of all that was pushed since the last one.
    pub fn finish(&mut self, cut: Option<Truncation>) -> Stack {
        self.key.clear();
        self.key.push(cut.map_or(0, |cut| cut as u64 + 1));
        self.key.extend(
            self.steps
                .iter()
                .flat_map(|(address, site)| [*address, site.serial]),
        );
        let stack = match self.stacks.get(&self.key[..]) {
            Some(stack) => stack.clone(),
            None => self.make(cut),
        };
        self.steps.clear();
        self.stack_pointers.clear();
        stack
    }

    fn make(&mut self, cut: Option<Truncation>) -> Stack {
        if self.weight > WEIGHT_LIMIT {
            (self.stacks, self.frames, self.loose, self.weight) = Default::default();
        }
        let mut all = Vec::new();
        for &(addr, ref site) in &self.steps {
            let frames = self.frames.entry((addr, site.serial)).or_insert_with(|| {
                self.weight += site.weight();
                site.frames
                    .iter()
                    .map(|frame| {
                        Arc::new(Frame {
                            addr,
                            ..frame.clone()
                        })
                    })
                    .collect()
            });
            all.extend_from_slice(frames);
        }
        self.weight += 128 + 8 * (self.key.len() + all.len());
        let stack = Stack::new(all, cut);
        self.stacks.insert(self.key[..].into(), stack.clone());
        stack
    }
}
