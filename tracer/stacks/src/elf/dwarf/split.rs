//! Split DWARF: units that the compiler left in `.dwo` files, or that `dwp` packed into one file.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use addr2line::SplitDwarfLoad;
use gimli::{DwarfPackage, LittleEndian};

use super::sections::{Section, Sections, is_shallow};
use crate::elf::debug_file::candidates;
use rtrace_model::Pid;

pub struct SplitUnits {
    /// The binary's path in the process's mount namespace.
    binary: PathBuf,
    family: Vec<Pid>,
    /// The `.dwp` package, if there is one. `None` until a unit is first needed.
    package: Option<Option<DwarfPackage<Section>>>,
    /// The limit on the bytes copied into memory. `size` is how many have been copied.
    room: u64,
    pub size: u64,
}

impl SplitUnits {
    pub fn new(binary: &Path, family: &[Pid], room: u64) -> Self {
        Self {
            binary: binary.into(),
            family: family.into(),
            package: None,
            room,
            size: 0,
        }
    }

    pub fn load(&mut self, wanted: &SplitDwarfLoad<Section>) -> Option<gimli::Dwarf<Section>> {
        if self.package.is_none() {
            self.package = Some(self.open_package());
        }
        let package = self.package.as_ref()?.as_ref();
        let packed = package.and_then(|it| it.find_cu(wanted.dwo_id, &wanted.parent).ok()?);
        packed
            .or_else(|| self.open_loose(wanted))
            .filter(is_shallow)
    }

    fn open_package(&mut self) -> Option<DwarfPackage<Section>> {
        let beside = self.binary.with_added_extension("dwp");
        let installed = Path::new("/usr/lib/debug").join(beside.file_name()?);
        let file = candidates(&[beside, installed], &self.family).next()?;
        let sections = Sections {
            file: &file,
            is_split: true,
        };
        self.size = Some(sections.size()).filter(|&size| size <= self.room)?;
        let empty = Section::new([].into(), LittleEndian);
        DwarfPackage::load(|id| sections.copy(id), empty).ok()
    }

    /// Opens a unit's `.dwo` file, from the compilation directory or else from beside the binary.
    fn open_loose(&mut self, wanted: &SplitDwarfLoad<Section>) -> Option<gimli::Dwarf<Section>> {
        let path = |text: &Section| PathBuf::from(OsStr::from_bytes(text.bytes()));
        let (name, folder) = (path(wanted.path.as_ref()?), self.binary.parent()?);
        let compiled_in = wanted.comp_dir.as_ref().map(path).unwrap_or_default();
        let places = [
            folder.join(compiled_in).join(&name),
            folder.join(&name),
            folder.join(name.file_name()?),
        ];
        let (dwarf, size) = candidates(&places, &self.family).find_map(|file| {
            let sections = Sections {
                file: &file,
                is_split: true,
            };
            let size = self
                .size
                .checked_add(sections.size())
                .filter(|&it| it <= self.room)?;
            let mut dwarf = gimli::Dwarf::load(|id| sections.copy(id)).ok()?;
            dwarf.make_dwo(&wanted.parent);
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            (unit.dwo_id == Some(wanted.dwo_id)).then_some((dwarf, size))
        })?;
        self.size = size;
        Some(dwarf)
    }
}
