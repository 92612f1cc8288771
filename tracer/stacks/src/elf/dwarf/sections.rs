//! Debug sections, copied into memory. With `mmap`, truncating the file would kill rtrace with
//! SIGBUS.

use std::{io::Read, sync::Arc};

use gimli::{DebugAbbrev, DebugInfo, EndianArcSlice, LittleEndian, SectionId};

use crate::elf::file::Elf;

pub type Section = EndianArcSlice<LittleEndian>;

/// The sections that describe functions and lines. Those that locate variables are not loaded.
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

/// Extra sections loaded for split DWARF: gimli cannot extract a unit from a `.dwp` without them.
const PACKED: [SectionId; 4] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
];
/// The limit on the nesting of DWARF entries. Real code nests about a hundred deep.
const NESTING_LIMIT: isize = 1000;

/// The debug sections of one file.
#[derive(Clone, Copy)]
pub struct Sections<'a> {
    pub file: &'a Elf,
    /// The file is a `.dwo` or a `.dwp`, whose sections have different names.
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

    /// How many bytes it would take to copy all the needed sections.
    pub fn size(&self) -> u64 {
        let sections = NEEDED
            .iter()
            .chain(&PACKED)
            .filter_map(|&id| self.file.section(self.name(id)?));
        sections.fold(0, |sum, section| sum.saturating_add(section.size))
    }

    /// Copies a section, which is empty if it is missing or damaged. The caller must first check
    /// that [`Self::size`] fits in memory.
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

/// Whether the entries nest no deeper than [`NESTING_LIMIT`]. addr2line recurses into inlined
/// functions, so a crafted file could overflow the stack. Returns `false` if the file cannot be
/// parsed.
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
