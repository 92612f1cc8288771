//! The file and line at which DWARF says that a function is defined.

use std::{cell::RefCell, path::PathBuf, sync::Arc};

use gimli::{AttributeValue, DebugInfoOffset, Reader, UnitOffset, UnitRef, constants as dw};
use rustc_hash::FxHashMap;

use super::sections::Section;

/// How many references are followed from a function's code to its declaration.
const REFERENCES_LIMIT: u8 = 4;

#[derive(Clone, Default)]
pub struct Declaration {
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
}

/// Reads declarations. With link-time optimisation they are in another unit than the code. Parsing
/// that unit is slow, so those declarations are cached.
#[derive(Default)]
pub struct Declarations {
    /// The offset of each unit, in order. Empty until a reference first leaves its unit.
    units: RefCell<Vec<DebugInfoOffset>>,
    elsewhere: RefCell<FxHashMap<DebugInfoOffset, Declaration>>,
}

impl Declarations {
    pub fn of(&self, unit: UnitRef<Section>, function: UnitOffset) -> Declaration {
        self.follow(unit, function, REFERENCES_LIMIT)
            .unwrap_or_default()
    }

    /// An entry omits what it has in common with the entry that it refers to.
    fn follow(&self, unit: UnitRef<Section>, offset: UnitOffset, left: u8) -> Option<Declaration> {
        let (entry, left) = (unit.entry(offset).ok()?, left.checked_sub(1)?);
        let line = entry.attr_value(dw::DW_AT_decl_line);
        let line = line.and_then(|it| it.udata_value()?.try_into().ok());
        let file = match entry.attr_value(dw::DW_AT_decl_file) {
            Some(AttributeValue::FileIndex(index)) => path(unit, index),
            _ => None,
        };
        let origin = entry.attr_value(dw::DW_AT_abstract_origin);
        let origin = match origin.or(entry.attr_value(dw::DW_AT_specification)) {
            _ if file.is_some() && line.is_some() => None,
            Some(AttributeValue::UnitRef(offset)) => self.follow(unit, offset, left),
            Some(AttributeValue::DebugInfoRef(offset)) => self.in_other_unit(unit, offset, left),
            _ => None,
        };
        let origin = origin.unwrap_or_default();
        Some(Declaration {
            file: file.or(origin.file),
            line: line.or(origin.line).filter(|line| *line != 0),
        })
    }

    fn in_other_unit(
        &self,
        from: UnitRef<Section>,
        offset: DebugInfoOffset,
        left: u8,
    ) -> Option<Declaration> {
        if let Some(known) = self.elsewhere.borrow().get(&offset) {
            return Some(known.clone());
        }
        let dwarf = from.dwarf;
        let start = {
            let mut units = self.units.borrow_mut();
            if units.is_empty() {
                let mut headers = dwarf.units();
                while let Ok(Some(header)) = headers.next() {
                    units.extend(header.debug_info_offset());
                }
            }
            *units[..units.partition_point(|it| *it <= offset)].last()?
        };
        let header = dwarf.debug_info.header_from_offset(start).ok()?;
        let entry = offset.to_unit_offset(&header)?;
        let unit = dwarf.unit(header).ok()?;
        let found = self.follow(unit.unit_ref(dwarf), entry, left)?;
        self.elsewhere.borrow_mut().insert(offset, found.clone());
        Some(found)
    }
}

/// The path of a file in the unit's line table.
fn path(unit: UnitRef<Section>, index: u64) -> Option<Arc<str>> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let text = |value| Some(unit.attr_string(value).ok()?.to_string_lossy().ok()?.into());
    let mut path = PathBuf::new();
    if let Some(folder) = &unit.comp_dir {
        path.push(&*folder.to_string_lossy().ok()?);
    }
    // Folder 0 is the unit's own.
    let folder = file.directory(header);
    let folder = folder.filter(|_| file.directory_index() != 0);
    for part in folder.into_iter().chain([file.path_name()]) {
        let part: String = text(part)?;
        path.push(part);
    }
    Some(path.to_string_lossy().into())
}
