//! Which arguments Go's register-based ABI passes in which registers.

use super::debug_info::{DeclaredFunction, Layout, ScalarClass};
use crate::sites::Machine;

/// The registers for integers and pointers, in order.
pub fn registers(machine: Machine) -> &'static [&'static str] {
    match machine {
        Machine::X86 => &["rax", "rbx", "rcx", "rdi", "rsi", "r8", "r9", "r10", "r11"],
        Machine::Arm64 => &[
            "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13",
            "x14", "x15",
        ],
    }
}

/// For each parameter, the index in [`registers`] at which it would begin if DWARF omitted none.
/// `None` for a parameter on the stack. The list ends before one whose type is unknown.
pub fn first_registers(function: &DeclaredFunction, machine: Machine) -> Vec<Option<usize>> {
    let float_registers = if machine == Machine::X86 { 15 } else { 16 };
    let (mut integers, mut floats) = (0, 0);
    let first_register = |layout: &Layout| {
        let classes = layout.scalars.iter().map(|it| it.class);
        let own_integers = classes.filter(|it| *it == ScalarClass::Integer).count();
        let own_floats = layout.scalars.len() - own_integers;
        let fits = !layout.has_array
            && !layout.scalars.is_empty()
            && integers + own_integers <= registers(machine).len()
            && floats + own_floats <= float_registers;
        let first = fits.then_some(integers)?;
        (integers, floats) = (integers + own_integers, floats + own_floats);
        Some(first)
    };
    let layouts = function
        .parameters
        .iter()
        .map_while(|it| it.kind.layout.as_ref());
    layouts.map(first_register).collect()
}
