//! Which register holds what, as offsets in the kernel's `pt_regs`.

use rtrace_ebpf::uprobe::{ValueSource, source};

pub const ARM: bool = cfg!(target_arch = "aarch64");

/// In the order of `pt_regs`, each without its prefix and suffix.
const X86: [&str; 20] = [
    "15", "14", "13", "12", "bp", "b", "11", "10", "9", "8", "a", "c", "d", "si", "di", "", "", "",
    "", "sp",
];

const X86_ARGUMENTS: &[&str] = &["rdi", "rsi", "rdx", "rcx", "r8", "r9"];
const X86_GO_ARGUMENTS: &[&str] = &["rax", "rbx", "rcx", "rdi", "rsi", "r8"];
const ARM_ARGUMENTS: &[&str] = &["x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7"];

pub const RESULT: &str = if ARM { "x0" } else { "rax" };
pub const GOROUTINE: &str = if ARM { "x28" } else { "r14" };

pub fn arguments(is_go: bool) -> &'static [&'static str] {
    match (ARM, is_go) {
        (true, _) => ARM_ARGUMENTS,
        (false, true) => X86_GO_ARGUMENTS,
        (false, false) => X86_ARGUMENTS,
    }
}

/// The registers of the first `count` integer arguments.
pub fn first_arguments(count: usize, is_go: bool) -> &'static [&'static str] {
    let all = arguments(is_go);
    &all[..count.min(all.len())]
}

/// By the name of the whole register, or of its low part.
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

/// The integer argument at this place. Those that have no register are on the stack.
pub fn argument(index: usize, is_go: bool) -> ValueSource {
    let registers = arguments(is_go);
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
