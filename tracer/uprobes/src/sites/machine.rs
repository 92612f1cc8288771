//! What differs between the architectures whose code can be probed.

use super::{
    arm64,
    instruction::{Instruction, RegisterNumber},
    x86,
};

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

    /// A bit for each register that has the same value after a call.
    pub fn kept_by_calls(self, is_go: bool) -> u32 {
        match (self, is_go) {
            (Self::X86, true) => 1 << x86::SP | 1 << x86::FP,
            (Self::X86, false) => self.mask(&["rbx", "rsp", "rbp", "r12", "r13", "r14", "r15"]),
            (Self::Arm64, true) => 1 << arm64::SP | 1 << arm64::FP,
            (Self::Arm64, false) => 1 << arm64::SP | 0x7ff << 19,
        }
    }

    /// A bit for each of these general registers.
    pub fn mask(self, names: &[&str]) -> u32 {
        let number = |name: &&str| match self {
            Self::X86 => x86::NAMES.iter().position(|it| it == name),
            Self::Arm64 => name.strip_prefix('x')?.parse().ok(),
        };
        names
            .iter()
            .filter_map(number)
            .fold(0, |mask, it| mask | 1 << it)
    }

    /// The register in which Go keeps its current goroutine.
    pub fn goroutine(self) -> RegisterNumber {
        match self {
            Self::X86 => 14,
            Self::Arm64 => 28,
        }
    }
}
