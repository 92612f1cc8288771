//! Decides where each argument is at a function's entry, and whether the result can be read.
//!
//! There are three witnesses. DWARF's locations are the compiler's own word, but some hold only
//! after the prologue. The prologue shows which register it stores in such a location. The ABI
//! fills the gaps, if the function is bound to follow it and no other witness disagrees.

use super::{
    c_abi,
    debug_info::{Compiler, DeclaredFunction, Language, Location, LocationKind, Parameter},
    go_abi,
    place::Place,
};
use crate::sites::{Incoming, Machine, Prologue};
use rtrace_stacks::runtimes::CodeConventions;

pub struct Placement<'a> {
    pub function: &'a DeclaredFunction,
    pub entry: u64,
    /// The function's symbol says that it is a variant with its own way of being called.
    pub is_clone: bool,
    pub prologue: &'a Prologue,
    pub machine: Machine,
}

impl Placement<'_> {
    /// The place of each parameter. `None` if it is unknown.
    pub fn arguments(&self) -> Vec<Option<Place>> {
        let parameters = &self.function.parameters;
        let stated = Vec::from_iter(parameters.iter().map(|it| self.stated(it)));
        // Two parameters cannot have come in one place. One of them was assigned the other.
        let is_alone = |place: &Place| {
            !place.is_passed() || stated.iter().filter(|it| **it == Some(*place)).count() == 1
        };
        let mut places = Vec::from_iter(stated.iter().map(|it| it.filter(is_alone)));
        if let Compiler::Go { .. } = self.function.compiler {
            self.apply_go_abi(&mut places);
        } else if self.follows_c_abi() {
            self.apply_c_abi(&mut places);
        }
        places
    }

    /// Whether an integer or pointer result is in the first result register. DWARF has no location
    /// for a result, and an optimiser drops one unless `is_used` by a caller.
    pub fn returns_in_register(&self, is_used: impl FnOnce() -> bool) -> bool {
        let function = self.function;
        let is_as_declared = match function.compiler {
            Compiler::Go { .. } => return !self.argument_registers().is_empty(),
            _ if function.language == Language::Other => return false,
            _ if self.is_clone || function.has_own_convention => false,
            Compiler::Llvm {
                marks_changed_functions,
            } => marks_changed_functions || function.is_external || self.is_unoptimised(),
            Compiler::Gcc { .. } | Compiler::Other => function.language == Language::C,
        };
        is_as_declared || is_used()
    }

    /// Without optimisation, every parameter has one home in memory.
    fn is_unoptimised(&self) -> bool {
        let parameters = &self.function.parameters;
        let has_home = |it: &Parameter| {
            it.location
                .is_some_and(|it| is_in_memory(it) && it.from.is_none())
        };
        !self.function.describes_calls && !parameters.is_empty() && parameters.iter().all(has_home)
    }

    fn follows_c_abi(&self) -> bool {
        let function = self.function;
        // LLVM's optimiser changes the parameters of a local function without renaming it, and
        // passes garbage for an unused parameter of any function.
        let may_be_changed =
            matches!(function.compiler, Compiler::Llvm { .. }) && !self.is_unoptimised();
        function.language == Language::C
            && function.lists_all_parameters
            && !(function.has_own_convention || may_be_changed || self.is_clone)
    }

    fn argument_registers(&self) -> &'static [&'static str] {
        match self.function.compiler {
            Compiler::Go {
                uses_registers: true,
            } if !self.is_clone => go_abi::registers(self.machine),
            Compiler::Go { .. } => &[],
            _ => self.machine.pick(CodeConventions::C.arguments),
        }
    }

    /// The place that DWARF gives, traced back through the prologue where it must be.
    fn stated(&self, parameter: &Parameter) -> Option<Place> {
        let Location { kind, from } = parameter.location?;
        let (compiler, machine) = (self.function.compiler, self.machine);
        let is_gcc = matches!(compiler, Compiler::Gcc { .. });
        let (is_listed, is_later) = (from.is_some(), from.is_some_and(|it| it != self.entry));
        // LLVM begins the list of an argument on the stack where the prologue ends.
        let is_after_prologue = matches!(compiler, Compiler::Llvm { .. })
            && parameter.location.is_some_and(is_in_memory)
            && from <= Some(self.prologue.end);
        (!is_later || is_after_prologue).then_some(())?;
        let register = |number| {
            let name = machine.name(number)?;
            (self.argument_registers().contains(&name)).then_some(Place::Register(name))
        };
        // LLVM dates a constant from the entry even if the function assigns it later, and only a
        // local function's callers can all be known to pass one.
        let is_constant_passed = is_gcc || !is_listed && !self.function.is_external;
        let offset = match kind {
            LocationKind::Register(number) => {
                let number = machine.register_from_dwarf(number)?;
                let holds_at_entry = match compiler {
                    Compiler::Gcc { tracks_variables } => tracks_variables,
                    _ => is_listed || !self.prologue.writes(number),
                };
                return register(number).filter(|_| holds_at_entry);
            }
            LocationKind::Constant(value) => {
                return is_constant_passed.then_some(Place::Constant(value));
            }
            LocationKind::Address(address) => {
                return (is_constant_passed && address != 0).then_some(Place::Address(address));
            }
            LocationKind::InFrame(offset) => offset.checked_add(machine.frame_address())?,
            LocationKind::AtRegister(number, offset) => {
                match machine.register_from_dwarf(number)? {
                    // LLVM, unlike GCC, means the stack pointer after the prologue, even in a list.
                    base if base == machine.sp() && is_gcc && is_listed => offset,
                    base => self.prologue.frame_register(base)?.checked_add(offset)?,
                }
            }
        };
        match self.prologue.first_stored(offset, parameter.kind.width()?) {
            Some(Incoming::Register(number)) => register(number),
            Some(Incoming::Stack(from)) => Some(Place::Stack(from)),
            None => (offset >= machine.frame_address()).then_some(Place::Stack(offset)),
        }
    }

    fn apply_c_abi(&self, places: &mut [Option<Place>]) {
        let parameters = &self.function.parameters;
        let by_abi = c_abi::places(self.function, self.machine);
        let mut all = parameters.iter().zip(&*places).zip(&by_abi);
        // DWARF does not record an attribute such as `ms_abi`.
        if all.any(|((parameter, stated), by_abi)| {
            parameter.kind.width().is_some()
                && stated.is_some_and(|it| it.is_passed() && Some(it) != *by_abi)
        }) {
            return;
        }
        for (place, by_abi) in places.iter_mut().zip(by_abi) {
            *place = by_abi;
        }
    }

    /// Go's DWARF omits some parameters, so the ABI can only tell which must be on the stack, and
    /// fill a gap between two parameters whose registers are known.
    fn apply_go_abi(&self, places: &mut [Option<Place>]) {
        let registers = self.argument_registers();
        if registers.is_empty() {
            return;
        }
        let by_abi = go_abi::first_registers(self.function, self.machine);
        // How many registers the omitted parameters before this one have taken.
        let omitted = |place: Option<Place>, index: usize| {
            let actual = registers
                .iter()
                .position(|it| place == Some(Place::Register(it)))?;
            actual.checked_sub((*by_abi.get(index)?)?)
        };
        let omitted = Vec::from_iter(
            places
                .iter()
                .enumerate()
                .map(|(index, it)| omitted(*it, index)),
        );
        for (index, place) in places.iter_mut().enumerate() {
            // An argument in a register also has a slot on the stack, which is empty at the entry.
            if matches!(place, Some(Place::Stack(_))) && by_abi.get(index) != Some(&None) {
                *place = None;
            }
            let before = omitted[..index]
                .iter()
                .rev()
                .find_map(|it| *it)
                .unwrap_or(0);
            if place.is_none()
                && omitted[index..].iter().find_map(|it| *it) == Some(before)
                && let Some(Some(first)) = by_abi.get(index)
            {
                *place = registers.get(first + before).copied().map(Place::Register);
            }
        }
    }
}

fn is_in_memory(location: Location) -> bool {
    matches!(
        location.kind,
        LocationKind::InFrame(_) | LocationKind::AtRegister(..)
    )
}
