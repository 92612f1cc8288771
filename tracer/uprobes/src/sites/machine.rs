//! What differs between the architectures whose code can be probed.

use super::{
    arm64,
    instruction::{Instruction, RegisterNumber},
    x86,
};
use rtrace_stacks::{
    elf::Elf,
    runtimes::{CodeConventions, PerArchitecture},
};

const ARM64_NAMES: [&str; 31] = [
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
    "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27",
    "x28", "x29", "x30",
];
/// The general registers of x86-64, indexed by the numbers that DWARF gives them.
const X86_IN_DWARF: [RegisterNumber; 16] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Machine {
    X86,
    Arm64,
}

impl Machine {
    pub fn of(file: &Elf) -> Self {
        match file.machine {
            object::elf::EM_AARCH64 => Self::Arm64,
            _ => Self::X86,
        }
    }

    /// The first instruction of `bytes`, if that is valid.
    pub fn decode(self, bytes: &[u8], address: u64) -> Option<Instruction> {
        match self {
            Self::X86 => x86::decode(bytes, address),
            Self::Arm64 => arm64::decode(bytes, address),
        }
    }

    pub fn sp(self) -> RegisterNumber {
        match self {
            Self::X86 => x86::SP,
            Self::Arm64 => arm64::SP,
        }
    }

    /// The register that holds the return address.
    pub fn link(self) -> Option<RegisterNumber> {
        (self == Self::Arm64).then_some(arm64::LINK)
    }

    /// A bit for each callee-saved register, including the stack pointer.
    pub fn callee_saved(self, conventions: &CodeConventions) -> u32 {
        1 << self.sp() | self.mask(self.pick(conventions.callee_saved))
    }

    /// A bit each for the stack pointer and the frame pointer.
    pub fn frame_registers(self) -> u32 {
        match self {
            Self::X86 => 1 << x86::SP | 1 << x86::FP,
            Self::Arm64 => 1 << arm64::SP | 1 << arm64::FP,
        }
    }

    /// A bit for each of these general registers.
    pub fn mask(self, names: &[&str]) -> u32 {
        let numbers = names.iter().filter_map(|name| self.number(name));
        numbers.fold(0, |mask, it| mask | 1 << it)
    }

    /// The register that points to the current task, if the runtime has tasks of its own, such as
    /// goroutines.
    pub fn task_register(self, conventions: &CodeConventions) -> Option<RegisterNumber> {
        self.number(self.pick(conventions.tasks.as_ref()?.register))
    }

    /// DWARF's canonical frame address, as an offset from the stack pointer at a function's entry.
    /// Arguments on the stack begin there.
    pub fn frame_address(self) -> i64 {
        match self {
            Self::X86 => 8,
            Self::Arm64 => 0,
        }
    }

    /// The general register that has this number in DWARF.
    pub fn register_from_dwarf(self, number: u16) -> Option<RegisterNumber> {
        match self {
            Self::X86 => X86_IN_DWARF.get(usize::from(number)).copied(),
            Self::Arm64 => number.try_into().ok().filter(|it| *it <= arm64::SP),
        }
    }

    pub fn name(self, number: RegisterNumber) -> Option<&'static str> {
        self.names().get(usize::from(number)).copied()
    }

    fn names(self) -> &'static [&'static str] {
        match self {
            Self::X86 => &x86::NAMES,
            Self::Arm64 => &ARM64_NAMES,
        }
    }

    fn number(self, name: &str) -> Option<RegisterNumber> {
        self.names()
            .iter()
            .position(|it| *it == name)?
            .try_into()
            .ok()
    }

    pub fn pick<T>(self, values: PerArchitecture<T>) -> T {
        match self {
            Self::X86 => values.x86_64,
            Self::Arm64 => values.arm64,
        }
    }
}
