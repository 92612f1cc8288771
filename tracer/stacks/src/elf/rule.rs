//! A binary's unwind tables, and how to get from an instruction's frame to its caller's.
//!
//! framehop does the unwinding. However, it silently falls back on frame pointers, and it reports
//! the thread's outermost frame in the same way as a frame pointer that happens to be 0. To tell a
//! complete stack from a truncated one, this module also looks up each instruction's CFI row once.
//! That lookup also finds the rows that framehop cannot evaluate.

use std::{ops::Range, rc::Rc};

use framehop::{
    ExplicitModuleSectionInfo, FrameAddress, Unwinder,
    aarch64::{CacheAarch64, UnwindRegsAarch64, UnwinderAarch64},
    x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64},
};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, Operation,
    Register, RegisterRule, UnwindContext, UnwindSection, Vendor,
};
use object::elf::{EM_386, EM_AARCH64, EM_X86_64};
use rtrace_ebpf::stack::Registers;

use super::file::Elf;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The assumed length of an entry point with no unwind tables, such as the dynamic linker's.
const ENTRY_LENGTH: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnwindRule {
    /// The thread's outermost frame, which has no caller.
    First,
    /// A CFI row that framehop can evaluate. On x86, `saved_extra` is where the frame saved `rbx`,
    /// relative to the caller's stack pointer.
    Tables {
        saved_extra: Option<i64>,
        is_debug: bool,
    },
    /// An x86 rule that rtrace evaluates itself, because framehop cannot.
    Computed(ComputedRule),
    /// The signal trampoline. The kernel saved the interrupted registers on the stack.
    Signal,
    /// The code may have switched to another stack. If it set up a frame first, the frame pointer
    /// leads back to the original stack.
    SwitchesStack { has_frame: bool },
    /// No unwind tables cover the code, so the frame pointer is used.
    FramePointer,
    /// The tables need a register that was not sampled.
    Unknown,
}

/// How to compute the caller's stack pointer (the CFA). It is `base + offset`, or if `then_add` is
/// set, the word at that address plus `then_add`. The return address is just below the CFA.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ComputedRule {
    pub base: Base,
    pub offset: i64,
    pub then_add: Option<u64>,
    pub saved_fp: SavedRegister,
    pub saved_extra: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Base {
    Sp,
    Fp,
    Extra,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SavedRegister {
    Not,
    /// Saved at this offset from the caller's stack pointer.
    At(i64),
    /// Saved at the address that the register points to, as in a function that realigns its stack.
    AtItself,
}

enum Stepper {
    X86(UnwinderX86_64<Rc<[u8]>>, CacheX86_64),
    Arm(UnwinderAarch64<Rc<[u8]>>, CacheAarch64),
    None,
}

/// A binary's `.eh_frame` and `.debug_frame`. It may have both, if its object files were compiled
/// with different options.
pub struct UnwindTables {
    entry: u64,
    sections: Vec<FrameSection>,
}

pub struct FrameSection {
    machine: u16,
    data: Rc<[u8]>,
    /// The section is `.debug_frame`, as in Go programs, and not `.eh_frame`.
    is_debug: bool,
    bases: BaseAddresses,
    /// Each function's start address and the offset of its FDE, sorted by address.
    index: Vec<(u64, usize)>,
    context: UnwindContext<usize>,
    stepper: Stepper,
}

/// Evaluates `$body` with `$section` bound to a gimli `DebugFrame` or `EhFrame`, as appropriate.
macro_rules! with_section {
    ($tables:expr, |$section:ident| $body:expr) => {{
        let width = if $tables.machine == EM_386 { 4 } else { 8 };
        let vendor = if $tables.machine == EM_AARCH64 {
            Vendor::AArch64
        } else {
            Vendor::Default
        };
        if $tables.is_debug {
            let mut $section = DebugFrame::new(&$tables.data, LittleEndian);
            $section.set_address_size(width);
            $section.set_vendor(vendor);
            $body
        } else {
            let mut $section = EhFrame::new(&$tables.data, LittleEndian);
            $section.set_address_size(width);
            $section.set_vendor(vendor);
            $body
        }
    }};
}

impl UnwindTables {
    pub fn of(binary: &Elf, debug: Option<&Elf>) -> Self {
        let mut files = [Some(binary), debug].into_iter().flatten();
        let found = [
            (binary.read(".eh_frame"), false),
            (files.find_map(|elf| elf.read(".debug_frame")), true),
        ];
        let section =
            |(data, is_debug): (Option<_>, _)| Some(FrameSection::new(binary, data?, is_debug));
        Self {
            entry: binary.entry,
            sections: found.into_iter().filter_map(section).collect(),
        }
    }

    /// The rule at `address`, and the address range of its function if the tables cover it.
    pub fn rule(&mut self, address: u64) -> (UnwindRule, Option<Range<u64>>) {
        if let Some((rule, function)) = self.look_up(address) {
            return (rule, Some(function));
        }
        let in_entry = address.wrapping_sub(self.entry) < ENTRY_LENGTH;
        match in_entry && self.look_up(self.entry).is_none() {
            true => (UnwindRule::First, None),
            false => (UnwindRule::FramePointer, None),
        }
    }

    fn look_up(&mut self, address: u64) -> Option<(UnwindRule, Range<u64>)> {
        self.sections.iter_mut().find_map(|it| it.look_up(address))
    }

    /// The section that the `is_debug` field of an [`UnwindRule::Tables`] refers to.
    pub fn section(&mut self, is_debug: bool) -> Option<&mut FrameSection> {
        self.sections.iter_mut().find(|it| it.is_debug == is_debug)
    }

    pub fn weight(&self) -> usize {
        self.sections.iter().map(FrameSection::weight).sum()
    }
}

impl FrameSection {
    fn new(binary: &Elf, data: Vec<u8>, is_debug: bool) -> Self {
        let range = |name| {
            let section = binary.section(name)?;
            Some(section.address..section.address.checked_add(section.size)?)
        };

        let start = |name| range(name).map_or(0, |range| range.start);
        let mut tables = Self {
            machine: binary.machine,
            data: data.into(),
            is_debug,
            bases: BaseAddresses::default()
                .set_eh_frame(start(".eh_frame"))
                .set_text(start(".text")),
            index: Vec::new(),
            context: UnwindContext::new(),
            stepper: Stepper::None,
        };
        tables.index = with_section!(tables, |section| index(&section, &tables.bases));
        // Use link-time addresses, so that all processes can share one unwinder.
        let base = tables.index.first().map_or(0, |&(start, _)| start);
        // The linker keeps the FDEs of discarded functions, with address 0.
        tables.index.retain(|&(start, _)| start != 0);
        let sections = ExplicitModuleSectionInfo {
            base_svma: base,
            text_svma: range(".text"),
            eh_frame_svma: range(".eh_frame"),
            eh_frame: (!tables.is_debug).then(|| tables.data.clone()),
            debug_frame: tables.is_debug.then(|| tables.data.clone()),
            ..Default::default()
        };
        let module = || framehop::Module::new(String::new(), base..u64::MAX, base, sections);
        if binary.machine == EM_X86_64 {
            let mut unwinder = UnwinderX86_64::new();
            unwinder.add_module(module());
            tables.stepper = Stepper::X86(unwinder, CacheX86_64::new());
        } else if binary.machine == EM_AARCH64 {
            let mut unwinder = UnwinderAarch64::new();
            unwinder.add_module(module());
            tables.stepper = Stepper::Arm(unwinder, CacheAarch64::new());
        }
        tables
    }

    fn look_up(&mut self, address: u64) -> Option<(UnwindRule, Range<u64>)> {
        let after = self.index.partition_point(|&(start, _)| start <= address);
        let (_, offset) = self.index[after.checked_sub(1)?];
        let (bases, context) = (&self.bases, &mut self.context);
        with_section!(self, |section| classify(
            &section,
            bases,
            context,
            (self.machine, self.is_debug),
            offset,
            address
        ))
    }

    /// Unwinds one frame whose rule is [`UnwindRule::Tables`]. `Ok(false)` means the end of the
    /// stack.
    pub fn step(
        &mut self,
        at: FrameAddress,
        registers: &mut Registers,
        mut read: impl FnMut(u64) -> Result<u64, ()>,
    ) -> Result<bool, framehop::Error> {
        let Registers { sp, fp, extra, .. } = *registers;
        let caller = match &mut self.stepper {
            Stepper::X86(unwinder, cache) => {
                let mut state = UnwindRegsX86_64::new(at.address(), sp, fp);
                let caller = unwinder.unwind_frame(at, &mut state, cache, &mut read)?;
                (registers.sp, registers.fp) = (state.sp(), state.bp());
                caller
            }
            Stepper::Arm(unwinder, cache) => {
                let mut state = UnwindRegsAarch64::new(extra, sp, fp);
                let caller = unwinder.unwind_frame(at, &mut state, cache, &mut read)?;
                (registers.sp, registers.fp, registers.extra) =
                    (state.sp(), state.fp(), state.lr());
                caller
            }
            Stepper::None => return Err(framehop::Error::DidNotAdvance),
        };
        registers.ip = caller.unwrap_or(0);
        Ok(caller.is_some())
    }

    fn weight(&self) -> usize {
        // The estimate includes framehop's own index and cache.
        self.data.len() + self.index.len() * 24 + (32 << 10)
    }
}

fn index<'a, S: UnwindSection<Bytes<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<(u64, usize)> {
    let mut index = Vec::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(S::cie_from_offset)
        {
            index.push((function.initial_address(), function.offset()));
        }
    }
    index.sort_unstable();
    index
}

fn classify<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    context: &mut UnwindContext<usize>,
    (machine, is_debug): (u16, bool),
    offset: usize,
    address: u64,
) -> Option<(UnwindRule, Range<u64>)> {
    let function = section
        .fde_from_offset(bases, offset.into(), S::cie_from_offset)
        .ok()?;
    let row = function
        .unwind_info_for_address(section, bases, context, address)
        .ok()?;
    let extent = function.initial_address()..function.end_address();
    if row.register(function.cie().return_address_register()) == Some(RegisterRule::Undefined) {
        return Some((UnwindRule::First, extent));
    }
    // DWARF's numbers for the registers.
    let (sp, fp, extra) = match machine {
        EM_X86_64 => (7, 6, 3),
        EM_386 => (4, 5, 3),
        _ => {
            return Some((
                UnwindRule::Tables {
                    saved_extra: None,
                    is_debug,
                },
                extent,
            ));
        }
    };
    let saved_extra = match row.register(Register(extra)) {
        Some(RegisterRule::Offset(offset)) => Some(offset),
        _ => None,
    };
    let saved_fp = match row.register(Register(fp)) {
        Some(RegisterRule::Offset(offset)) => SavedRegister::At(offset),
        Some(RegisterRule::Expression(_)) => SavedRegister::AtItself,
        _ => SavedRegister::Not,
    };
    let framehop = UnwindRule::Tables {
        saved_extra,
        is_debug,
    };
    let (Register(register), offset, then_add) = match row.cfa() {
        &CfaRule::RegisterAndOffset { register, offset } => (register, offset, None),
        CfaRule::Expression(expression) => {
            let mut operations = expression
                .get(section)
                .ok()?
                .operations(function.cie().encoding());
            match [(); 3].map(|()| operations.next().ok().flatten()) {
                [
                    Some(Operation::RegisterOffset {
                        register, offset, ..
                    }),
                    Some(Operation::Deref { .. }),
                    last,
                ] => match last {
                    None => (register, offset, Some(0)),
                    Some(Operation::PlusConstant { value }) => (register, offset, Some(value)),
                    _ => return Some((UnwindRule::Unknown, extent)),
                },
                _ => return Some((framehop, extent)),
            }
        }
    };
    let bases = [(sp, Base::Sp), (fp, Base::Fp), (extra, Base::Extra)];
    let rule = match bases.into_iter().find(|&(number, _)| number == register) {
        None => UnwindRule::Unknown,
        Some((_, Base::Sp | Base::Fp)) if machine == EM_X86_64 && then_add.is_none() => framehop,
        Some((_, base)) => UnwindRule::Computed(ComputedRule {
            base,
            offset,
            then_add,
            saved_fp,
            saved_extra,
        }),
    };
    Some((rule, extent))
}
