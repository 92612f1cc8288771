//! The types of a function's parameters and result, for values passed in integer registers.

use std::{rc::Rc, sync::Arc};

use addr2line::Context;
use gimli::{
    AttributeValue, DebuggingInformationEntry, DwAt, Dwarf, Reader, Unit, UnitOffset,
    constants as dw,
};

use super::sections::Section;
use rtrace_model::{Signature, ValueType};

/// The most references followed in a chain of types or declarations. Real chains are shorter.
const LINKS: usize = 32;

/// A DWARF entry, with the file and unit that are needed to follow its references.
struct Entry<'a> {
    file: &'a Dwarf<Section>,
    unit: Rc<Unit<Section>>,
    entry: DebuggingInformationEntry<Section>,
}

impl super::Dwarf {
    /// The entry of the function at `address`, ignoring any function that is inlined there.
    pub fn function_at(
        &mut self,
        address: u64,
    ) -> Option<(gimli::UnitRef<'_, Section>, UnitOffset)> {
        use addr2line::{LookupContinuation, LookupResult};

        let mut lookup = self.context.find_frames(address);
        let mut frames = loop {
            match lookup {
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split.load(&load).map(Arc::new));
                }
                LookupResult::Output(frames) => break frames.ok()?,
            }
        };
        let outermost = std::iter::from_fn(|| frames.next().ok()?).last()?;
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
        Some((unit, outermost.dw_die_offset?))
    }
}

/// The signature of the function at `address`.
///
/// A struct passed by value takes an unknown number of registers, so it and all later parameters
/// are [`ValueType::Hidden`]. Returns `None` if the function returns a struct, since a hidden
/// pointer argument may then shift every parameter.
pub fn at(context: &Context<Section>, address: u64) -> Option<Signature> {
    let mut frames = context.find_frames(address).skip_all_loads().ok()?;
    let outermost = std::iter::from_fn(|| frames.next().ok()?)
        .last()?
        .dw_die_offset?;
    let unit = context.find_dwarf_and_unit(address).skip_all_loads()?;
    let function = Entry::new(
        unit.dwarf,
        unit.dwarf.unit(unit.header.clone()).ok()?.into(),
        outermost,
    )?;
    let result = function
        .inherited(dw::DW_AT_type)
        .map_or(Some(ValueType::Void), |(owner, kind)| {
            owner.follow(kind)?.value_type()
        })?;

    let mut tree = function.unit.entries_tree(Some(outermost)).ok()?;
    let (mut children, mut parameters) = (tree.root().ok()?.children(), Vec::new());
    while let Ok(Some(child)) = children.next() {
        if child.entry().tag() != dw::DW_TAG_formal_parameter {
            continue;
        }
        let parameter = Entry::new(function.file, function.unit.clone(), child.entry().offset())?;
        let name = parameter
            .name()
            .unwrap_or_else(|| format!("arg{}", parameters.len()).into());
        let kind = parameter
            .inherited(dw::DW_AT_type)
            .and_then(|(owner, kind)| owner.follow(kind)?.value_type());
        parameters.push((name, kind));
    }
    // From the first struct onwards, the parameters' names are known but their registers are not.
    let known = parameters
        .iter()
        .take_while(|(_, kind)| kind.is_some())
        .count();
    let parameters = parameters
        .into_iter()
        .enumerate()
        .map(|(index, (name, kind))| {
            (
                name,
                kind.filter(|_| index < known).unwrap_or(ValueType::Hidden),
            )
        });
    Some((parameters.collect(), result))
}

impl<'a> Entry<'a> {
    fn new(file: &'a Dwarf<Section>, unit: Rc<Unit<Section>>, offset: UnitOffset) -> Option<Self> {
        Some(Self {
            file,
            entry: unit.entry(offset).ok()?,
            unit,
        })
    }

    fn follow(&self, reference: AttributeValue<Section>) -> Option<Self> {
        let (file, offset) = match reference {
            AttributeValue::UnitRef(offset) => {
                return Self::new(self.file, self.unit.clone(), offset);
            }
            AttributeValue::DebugInfoRef(offset) => (self.file, offset),
            AttributeValue::DebugInfoRefSup(offset) => (self.file.sup()?, offset),
            _ => return None,
        };
        let mut units = file.units();
        let mut headers = std::iter::from_fn(|| units.next().ok()?);
        let (offset, header) =
            headers.find_map(|header| Some((offset.to_unit_offset(&header)?, header)))?;
        Self::new(file, file.unit(header).ok()?.into(), offset)
    }

    /// Finds an attribute on this entry, or on its abstract origin or specification. Also returns
    /// the entry that has the attribute.
    fn inherited(&self, name: DwAt) -> Option<(Self, AttributeValue<Section>)> {
        let first = Self::new(self.file, self.unit.clone(), self.entry.offset());
        let origin = |it: &Self| {
            it.follow(
                it.entry
                    .attr_value(dw::DW_AT_abstract_origin)
                    .or(it.entry.attr_value(dw::DW_AT_specification))?,
            )
        };
        std::iter::successors(first, origin)
            .take(LINKS)
            .find_map(|it| it.entry.attr_value(name).map(|value| (it, value)))
    }

    fn name(&self) -> Option<Arc<str>> {
        let (owner, name) = self.inherited(dw::DW_AT_name)?;
        let name = owner.file.attr_string(&owner.unit, name).ok()?;
        Some(
            name.to_string_lossy()
                .ok()?
                .chars()
                .take(256)
                .collect::<String>()
                .into(),
        )
    }

    fn target(&self) -> Option<Self> {
        self.follow(self.entry.attr_value(dw::DW_AT_type)?)
    }

    /// The type with its typedefs and qualifiers stripped. `None` for `void`.
    fn bare(self) -> Option<Self> {
        let is_alias = |it: &Self| {
            matches!(
                it.entry.tag(),
                dw::DW_TAG_typedef
                    | dw::DW_TAG_const_type
                    | dw::DW_TAG_volatile_type
                    | dw::DW_TAG_restrict_type
                    | dw::DW_TAG_atomic_type
            )
        };
        std::iter::successors(Some(self), Self::target)
            .take(LINKS)
            .find(|it| !is_alias(it))
    }

    /// How to show a value of this type. `None` unless the value fits in one register.
    fn value_type(self) -> Option<ValueType> {
        let bare = self.bare()?;
        let size = || {
            bare.entry
                .attr_value(dw::DW_AT_byte_size)?
                .u8_value()
                .filter(|size| *size <= 8)
        };
        match bare.entry.tag() {
            dw::DW_TAG_pointer_type => {
                // A non-const `char *` may be an output buffer, and not a string.
                let target = bare
                    .target()
                    .filter(|it| it.entry.tag() == dw::DW_TAG_const_type);
                let is_string = target
                    .and_then(Self::bare)
                    .and_then(|it| it.name())
                    .as_deref()
                    == Some("char");
                let is_buffer = bare
                    .target()
                    .and_then(Self::bare)
                    .and_then(|it| it.name())
                    .as_deref()
                    == Some("char");
                Some(match (is_string, is_buffer) {
                    (true, _) => ValueType::String,
                    (_, true) => ValueType::PerhapsString,
                    _ => ValueType::Pointer,
                })
            }
            dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => {
                Some(ValueType::Pointer)
            }
            dw::DW_TAG_enumeration_type => size().map(ValueType::Signed),
            dw::DW_TAG_base_type => match bare.entry.attr_value(dw::DW_AT_encoding)? {
                AttributeValue::Encoding(dw::DW_ATE_boolean) => Some(ValueType::Bool),
                AttributeValue::Encoding(dw::DW_ATE_float) => size().map(|_| ValueType::Hidden),
                AttributeValue::Encoding(dw::DW_ATE_signed | dw::DW_ATE_signed_char) => {
                    size().map(ValueType::Signed)
                }
                AttributeValue::Encoding(dw::DW_ATE_complex_float) => None,
                _ => size().map(ValueType::Unsigned),
            },
            _ => None,
        }
    }
}
