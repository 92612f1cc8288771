//! Where the platform's ABI for C and C++ puts each argument: System V on x86-64, and AAPCS64.

use super::{
    debug_info::{DeclaredFunction, Layout, ScalarClass},
    place::Place,
};
use crate::sites::Machine;
use rtrace_stacks::runtimes::CodeConventions;

/// Both ABIs pass up to this many values in vector registers.
const VECTOR_REGISTERS: usize = 8;

/// How a value is passed if there are enough registers.
#[derive(PartialEq)]
enum Passing {
    Registers {
        general: usize,
        vector: usize,
    },
    Stack,
    /// The caller makes a copy, and passes its address.
    Address,
}

/// The place where each parameter begins. The list ends before a parameter whose passing is
/// unknown, since that shifts all the later ones.
pub fn places(function: &DeclaredFunction, machine: Machine) -> Vec<Option<Place>> {
    let registers = machine.pick(CodeConventions::C.arguments);
    let takes_result_address = match machine {
        Machine::X86 => function
            .result
            .layout
            .as_ref()
            .and_then(x86_returns_in_memory),
        // arm64 has `x8` for that.
        Machine::Arm64 => Some(false),
    };
    let Some(mut next_general) = takes_result_address.map(usize::from) else {
        return Vec::new();
    };
    let (mut next_vector, mut stack) = (0, 0_u64);
    let place = |layout: &Layout| {
        let mut passing = match machine {
            Machine::X86 => x86_passing(layout)?,
            Machine::Arm64 => arm64_passing(layout)?,
        };
        let (mut size, mut alignment) = (layout.size, layout.alignment.max(8));
        if passing == Passing::Address {
            (size, alignment) = (8, 8);
            passing = Passing::Registers {
                general: 1,
                vector: 0,
            };
        }
        if let Passing::Registers { general, vector } = passing {
            if machine == Machine::Arm64 && general > 0 && alignment == 16 {
                next_general = next_general.next_multiple_of(2).min(registers.len());
            }
            if next_general + general <= registers.len() && next_vector + vector <= VECTOR_REGISTERS
            {
                let first = registers.get(next_general).filter(|_| general > 0);
                (next_general, next_vector) = (next_general + general, next_vector + vector);
                return Some(first.copied().map(Place::Register));
            }
            // On x86-64 a later, smaller argument can still take the registers that are left.
            match machine {
                Machine::X86 => {}
                Machine::Arm64 if general > 0 => next_general = registers.len(),
                Machine::Arm64 => next_vector = VECTOR_REGISTERS,
            }
        }
        let offset = stack.checked_next_multiple_of(alignment)?;
        stack = offset.checked_add(size)?;
        let offset = i64::try_from(offset).ok()?;
        Some(Some(Place::Stack(
            offset.checked_add(machine.frame_address())?,
        )))
    };
    let layouts = function
        .parameters
        .iter()
        .map_while(|it| it.kind.layout.as_ref());
    layouts.map_while(place).collect()
}

fn x86_passing(layout: &Layout) -> Option<Passing> {
    let has = |class| layout.scalars.iter().any(|it| it.class == class);
    let is_packed = layout
        .scalars
        .iter()
        .any(|it| !it.offset.is_multiple_of(it.size));
    if layout.is_nontrivial {
        return Some(Passing::Address);
    } else if layout.size > 16 && has(ScalarClass::Vector) {
        // A wide vector goes in a register only if the code was compiled for AVX.
        return None;
    } else if layout.size > 16 || is_packed || has(ScalarClass::LongDouble) {
        return Some(Passing::Stack);
    }
    let (mut general, mut vector) = (0, 0);
    // An empty class takes no register. Any other value takes one for each 8 bytes.
    for start in (0..layout.size)
        .step_by(8)
        .filter(|_| layout.size > 1 || has(ScalarClass::Integer))
    {
        let overlapping = layout.scalars.iter();
        let inside = Vec::from_iter(
            overlapping.filter(|it| it.offset < start + 8 && start < it.offset + it.size),
        );
        if inside.iter().any(|it| it.class == ScalarClass::Integer) {
            general += 1;
        } else if inside.is_empty() {
            // This may be padding, or a bit field with no name, which DWARF omits.
            return None;
        } else if general > 0 || inside.iter().any(|it| it.offset >= start) {
            vector += 1;
        }
    }
    Some(Passing::Registers { general, vector })
}

/// Whether the caller passes the address for such a result as a first, hidden argument.
fn x86_returns_in_memory(layout: &Layout) -> Option<bool> {
    let is_x87 = !layout.is_nontrivial
        && !layout.scalars.is_empty()
        && layout
            .scalars
            .iter()
            .all(|it| it.class == ScalarClass::LongDouble);
    match layout.size {
        16 if is_x87 => Some(false),
        // A complex number is returned in x87 registers, and a structure of two in memory.
        32 if is_x87 => None,
        _ => Some(!matches!(x86_passing(layout)?, Passing::Registers { .. })),
    }
}

fn arm64_passing(layout: &Layout) -> Option<Passing> {
    if layout.is_nontrivial {
        return Some(Passing::Address);
    }
    // Up to four floats or vectors of one type, with nothing between them, take a register each.
    if let Some(first) = layout.scalars.first()
        && first.class != ScalarClass::Integer
        && first.size <= 16
        && (layout.scalars.iter()).all(|it| (it.class, it.size) == (first.class, first.size))
        && let count @ 1..=4 = layout.size / first.size
        && (0..count).all(|index| {
            layout
                .scalars
                .iter()
                .any(|it| it.offset == index * first.size)
        })
    {
        return Some(Passing::Registers {
            general: 0,
            vector: count as usize,
        });
    }
    if layout.size > 16 {
        return Some(Passing::Address);
    }
    // Compilers differ on a structure that is aligned more strictly than its members.
    let is_natural = layout.alignment <= 8 || layout.scalars.iter().any(|it| it.size == 16);
    is_natural.then_some(Passing::Registers {
        general: layout.size.div_ceil(8) as usize,
        vector: 0,
    })
}
