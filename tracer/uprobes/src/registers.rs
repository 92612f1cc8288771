//! Translates register names and argument positions into offsets in the kernel's `pt_regs`.

use rtrace_ebpf::uprobe::{ValueSource, source};

use crate::sites::Machine;
use rtrace_stacks::runtimes::{CodeConventions, PerArchitecture};

pub const ARM: bool = cfg!(target_arch = "aarch64");

pub const NATIVE: Machine = if ARM { Machine::Arm64 } else { Machine::X86 };

/// The x86-64 registers in the order of `pt_regs`, each with the names of its 8, 4, 2 and 1 bytes.
#[rustfmt::skip]
const X86: [&str; 20] = [
    "r15 r15d r15w r15b", "r14 r14d r14w r14b", "r13 r13d r13w r13b", "r12 r12d r12w r12b",
    "rbp ebp bp bpl", "rbx ebx bx bl bh", "r11 r11d r11w r11b", "r10 r10d r10w r10b",
    "r9 r9d r9w r9b", "r8 r8d r8w r8b", "rax eax ax al ah", "rcx ecx cx cl ch",
    "rdx edx dx dl dh", "rsi esi si sil", "rdi edi di dil", "",
    "", "", "", "rsp esp sp spl",
];

pub const RESULT: &str = if ARM { "x0" } else { "rax" };

/// The value for the architecture that rtrace runs on.
pub fn native<T>(values: PerArchitecture<T>) -> T {
    NATIVE.pick(values)
}

/// The registers of the first `count` integer arguments.
pub fn first_arguments(count: usize, conventions: &CodeConventions) -> &'static [&'static str] {
    let all = native(conventions.arguments);
    &all[..count.min(all.len())]
}

/// A general register, or the part of one that a name such as `eax`, `ah` or `w0` stands for.
#[derive(Clone, Copy)]
pub struct RegisterPart {
    /// The whole register's offset in `pt_regs`.
    pub offset: u32,
    pub bytes: u8,
    first_bit: u8,
}

impl RegisterPart {
    pub fn named(machine: Machine, name: &str) -> Option<Self> {
        let (index, bytes) = match (machine, name) {
            (Machine::Arm64, "sp") => (31, 8),
            (Machine::Arm64, _) => {
                let index = name.strip_prefix(['x', 'w'])?.parse().ok();
                (
                    index.filter(|it| *it < 31)?,
                    if name.starts_with('x') { 8 } else { 4 },
                )
            }
            (Machine::X86, _) => X86.iter().enumerate().find_map(|(index, names)| {
                let part = names.split_whitespace().position(|it| it == name)?;
                Some((index, (8 >> part).max(1)))
            })?,
        };
        Some(Self {
            offset: 8 * index as u32,
            bytes,
            first_bit: if name.ends_with('h') { 8 } else { 0 },
        })
    }

    /// Reads the register from this part upwards.
    pub fn source(self) -> ValueSource {
        ValueSource {
            register: self.offset,
            source: source::REGISTER,
            shift: self.first_bit,
            ..ValueSource::default()
        }
    }
}

/// The register with this name, on the architecture that rtrace runs on.
pub fn named(name: &str) -> Option<ValueSource> {
    Some(RegisterPart::named(NATIVE, name)?.source())
}

/// The run-time address for the link-time address `linked`, as a probe at the link-time address
/// `probed` in the same file computes it from the instruction pointer.
pub fn address(machine: Machine, linked: u64, probed: u64) -> ValueSource {
    ValueSource {
        displacement: linked.wrapping_sub(probed).cast_signed(),
        register: 8 * if machine == Machine::X86 { 16 } else { 32 },
        source: source::REGISTER,
        ..ValueSource::default()
    }
}

/// Where the integer argument at `index` is: in a register or, after those run out, on the stack.
pub fn argument(index: usize, conventions: &CodeConventions) -> ValueSource {
    let registers = native(conventions.arguments);
    let on_stack = |sp| ValueSource {
        displacement: 8 * (index - registers.len() + usize::from(!ARM)) as i64,
        source: source::MEMORY,
        width: 8,
        ..sp
    };
    registers
        .get(index)
        .map_or_else(|| named("sp").map(on_stack), |name| named(name))
        .unwrap_or_default()
}

pub fn constant(value: i64) -> ValueSource {
    ValueSource {
        displacement: value,
        ..ValueSource::default()
    }
}
