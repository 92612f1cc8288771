//! What differs between the architectures whose code can be probed.

use super::{
    arm64,
    instruction::{Instruction, RegisterNumber},
    x86,
};
use rtrace_stacks::runtimes::{CodeConventions, PerArchitecture};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Machine {
    X86,
    Arm64,
}

impl Machine {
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

    fn number(self, name: &str) -> Option<RegisterNumber> {
        match self {
            Self::X86 => x86::NAMES
                .iter()
                .position(|it| *it == name)?
                .try_into()
                .ok(),
            Self::Arm64 => name.strip_prefix('x')?.parse().ok(),
        }
    }

    fn pick<T>(self, values: PerArchitecture<T>) -> T {
        match self {
            Self::X86 => values.x86_64,
            Self::Arm64 => values.arm64,
        }
    }
}
