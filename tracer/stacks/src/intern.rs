//! Makes equal stacks share one [`Stack`], and equal frames one [`Frame`], in bounded memory.

use std::{rc::Rc, sync::Arc};

use rustc_hash::FxHashMap;

use super::{elf::rule::UnwindRule, site::Site};
use rtrace_model::{Frame, Stack, Truncation};

/// The approximate memory limit, in bytes. Above it the caches are cleared, which costs only time.
const WEIGHT_LIMIT: usize = 24 << 20;

#[derive(Default)]
pub struct Interner {
    /// The stack being built, innermost first: each address and its frames. A language runtime may
    /// insert its own steps until [`Self::finish`] is called.
    pub steps: Vec<(u64, Rc<Site>)>,
    /// The index in `steps` and the stack pointer of each step that was unwound.
    pub stack_pointers: Vec<(usize, u64)>,
    key: Vec<u64>,
    stacks: FxHashMap<Box<[u64]>, Stack>,
    frames: FxHashMap<(u64, u64), Box<[Arc<Frame>]>>,
    /// The sites of frames that are not in any readable binary.
    loose: FxHashMap<Frame, Rc<Site>>,
    weight: usize,
}

impl Interner {
    /// Records the stack pointer of the step that will be pushed next.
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

    /// Interns a frame as a site. Equal frames share a site, so that equal stacks hit the cache.
    pub fn site_of(&mut self, frame: Frame) -> Rc<Site> {
        let site = self.loose.entry(frame).or_insert_with_key(|frame| {
            let site = Site::new(vec![frame.clone()], UnwindRule::FramePointer);
            self.weight += site.weight() + size_of::<Frame>();
            site
        });
        site.clone()
    }

    /// Returns the stack made of the steps pushed since the last call, and starts a new one.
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
