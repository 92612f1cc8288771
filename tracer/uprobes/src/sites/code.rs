//! A file's machine code, with the facts from its symbols, relocations and unwind tables.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeSet,
    ops::Range,
    rc::Rc,
    sync::Arc,
};

use object::elf::EM_AARCH64;
use rustc_hash::FxHashMap;

use super::{
    exceptions::{UnwindEntry, unwind_entries},
    instruction::{Flow, Instruction},
    layout::FileLayout,
    machine::Machine,
    references::{ReferenceKind, References},
};
use rtrace_stacks::{
    elf::{Elf, SymbolTable},
    runtimes::CodeConventions,
};

const LONGEST_FUNCTION: u64 = 1 << 20;

/// Facts about a file's code that are computed once and cached.
pub struct CodeFacts {
    layout: FileLayout,
    unwind_entries: Vec<UnwindEntry>,
    /// Indexed by [`ReferenceKind`].
    references: [OnceCell<References>; 2],
    /// Whether a call to an address can return.
    pub(super) returns: RefCell<FxHashMap<u64, bool>>,
    /// Each analysed function's references to code, by the function's start address.
    pub(super) uses: RefCell<FxHashMap<u64, Rc<CodeUses>>>,
    /// The steps spent so far on walking probed functions. `unprobed_steps` counts those spent on
    /// the other functions that had to be analysed.
    pub(super) steps: Cell<u64>,
    pub(super) unprobed_steps: Cell<u64>,
}

/// The addresses in the file's code that a function refers to, other than by executing them.
#[derive(Default)]
pub struct CodeUses {
    /// The addresses that the function reads or writes, with sizes. For a table, only the first
    /// element is listed.
    pub accessed: BTreeSet<(u64, u8)>,
    /// The addresses that the function loads into a register.
    pub taken: BTreeSet<u64>,
}

impl CodeFacts {
    pub fn of(file: &Elf) -> Self {
        Self {
            layout: FileLayout::of(file).unwrap_or_default(),
            unwind_entries: unwind_entries(file),
            references: Default::default(),
            returns: RefCell::default(),
            uses: RefCell::default(),
            steps: Cell::new(0),
            unprobed_steps: Cell::new(0),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub file: &'a Elf,
    pub symbols: &'a SymbolTable,
    pub facts: &'a CodeFacts,
    pub conventions: &'a CodeConventions,
}

/// The bytes of one function, or of a piece that the compiler split off.
pub struct Body {
    pub range: Range<u64>,
    machine: Machine,
    bytes: Vec<u8>,
    boundaries: OnceCell<Vec<u64>>,
}

impl<'a> Code<'a> {
    pub(super) fn machine(self) -> Machine {
        match self.file.machine {
            EM_AARCH64 => Machine::Arm64,
            _ => Machine::X86,
        }
    }

    pub(super) fn layout(self) -> &'a FileLayout {
        &self.facts.layout
    }

    pub(super) fn is_code(self, address: u64) -> bool {
        self.layout().is_code(address) && self.file.segments.is_code(address)
    }

    pub fn is_writable(self, address: u64) -> bool {
        self.layout()
            .writable
            .iter()
            .any(|it| it.contains(&address))
    }

    /// Whether an immediate operand can be an address in this file.
    pub(super) fn is_address(self, number: u64) -> bool {
        self.layout().is_position_dependent
            && !self.conventions.is_regular
            && self.file.segments.offset(number).is_some()
    }

    pub(super) fn body(self, range: Range<u64>) -> Option<Body> {
        let len = range.end.checked_sub(range.start)?;
        ((1..=LONGEST_FUNCTION).contains(&len) && self.is_code(range.start)).then_some(())?;
        Some(Body {
            bytes: self.file.read_loaded(range.start, len)?,
            range,
            machine: self.machine(),
            boundaries: OnceCell::new(),
        })
    }

    pub(super) fn instruction_at(self, address: u64) -> Option<Instruction> {
        self.is_code(address).then_some(())?;
        self.machine()
            .decode(&self.file.read_loaded(address, 15)?, address)
    }

    pub(super) fn sweep(self, from: u64) -> impl Iterator<Item = Instruction> {
        std::iter::successors(self.instruction_at(from), move |it| {
            self.instruction_at(it.end())
        })
    }

    pub(super) fn unwind_entries(self) -> &'a [UnwindEntry] {
        &self.facts.unwind_entries
    }

    /// The `.eh_frame` entry that covers `address`. Compilers emit one for each function, so bytes
    /// without one may be hand-written code or data.
    pub(super) fn unwind_entry(self, address: u64) -> Option<&'a UnwindEntry> {
        let entries = &self.facts.unwind_entries;
        let before = &entries[..entries.partition_point(|it| it.code.start <= address)];
        before.last().filter(|it| it.code.contains(&address))
    }

    /// The function that contains `address`, from the symbols or, in a stripped file, from the
    /// unwind tables.
    pub(super) fn function_around(self, address: u64) -> Option<Range<u64>> {
        let named = self.symbols.find(address, None).map(|(_, code)| code);
        named
            .filter(|code| !code.is_empty())
            .or_else(|| Some(self.unwind_entry(address)?.code.clone()))
    }

    /// The straight-line code from `start` to the next jump or return. Linkers add such veneers,
    /// without symbols, to reach a distant target or to work around a CPU erratum.
    pub(super) fn veneer_at(self, start: u64) -> Option<Range<u64>> {
        let is_last = |it: &Instruction| {
            matches!(
                it.flow,
                Flow::Jump(_) | Flow::IndirectJump(_) | Flow::Return(_) | Flow::Trap
            )
        };
        Some(start..self.sweep(start).take(64).find(is_last)?.end())
    }

    /// The name of the function or the stub that starts at `address`.
    pub(super) fn name_at(self, address: u64) -> Option<Arc<str>> {
        let (name, code) = self.symbols.find(address, None)?;
        (code.start == address).then_some(name)
    }

    pub(super) fn is_plt_stub(self, address: u64) -> bool {
        let mut tables = [".plt", ".plt.sec", ".plt.got", ".iplt"]
            .into_iter()
            .filter_map(|name| self.file.section(name));
        tables.any(|table| address.wrapping_sub(table.address) < table.size)
    }

    /// The function in this file that a PLT stub leads to. A library calls even its own exported
    /// functions through the PLT.
    pub(super) fn local_target_of_stub(self, stub: u64) -> Option<u64> {
        let functions = || self.symbols.functions();
        let name = functions()
            .find(|(_, code, _)| code.start == stub)?
            .0
            .strip_suffix(b"@plt")?;
        Some(functions().find(|it| it.0 == name && !it.2)?.1.start)
    }

    pub(super) fn references(self, kind: ReferenceKind) -> &'a References {
        self.facts.references[kind as usize]
            .get_or_init(|| References::find(self.file, self.layout(), self.machine(), kind))
    }
}

impl Body {
    pub fn decode(&self, address: u64) -> Option<Instruction> {
        let offset = usize::try_from(address.checked_sub(self.range.start)?).ok()?;
        self.machine.decode(self.bytes.get(offset..)?, address)
    }

    /// A linear sweep: decodes consecutive instructions, reachable or not, until one is invalid.
    pub fn sweep(&self, from: u64) -> impl Iterator<Item = Instruction> {
        std::iter::successors(self.decode(from), |it| self.decode(it.end()))
    }

    /// Whether a [sweep](Self::sweep) from the body's start finds an instruction at `address`.
    pub fn is_boundary(&self, address: u64) -> bool {
        let all = self
            .boundaries
            .get_or_init(|| self.sweep(self.range.start).map(|it| it.address).collect());
        all.binary_search(&address).is_ok()
    }
}
