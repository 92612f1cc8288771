//! Translates register names and argument positions into offsets in the kernel's `pt_regs`.

use rtrace_ebpf::uprobe::{ValueSource, source};
use rtrace_stacks::runtimes::{CodeConventions, PerArchitecture};

pub const ARM: bool = cfg!(target_arch = "aarch64");

/// The x86-64 registers in the order of `pt_regs`, without prefix or suffix (`a` is `rax`).
const X86: [&str; 20] = [
    "15", "14", "13", "12", "bp", "b", "11", "10", "9", "8", "a", "c", "d", "si", "di", "", "", "",
    "", "sp",
];

pub const RESULT: &str = if ARM { "x0" } else { "rax" };

/// The value for the architecture that rtrace runs on.
pub fn native<T>(values: PerArchitecture<T>) -> T {
    if ARM { values.arm64 } else { values.x86_64 }
}

/// The registers of the first `count` integer arguments.
pub fn first_arguments(count: usize, conventions: &CodeConventions) -> &'static [&'static str] {
    let all = native(conventions.arguments);
    &all[..count.min(all.len())]
}

/// The register with this name. The name of a low part, such as `eax` or `w0`, also gives the whole
/// register.
pub fn named(name: &str) -> Option<ValueSource> {
    let index = match (ARM, name) {
        (true, "sp") => 31,
        (true, _) => name
            .strip_prefix(['x', 'w'])?
            .parse()
            .ok()
            .filter(|index| *index < 31)?,
        (false, _) => {
            let stem = name.trim_start_matches(['r', 'e']);
            let suffixes: &[char] = if stem.starts_with(|it: char| it.is_ascii_digit()) {
                &['d', 'w', 'b']
            } else {
                &['x', 'l']
            };
            X86.iter()
                .position(|it| !it.is_empty() && *it == stem.trim_end_matches(suffixes))?
        }
    };
    Some(ValueSource {
        register: 8 * index as u32,
        source: source::REGISTER,
        ..ValueSource::default()
    })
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
