//! Source lines and inlined functions, through addr2line.

mod sections;
mod signature;
mod split;

use std::{path::Path, sync::Arc};

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{AttributeValue, DebuggingInformationEntry, Unit, UnitOffset, constants as dw};

use self::{
    sections::{Section, Sections, is_shallow},
    split::SplitUnits,
};
use super::{file::Elf, symbols::demangle};
use rtrace_model::{Frame, Pid, Signature};

pub struct Dwarf {
    context: Context<Section>,
    split: SplitUnits,
    size: u64,
}

impl Dwarf {
    /// How many bytes [`Self::load`] would copy into memory from these files.
    pub fn size(debug: &Elf, supplement: Option<&Elf>) -> u64 {
        let size = |file| {
            Sections {
                file,
                is_split: false,
            }
            .size()
        };
        size(debug).saturating_add(supplement.map_or(0, size))
    }

    /// Loads the debug information for the file at `binary`, as the process sees that path. Split
    /// units are loaded on demand. `limit` bounds the total bytes, including theirs.
    pub fn load(
        debug: &Elf,
        supplement: Option<&Elf>,
        binary: &Path,
        family: &[Pid],
        limit: u64,
    ) -> Option<Self> {
        let size = Self::size(debug, supplement);
        let split = SplitUnits::new(binary, family, limit.checked_sub(size)?);
        let copy = |file| {
            gimli::Dwarf::load(|id| {
                Sections {
                    file,
                    is_split: false,
                }
                .copy(id)
            })
            .ok()
        };
        let mut dwarf = copy(debug).filter(is_shallow)?;
        if let Some(supplement) = supplement {
            dwarf.set_sup(copy(supplement)?);
        }
        let context = Context::from_dwarf(dwarf).ok()?;
        Some(Self {
            context,
            split,
            size,
        })
    }

    /// The approximate memory use, in bytes. addr2line's indexes add about 50% to the sections.
    pub fn weight(&self) -> usize {
        (self.size + self.split.size) as usize / 2 * 3
    }

    /// The parameters and the result of the function that starts at `address`.
    pub fn signature(&self, address: u64) -> Option<Signature> {
        signature::at(&self.context, address)
    }

    /// The functions at `address`, innermost first, with only their names and lines filled in.
    pub fn frames(&mut self, address: u64) -> Vec<Frame> {
        let mut lookup = self.context.find_frames(address);
        let mut found = loop {
            match lookup {
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split.load(&load).map(Arc::new));
                }
                LookupResult::Output(Ok(found)) => break found,
                LookupResult::Output(Err(_)) => return Vec::new(),
            }
        };
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads();
        let mut frames = Vec::new();
        while let Ok(Some(frame)) = found.next() {
            let (name, place) = (frame.function.map(|it| it.name), frame.location.as_ref());
            frames.push(Frame {
                symbol: name
                    .filter(|name| !name.is_empty())
                    .map(|name| demangle(&name)),
                file: place.and_then(|place| place.file).map(Arc::from),
                line: place.and_then(|place| place.line).filter(|&line| line != 0),
                first_line: unit
                    .zip(frame.dw_die_offset)
                    .and_then(|(unit, entry)| first_line(unit.unit, entry)),
                inlined: true,
                ..Frame::default()
            });
        }
        if let Some(outer) = frames.last_mut() {
            outer.inlined = false;
        }
        frames
    }
}

/// The line at which a function is declared. References into other units are not followed, since
/// that would require parsing those units.
fn first_line(unit: &Unit<Section>, function: UnitOffset) -> Option<u32> {
    let origin = |entry: &DebuggingInformationEntry<Section>| match entry
        .attr_value(dw::DW_AT_abstract_origin)
        .or(entry.attr_value(dw::DW_AT_specification))?
    {
        AttributeValue::UnitRef(offset) => unit.entry(offset).ok(),
        _ => None,
    };
    let mut entries = std::iter::successors(unit.entry(function).ok(), origin).take(4);
    let line = entries.find_map(|entry| entry.attr_value(dw::DW_AT_decl_line)?.udata_value())?;
    line.try_into().ok().filter(|line| *line != 0)
}
