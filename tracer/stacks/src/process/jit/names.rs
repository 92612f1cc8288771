//! One process's JIT functions, and the addresses whose names are not known yet.

use std::{
    collections::BTreeMap,
    mem,
    ops::Range,
    rc::Rc,
    sync::{Arc, LazyLock},
};

use crate::ranges::Ranges;
use rtrace_model::{Frame, Module};

/// The approximate memory limit for one process's names, in bytes. Above it, the oldest are
/// dropped.
const WEIGHT_LIMIT: usize = 32 << 20;
/// The most addresses in one process that can be named after their stacks were emitted.
const WAITING_LIMIT: usize = 1 << 16;

static JIT: LazyLock<Arc<Module>> = LazyLock::new(|| Module::fileless(Module::JIT));
static ANON: LazyLock<Arc<Module>> = LazyLock::new(|| Module::fileless(Module::ANON));

/// A line table entry: an offset into the function, and the file and line of the code from there
/// on.
pub type LineEntry = (u64, Arc<str>, u32);

struct JitFunction {
    code: Range<u64>,
    name: Arc<str>,
    lines: Vec<LineEntry>,
}

#[derive(Default)]
pub struct JitNames {
    functions: Ranges<Rc<JitFunction>>,
    older: Ranges<Rc<JitFunction>>,
    weight: usize,
    /// The unnamed frames, keyed by an address inside the instruction. Each value is the frame's
    /// address, and the number of stacks in which it was the innermost unnamed frame.
    waiting: BTreeMap<u64, (u64, u64)>,
    /// How many stacks have a frame that is still unnamed.
    pub unnamed_stacks: u64,
    /// Frames that were named after their stacks were emitted.
    pub late: Vec<Frame>,
}

impl JitNames {
    /// Adds a function, and names any waiting frames inside it. `lines` must be sorted by offset.
    pub fn add(&mut self, code: Range<u64>, name: Arc<str>, lines: Vec<LineEntry>) {
        self.weight += name.len() + 128 + size_of_val(&*lines);
        let function = JitFunction {
            code: code.clone(),
            name,
            lines,
        };
        for (within, (address, stacks)) in self.waiting.extract_if(code.clone(), |_, _| true) {
            self.unnamed_stacks -= stacks;
            self.late.push(Frame {
                addr: address,
                ..function.frame(address, within)
            });
        }
        self.functions.insert(code, Rc::new(function));
        if self.weight > WEIGHT_LIMIT / 2 {
            (self.older, self.weight) = (mem::take(&mut self.functions), 0);
        }
    }

    /// Records that the function at `from` has moved to `code`.
    pub fn relocate(&mut self, from: u64, code: Range<u64>) {
        if let Some(old) = self.function(from).cloned() {
            self.add(code, old.name.clone(), old.lines.clone());
        }
    }

    pub fn forget(&mut self) {
        (self.functions, self.older, self.weight) = Default::default();
    }

    fn function(&self, address: u64) -> Option<&Rc<JitFunction>> {
        self.functions
            .get(address)
            .or_else(|| self.older.get(address))
    }

    /// The frame for `address`. The name is looked up at `within`, which for a return address is
    /// inside the call instruction. `is_counted` tracks whether the current stack is already
    /// counted in `unnamed_stacks`.
    pub fn frame(&mut self, address: u64, within: u64, is_counted: &mut bool) -> Frame {
        if let Some(function) = self.function(within) {
            return function.frame(address, within);
        }
        let stacks = u64::from(!mem::replace(is_counted, true));
        self.unnamed_stacks += stacks;
        if self.waiting.len() + self.late.len() < WAITING_LIMIT
            || self.waiting.contains_key(&within)
        {
            self.waiting.entry(within).or_insert((address, 0)).1 += stacks;
        }
        Frame {
            module: Some(ANON.clone()),
            offset: address,
            ..Frame::default()
        }
    }
}

impl JitFunction {
    fn frame(&self, address: u64, within: u64) -> Frame {
        let after = self
            .lines
            .partition_point(|line| line.0 <= within - self.code.start);
        let line = self.lines[..after].last();
        Frame {
            module: Some(JIT.clone()),
            symbol: Some(self.name.clone()),
            symbol_range: Some(self.code.clone()),
            offset: address,
            file: line.map(|line| line.1.clone()),
            line: line.map(|line| line.2),
            ..Frame::default()
        }
    }
}
