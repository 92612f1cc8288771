//! Debug sections, copied into memory: a mapped file that was cut short would kill rtrace.

use std::{io::Read, sync::Arc};

use gimli::{DebugAbbrev, DebugInfo, EndianArcSlice, LittleEndian, SectionId};

use crate::elf::file::Elf;

pub type Section = EndianArcSlice<LittleEndian>;

/// Those that tell of functions and lines, and not of variables.
const NEEDED: [SectionId; 11] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugCuIndex,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// gimli takes no unit out of a package unless it finds its part of these too.
const PACKED: [SectionId; 4] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
];
/// Real code nests its entries a hundred deep or so.
const NESTING_LIMIT: isize = 1000;

/// The debug sections of one file.
#[derive(Clone, Copy)]
pub struct Sections<'a> {
    pub file: &'a Elf,
    /// It is a `.dwo` or a `.dwp`, whose sections have other names.
    pub is_split: bool,
}

impl Sections<'_> {
    fn name(&self, id: SectionId) -> Option<&'static str> {
        let name = if self.is_split {
            id.dwo_name()?
        } else {
            id.name()
        };
        (NEEDED.contains(&id) || self.is_split && PACKED.contains(&id)).then_some(name)
    }

    /// The bytes that copying them all would take.
    pub fn size(&self) -> u64 {
        let sections = NEEDED
            .iter()
            .chain(&PACKED)
            .filter_map(|&id| self.file.section(self.name(id)?));
        sections.fold(0, |sum, section| sum.saturating_add(section.size))
    }

    /// Empty if it is missing or damaged. [`Self::size`] must be known to fit in memory.
    pub fn copy(&self, id: SectionId) -> Result<Section, gimli::Error> {
        let read = || {
            let section = self.file.section(self.name(id)?)?;
            let mut bytes: Arc<[u8]> = vec![0; section.size as usize].into();
            self.file
                .stream(section)?
                .read_exact(Arc::get_mut(&mut bytes)?)
                .ok()?;
            Some(bytes)
        };
        Ok(Section::new(read().unwrap_or_default(), LittleEndian))
    }
}

/// addr2line recurses into inlined functions, so a file could nest them until the stack overflows.
/// A file that is too damaged to tell counts as deep.
pub fn is_shallow(dwarf: &gimli::Dwarf<Section>) -> bool {
    use gimli::Section as _;

    let abbreviations = DebugAbbrev::new(dwarf.debug_abbrev.reader().bytes(), LittleEndian);
    let mut units = DebugInfo::new(dwarf.debug_info.reader().bytes(), LittleEndian).units();
    let mut check = || -> Result<bool, gimli::Error> {
        while let Some(unit) = units.next()? {
            if unit.unit_length() <= NESTING_LIMIT as usize {
                continue;
            }
            let table = unit.abbreviations(&abbreviations)?;
            let mut entries = unit.entries_raw(&table, None)?;
            let mut least = 0;
            while !entries.is_empty() {
                if let Some(entry) = entries.read_abbreviation()? {
                    entries.skip_attributes(entry.attributes())?;
                }
                least = entries.next_depth().min(least);
                if entries.next_depth() - least > NESTING_LIMIT {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    };
    check().unwrap_or(false)
}
