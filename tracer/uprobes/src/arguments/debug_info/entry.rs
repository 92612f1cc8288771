//! DWARF entries, and the references between them.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use gimli::{
    AttributeValue, DebuggingInformationEntry, DwAt, DwTag, Dwarf, EndianArcSlice, LittleEndian,
    Reader, Unit, UnitOffset, UnitRef, UnitType, constants as dw,
};

pub type Section = EndianArcSlice<LittleEndian>;

/// The most references followed in a chain of types or declarations. Real chains are shorter.
pub const LINKS: usize = 32;
/// The most children of one entry that are read, and the most units that are kept parsed.
const MOST_CHILDREN: usize = 4096;
const MOST_UNITS: usize = 64;

/// The units that references have led to. Parsing a unit is slow, and they recur.
type ParsedUnits<'a> = RefCell<Vec<(&'a Dwarf<Section>, Rc<Unit<Section>>)>>;

/// A DWARF entry, with the file and unit that are needed to follow its references.
#[derive(Clone)]
pub struct Entry<'a> {
    pub file: &'a Dwarf<Section>,
    pub unit: Rc<Unit<Section>>,
    entry: DebuggingInformationEntry<Section>,
    parsed: Rc<ParsedUnits<'a>>,
}

impl<'a> Entry<'a> {
    pub fn new(unit: UnitRef<'a, Section>, offset: UnitOffset) -> Option<Self> {
        let mut own = unit.dwarf.unit(unit.header.clone()).ok()?;
        // A split unit has its addresses from the skeleton in the binary.
        own.copy_relocated_attributes(unit.unit);
        Some(Self {
            file: unit.dwarf,
            entry: own.entry(offset).ok()?,
            unit: own.into(),
            parsed: Rc::default(),
        })
    }

    fn with(&self, entry: DebuggingInformationEntry<Section>) -> Self {
        Self {
            file: self.file,
            unit: self.unit.clone(),
            entry,
            parsed: self.parsed.clone(),
        }
    }

    pub fn tag(&self) -> DwTag {
        self.entry.tag()
    }

    pub fn attribute(&self, name: DwAt) -> Option<AttributeValue<Section>> {
        self.entry.attr_value(name)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.entry.attr(name)?.udata_value()
    }

    pub fn flag(&self, name: DwAt) -> bool {
        self.attribute(name) == Some(AttributeValue::Flag(true))
    }

    /// A string attribute of this entry, or else of its origin.
    pub fn text(&self, name: DwAt) -> Option<Arc<str>> {
        let owner = self.owner_of(name)?;
        let text = owner.file.attr_string(&owner.unit, owner.attribute(name)?);
        let text = text.ok()?;
        Some(String::from_iter(text.to_string_lossy().ok()?.chars().take(4096)).into())
    }

    pub fn name(&self) -> Option<Arc<str>> {
        self.text(dw::DW_AT_name)
    }

    /// Whether one of the entry's ranges of code begins at `address`.
    pub fn starts_at(&self, address: u64) -> bool {
        let ranges = self.file.die_ranges(&self.unit, &self.entry);
        ranges.is_ok_and(|mut ranges| {
            std::iter::from_fn(|| ranges.next().ok()?).any(|it| it.begin == address)
        })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self.file, other.file)
            && self.unit.header.offset() == other.unit.header.offset()
            && self.entry.offset() == other.entry.offset()
    }

    /// The entry that describes the whole unit.
    pub fn root(&self) -> Option<Self> {
        Some(self.with(self.unit.entries().next_dfs().ok()??.clone()))
    }

    /// `None` if the children cannot all be read.
    pub fn children(&self) -> Option<Vec<Self>> {
        let mut tree = self.unit.entries_tree(Some(self.entry.offset())).ok()?;
        let (mut children, mut all) = (tree.root().ok()?.children(), Vec::new());
        while let Some(child) = children.next().ok()? {
            (all.len() < MOST_CHILDREN).then_some(())?;
            all.push(self.with(child.entry().clone()));
        }
        Some(all)
    }

    /// The entry that the attribute `name` refers to.
    pub fn follow(&self, name: DwAt) -> Option<Self> {
        let reference = self.attribute(name)?;
        let file = match reference {
            AttributeValue::UnitRef(offset) => {
                return Some(self.with(self.unit.entry(offset).ok()?));
            }
            AttributeValue::DebugInfoRefSup(_) => self.file.sup()?,
            _ => self.file,
        };
        let offset_in = |header: &gimli::UnitHeader<Section>| match (&reference, header.type_()) {
            (AttributeValue::DebugInfoRef(to) | AttributeValue::DebugInfoRefSup(to), _) => {
                to.to_unit_offset(header)
            }
            (
                AttributeValue::DebugTypesRef(wanted),
                UnitType::Type {
                    type_signature,
                    type_offset,
                },
            ) => (*wanted == type_signature).then_some(type_offset),
            _ => None,
        };
        let mut parsed = self.parsed.borrow_mut();
        let known = parsed
            .iter()
            .find(|(owner, unit)| std::ptr::eq(*owner, file) && offset_in(&unit.header).is_some());
        let unit = match known {
            Some((_, unit)) => unit.clone(),
            None => {
                (parsed.len() < MOST_UNITS).then_some(())?;
                let mut units = file.units();
                let mut headers = std::iter::from_fn(|| units.next().ok()?);
                let header = headers.find(|it| offset_in(it).is_some())?;
                let unit = Rc::new(file.unit(header).ok()?);
                parsed.push((file, unit.clone()));
                unit
            }
        };
        Some(Self {
            file,
            entry: unit.entry(offset_in(&unit.header)?).ok()?,
            unit,
            parsed: self.parsed.clone(),
        })
    }

    /// The entry in the source's terms, of which this one is a compiled instance, or else itself.
    pub fn origin(&self) -> Self {
        let next = |it: &Self| it.follow(dw::DW_AT_abstract_origin);
        let chain = std::iter::successors(next(self), next).take(LINKS);
        chain.last().unwrap_or_else(|| self.clone())
    }

    /// The first that has the attribute `name` among this entry, its origin and its declaration.
    pub fn owner_of(&self, name: DwAt) -> Option<Self> {
        let next = |it: &Self| {
            it.follow(dw::DW_AT_abstract_origin)
                .or_else(|| it.follow(dw::DW_AT_specification))
        };
        let mut entry = self.clone();
        for _ in 0..LINKS {
            if entry.attribute(name).is_some() {
                return Some(entry);
            }
            entry = next(&entry)?;
        }
        None
    }

    /// Whether the entry's unit describes any type or parameter. With `-g1` it has only the names
    /// of functions, which then seem to take and return nothing.
    pub fn is_in_unit_with_types(&self) -> bool {
        let mut entries = self.unit.entries();
        let mut tags = std::iter::from_fn(|| Some(entries.next_dfs().ok()??.tag())).take(1 << 16);
        tags.any(|tag| matches!(tag, dw::DW_TAG_base_type | dw::DW_TAG_formal_parameter))
    }
}
