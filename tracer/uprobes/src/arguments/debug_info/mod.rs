//! A function's parameters and result, as its DWARF describes them.

mod compiler;
mod entry;
mod locations;
mod types;

use std::sync::Arc;

use gimli::{AttributeValue, LocationLists, UnitOffset, UnitRef, constants as dw};

pub use self::{
    compiler::{Compiler, Language},
    locations::{Location, LocationKind},
    types::{Layout, ScalarClass, Type},
};
use self::{
    entry::{Entry, Section},
    locations::Locator,
};
use rtrace_stacks::elf::demangle;

/// Functions with more parameters are treated as having no debug information.
const MOST_PARAMETERS: usize = 128;

pub struct DeclaredFunction {
    pub compiler: Compiler,
    pub language: Language,
    /// In the source's order.
    pub parameters: Vec<Parameter>,
    /// No parameter is missing from `parameters`.
    pub lists_all_parameters: bool,
    /// For Go, the first result.
    pub result: Type,
    /// Other units can call the function.
    pub is_external: bool,
    /// DWARF says that the function is not called in the usual way.
    pub has_own_convention: bool,
    /// DWARF lists the calls that the function makes, which Clang does only when it optimises.
    pub describes_calls: bool,
}

pub struct Parameter {
    pub name: Arc<str>,
    pub kind: Type,
    pub location: Option<Location>,
}

impl DeclaredFunction {
    /// Reads the entry at `offset`, if it describes the function `name` that starts at `address`.
    pub fn read(
        (unit, offset): (UnitRef<'_, Section>, UnitOffset),
        lists: &LocationLists<Section>,
        name: &str,
        address: u64,
    ) -> Option<Self> {
        let function = Entry::new(unit, offset).filter(|it| it.starts_at(address))?;
        let origin = function.origin();
        let (compiler, language) = compiler::of(&function)?;
        // After link-time optimisation, only the origin's unit has the source's language.
        let language = compiler::of(&origin).map_or(language, |(_, it)| it);
        // rustc merges functions whose code is the same, and describes only one of them.
        let is_another = |linked: Arc<str>| !name.starts_with(&*demangle(linked.as_bytes()));
        let linked = || function.text(dw::DW_AT_linkage_name);
        if language == Language::Assembly
            || language == Language::Rust && linked().is_some_and(is_another)
        {
            return None;
        }
        let (mut compiled, mut result) = (parameters_of(&function)?, Type::of(&function));
        let (pairs, lists_all_parameters) = if let Compiler::Go { .. } = compiler {
            let is_result = |it: &Entry<'_>| it.origin().flag(dw::DW_AT_variable_parameter);
            result = compiled
                .iter()
                .find(|it| is_result(it))
                .map_or(result, Type::of);
            compiled.retain(|it| !is_result(it));
            // Go leaves out blank parameters, and the dictionary of a generic function.
            (None, false)
        } else {
            let pairs = in_declared_order(&compiled, parameters_of(&origin)?);
            let is_whole = pairs.is_some();
            (pairs, is_whole)
        };
        let pairs =
            pairs.unwrap_or_else(|| compiled.iter().map(|it| (it.clone(), Some(it))).collect());
        if pairs.is_empty() && result.width().is_none() && !origin.is_in_unit_with_types() {
            return None;
        }
        let locator = Locator {
            function: &function,
            address,
            lists,
        };
        let parameters = pairs
            .iter()
            .enumerate()
            .map(|(index, (declared, compiled))| {
                let kind = Type::of(declared);
                let name = declared
                    .name()
                    .unwrap_or_else(|| format!("arg{index}").into());
                Parameter {
                    name: name[..name.floor_char_boundary(256)].into(),
                    location: compiled.and_then(|it| locator.locate(it, kind.width().unwrap_or(0))),
                    kind,
                }
            });
        let inherited = |name| function.owner_of(name)?.attribute(name);
        Some(Self {
            compiler,
            language,
            parameters: parameters.collect(),
            lists_all_parameters,
            result,
            describes_calls: function.flag(dw::DW_AT_call_all_calls)
                || function.flag(dw::DW_AT_GNU_all_call_sites),
            is_external: inherited(dw::DW_AT_external) == Some(AttributeValue::Flag(true)),
            has_own_convention: inherited(dw::DW_AT_calling_convention)
                .is_some_and(|it| it != AttributeValue::CallingConvention(dw::DW_CC_normal)),
        })
    }
}

fn parameters_of<'a>(function: &Entry<'a>) -> Option<Vec<Entry<'a>>> {
    let mut all = Vec::new();
    for child in function.children()? {
        match child.tag() {
            dw::DW_TAG_formal_parameter => all.push(child),
            dw::DW_TAG_GNU_formal_parameter_pack => all.extend(child.children()?),
            _ => {}
        }
        (all.len() <= MOST_PARAMETERS).then_some(())?;
    }
    Some(all)
}

/// Pairs each declared parameter with its compiled instance, if it has one. A clone lists its
/// parameters in an order of its own, and may omit some. `None` if one was never declared.
fn in_declared_order<'a, 'b>(
    compiled: &'b [Entry<'a>],
    declared: Vec<Entry<'a>>,
) -> Option<Vec<(Entry<'a>, Option<&'b Entry<'a>>)>> {
    let origins = Vec::from_iter(compiled.iter().map(Entry::origin));
    let mut pairs = Vec::from_iter(declared.into_iter().map(|it| (it, None)));
    for (origin, instance) in origins.iter().zip(compiled) {
        pairs.iter_mut().find(|(it, _)| it.is_same(origin))?.1 = Some(instance);
    }
    // GCC declares these for all variants of a constructor or destructor, and few take them.
    pairs.retain(|(declared, instance)| {
        instance.is_some()
            || !matches!(declared.name().as_deref(), Some("__in_chrg" | "__vtt_parm"))
    });
    Some(pairs)
}
