//! Works out where a probe finds each argument and the result. A value whose place is not certain
//! is not read, and is shown as `?`.

mod c_abi;
mod debug_info;
mod go_abi;
mod operands;
mod place;
mod placement;
mod values;

use std::{ops::Range, sync::Arc};

use rtrace_ebpf::uprobe::{ValueSource, role, source};

use self::{debug_info::DeclaredFunction, place::Place, placement::Placement};
pub use self::{
    operands::Operands,
    values::{Value, describe},
};
use super::{
    file::ProbedFile,
    libc_calls,
    refusal::RefusedProbe,
    registers,
    sites::{Machine, SiteRequirements},
};
use rtrace_capture::ebpf::UprobePlan;
use rtrace_model::ValueType;
use rtrace_stacks::{elf::look_up, runtimes::CodeConventions};

struct Argument {
    name: Arc<str>,
    kind: ValueType,
    place: Option<Place>,
}

/// A function's arguments, and the type of the value in the result register.
type CallValues = (Vec<Argument>, ValueType);

impl ProbedFile {
    /// Plans the probes for the function `name`, whose code is at `code`.
    pub(crate) fn plan_calls(
        &self,
        name: &Arc<str>,
        code: Range<u64>,
        most_bytes: usize,
    ) -> Result<UprobePlan, RefusedProbe> {
        let (arguments, result) = self.call_values(name, &code);
        // An entry probe that is moved forward must find these registers unchanged.
        let read = Vec::from_iter(arguments.iter().filter_map(|it| match it.place? {
            Place::Register(name) => Some(name),
            _ => None,
        }));
        let needs = SiteRequirements {
            registers: &read,
            exits: true,
        };
        let sites = self
            .code()
            .function_sites(code, needs)
            .map_err(|hazard| RefusedProbe::new(name, hazard))?;
        let value = |argument: &Argument| {
            let kind = match argument.kind {
                ValueType::String | ValueType::PerhapsString if sites.is_after_store => {
                    ValueType::Pointer
                }
                kind => kind,
            };
            let source = source_of(argument.place?, kind, sites.entry)?;
            Some(Value { source, kind })
        };
        let arguments = arguments
            .iter()
            .map(|it| (it.name.clone(), value(it).unwrap_or_else(Value::unknown)));
        let result = Value {
            source: registers::named(registers::RESULT).unwrap_or_default(),
            kind: result,
        };
        let (format, mut spec) =
            describe(name, &self.name, arguments.collect(), result, most_bytes);
        spec.loops = sites.loops.into();
        let tasks = self.conventions.tasks.as_ref();
        spec.goroutine = tasks
            .filter(|it| (it.runs_on_task)(name))
            .and_then(|it| registers::named(registers::native(it.register)))
            .unwrap_or_default();
        let points = sites.exits.into_iter().chain([(sites.entry, role::ENTRY)]);
        Ok(UprobePlan {
            format,
            spec,
            parts: sites.parts,
            points: points
                .filter_map(|(address, role)| self.point(address, role))
                .collect(),
        })
    }

    fn call_values(&self, name: &str, code: &Range<u64>) -> CallValues {
        let from_dwarf = || self.values_from_dwarf(name, code);
        let declared = match libc_calls::is_libc(&self.name) {
            true => values_from_table(name).or_else(from_dwarf),
            false => from_dwarf().or_else(|| {
                values_from_table(name).filter(|_| self.stands_in_for_libc(name, code.start))
            }),
        };
        declared.unwrap_or_else(|| {
            let conventions = match &self.conventions.tasks {
                Some(tasks) if !(tasks.runs_on_task)(name) => &CodeConventions::C,
                _ => self.conventions,
            };
            let raw = |name: &&'static str| Argument {
                name: (*name).into(),
                kind: ValueType::Raw,
                place: Some(Place::Register(name)),
            };
            let names = registers::native(conventions.arguments).iter().take(6);
            (names.map(raw).collect(), ValueType::Raw)
        })
    }

    /// Whether a function outside libc is libc's function of that name: a replacement allocator's,
    /// or a copy in a static program. A program may well have a `connect` or a `bind` of its own.
    fn stands_in_for_libc(&self, name: &str, address: u64) -> bool {
        if libc_calls::is_allocator_call(name) {
            return look_up(&self.elf, name).is_some_and(|it| it.start == address);
        }
        let symbols = self.named_symbols();
        symbols.address(name) == Some(address) && symbols.address("__libc_start_main").is_some()
    }

    fn values_from_dwarf(&self, name: &str, code: &Range<u64>) -> Option<CallValues> {
        let function = {
            let mut dwarf = self.dwarf()?.borrow_mut();
            let entry = dwarf.function_at(code.start)?;
            DeclaredFunction::read(entry, self.location_lists(), name, code.start)?
        };

        let placement = Placement {
            function: &function,
            entry: code.start,
            is_clone: self.is_clone(code.start),
            prologue: &self.code().prologue(code.clone()),
            machine: Machine::of(&self.elf),
        };
        let is_used = || self.code().is_result_used(code.clone());
        let result = match function.result.shown_as {
            ValueType::Void => ValueType::Void,
            kind if function.result.width().is_some() && placement.returns_in_register(is_used) => {
                kind
            }
            _ => ValueType::Hidden,
        };
        let placed = function.parameters.iter().zip(placement.arguments());
        let arguments = placed.map(|(parameter, place)| Argument {
            name: parameter.name.clone(),
            kind: parameter.kind.shown_as,
            place: place.filter(|_| parameter.kind.width().is_some()),
        });
        Some((arguments.collect(), result))
    }
}

fn values_from_table(name: &str) -> Option<CallValues> {
    let (parameters, result) = libc_calls::signature(name)?;
    let placed = parameters
        .into_iter()
        .zip(registers::native(CodeConventions::C.arguments));
    let arguments = placed.map(|((name, kind), register)| Argument {
        name,
        kind,
        place: Some(Place::Register(register)),
    });
    Some((arguments.collect(), result))
}

/// How a probe at the address `probed` reads a value of type `kind` from `place`.
fn source_of(place: Place, kind: ValueType, probed: u64) -> Option<ValueSource> {
    Some(match place {
        Place::Register(name) => registers::named(name)?,
        Place::Stack(displacement) => ValueSource {
            displacement,
            source: source::MEMORY,
            width: match kind {
                ValueType::Signed(bytes) | ValueType::Unsigned(bytes) => bytes,
                ValueType::Bool => 1,
                _ => 8,
            },
            ..registers::named("sp")?
        },
        Place::Constant(value) => registers::constant(value),
        Place::Address(address) => registers::address(registers::NATIVE, address, probed),
    })
}
