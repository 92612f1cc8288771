//! Source lines and inlined functions, through addr2line.

mod declaration;
mod inlined;
mod sections;
mod split;

use std::{path::Path, sync::Arc};

use addr2line::{Context, FrameIter, LookupContinuation, LookupResult};
use gimli::{UnitOffset, UnitRef};

use self::{
    declaration::Declarations,
    inlined::InlinedFunctions,
    sections::{Section, Sections, is_shallow},
    split::SplitUnits,
};
use super::{file::Elf, symbols::demangle};
use rtrace_model::{Frame, Pid};

pub struct Dwarf {
    context: Context<Section>,
    split: SplitUnits,
    declarations: Declarations,
    inlined: InlinedFunctions,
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
            declarations: Declarations::default(),
            inlined: InlinedFunctions::default(),
            size,
        })
    }

    /// The approximate memory use, in bytes. addr2line's indexes add about 50% to the sections.
    pub fn weight(&self) -> usize {
        (self.size + self.split.size) as usize / 2 * 3
    }

    /// The entry of the function at `address`, ignoring any function that is inlined there.
    pub fn function_at(&mut self, address: u64) -> Option<(UnitRef<'_, Section>, UnitOffset)> {
        let mut frames = find_frames(&self.context, &mut self.split, address)?;
        let outermost = std::iter::from_fn(|| frames.next().ok()?).last()?;
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
        Some((unit, outermost.dw_die_offset?))
    }

    /// Whether the compiler also inlined the function at `address` somewhere in its own unit.
    pub fn is_also_inlined(&mut self, address: u64) -> bool {
        let mut inlined = std::mem::take(&mut self.inlined);
        let found = self.function_at(address);
        let is_inlined = found.is_some_and(|(unit, function)| inlined.contains(unit, function));
        self.inlined = inlined;
        is_inlined
    }

    /// The functions at `address`, innermost first, with only their names and lines filled in.
    pub fn frames(&mut self, address: u64) -> Vec<Frame> {
        let Some(mut found) = find_frames(&self.context, &mut self.split, address) else {
            return Vec::new();
        };
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads();
        let mut frames = Vec::new();
        while let Ok(Some(frame)) = found.next() {
            let (name, place) = (frame.function.map(|it| it.name), frame.location.as_ref());
            let file = place.and_then(|place| place.file).map(Arc::from);
            let entry = unit.zip(frame.dw_die_offset);
            let declared = entry.map(|(unit, entry)| self.declarations.of(unit, entry));
            let declared = declared.unwrap_or_default();
            frames.push(Frame {
                symbol: name
                    .filter(|name| !name.is_empty())
                    .map(|name| demangle(&name)),
                defined_in: declared.file.filter(|it| Some(it) != file.as_ref()),
                file,
                line: place.and_then(|place| place.line).filter(|&line| line != 0),
                first_line: declared.line,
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

/// Looks up `address`, and loads its split unit if it has one.
fn find_frames<'a>(
    context: &'a Context<Section>,
    split: &mut SplitUnits,
    address: u64,
) -> Option<FrameIter<'a, Section>> {
    let mut lookup = context.find_frames(address);
    loop {
        match lookup {
            LookupResult::Load { load, continuation } => {
                lookup = continuation.resume(split.load(&load).map(Arc::new));
            }
            LookupResult::Output(found) => return found.ok(),
        }
    }
}
