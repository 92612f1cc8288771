//! The functions that one process made at run time, and the addresses that still wait for a name.

use std::{
    collections::BTreeMap,
    mem,
    ops::Range,
    rc::Rc,
    sync::{Arc, LazyLock},
};

use crate::ranges::Ranges;
use rtrace_model::{Frame, Module};

/// About the most bytes that one process's names may take. Past it, the oldest are forgotten.
const WEIGHT_LIMIT: usize = 32 << 20;
/// The most addresses of one process that are named after the fact.
const WAITING_LIMIT: usize = 1 << 16;

static JIT: LazyLock<Arc<Module>> = LazyLock::new(|| Module::fileless(Module::JIT));
static ANON: LazyLock<Arc<Module>> = LazyLock::new(|| Module::fileless(Module::ANON));

/// The source line of the code from this far into its function.
pub type SourceLine = (u64, Arc<str>, u32);

struct JitFunction {
    code: Range<u64>,
    name: Arc<str>,
    lines: Vec<SourceLine>,
}

#[derive(Default)]
pub struct JitNames {
    functions: Ranges<Rc<JitFunction>>,
    older: Ranges<Rc<JitFunction>>,
    weight: usize,
    /// By an address within the instruction: the frame's own address, and how many stacks had it as
    /// their innermost without a name.
    waiting: BTreeMap<u64, (u64, u64)>,
    /// How many stacks have a frame that has found no name.
    pub unnamed_stacks: u64,
    /// Frames that got their names after their stacks were passed on.
    pub late: Vec<Frame>,
}

impl JitNames {
    /// `lines` are in order.
    pub fn add(&mut self, code: Range<u64>, name: Arc<str>, lines: Vec<SourceLine>) {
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

    /// The function that starts at `from` has moved.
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

    /// `within` lies in the instruction that `address` stands for. `is_counted` says whether the
    /// stack at hand is among those that lack a name.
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
